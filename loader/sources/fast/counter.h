/* What this machine lets a process use for a clock. */
#ifndef LOADER_SOURCES_FAST_COUNTER_H
#define LOADER_SOURCES_FAST_COUNTER_H

#include "loader/bpf/program.h"

enum stamp_clock {
    CLOCK_OF_KERNEL, /* none but BPF's */
    CLOCK_OF_CPU,
    CLOCK_OF_VDSO,
};

#define NO_STAMP_CLOCK "processes cannot read this machine's clock source without a system call"

/* The CPU's counter is trusted only while the kernel itself keeps time by it. */
enum stamp_clock counter_choose(void);

/* Where clock_gettime() is in the vDSO, which every process shares, or 0. */
uint64_t counter_vdso_offset(void);

/* The kernel's flag for a thread that may not read the counter, or 0 if it has none. */
uint32_t counter_ban_flag(const struct program *program);

#endif
