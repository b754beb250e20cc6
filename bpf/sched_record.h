/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The records of --sched and --stacks. */
#ifndef BPF_SCHED_RECORD_H
#define BPF_SCHED_RECORD_H

#include "bpf/record.h"

#define MAX_BLOCKED 4096
#define MAX_KERNEL_FRAMES 32
#define MAX_USER_FRAMES 64
#define STACK_COPY_SIZE 4096
#define ARRIVAL_DELAY 1 /* in nanoseconds, so that no viewer sees two threads on one CPU */

/* Each starts with a marker_record, whose `origin` is the CPU. */
enum sched_record_kind {
    RECORD_OFF_CPU = 160, /* `value` is the thread's CPU time so far */
    RECORD_ON_CPU,        /* likewise */
    RECORD_WAKE,          /* `value` is when it blocked, if its stack was taken; else 0 */
    RECORD_HANDOVER,      /* RECORD_OFF_CPU, and RECORD_ON_CPU for the next thread */
    RECORD_TICK,          /* it is still running; `value` is its CPU time so far */
};

/* In the `flags` of those. */
enum {
    SWITCH_SLEEPS = 1,
    SWITCH_UNINTERRUPTIBLE = 2,
    WAKE_BY_INTERRUPT = 4,
};

struct handover_record {
    struct marker_record head;
    __u64 next_runtime;
    __u32 next_thread;
};

struct wake_record {
    struct marker_record head;
    __u32 pid, tid; /* of the waker */
    __u64 name[COMM_SIZE / 8];
};

struct user_registers {
    __u64 pc, sp, fp;
    __u64 link; /* arm64 only */
};

/* Where a thread is blocked. These have a ring of their own. */
struct stack_record {
    __u64 time;
    __u64 process_born;
    __u32 thread, pid, parent;
    __s32 kernel_bytes, chain_bytes; /* or a negative errno */
    __u32 copied_bytes;
    struct user_registers registers;
    __u64 kernel[MAX_KERNEL_FRAMES];
    __u64 chain[MAX_USER_FRAMES]; /* as frame pointers have it */
    __u8 copy[STACK_COPY_SIZE];   /* from `sp` on, for code that keeps none */
};

#endif
