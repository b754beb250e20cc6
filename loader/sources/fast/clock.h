/* Relates the CPU's counter to CLOCK_MONOTONIC, which NTP keeps bending. */
#pragma once

#include "loader/bpf/program.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CLOCK_SAMPLES 4096
#define SAMPLE_EVERY 10000000 /* ns: long enough for two samples to give a rate */

struct clock_sample {
    uint64_t time, ticks;
};

/* Good for some tens of milliseconds around the time that it was made for. */
struct conversion {
    struct clock_sample base;
    uint64_t ns_a_tick; /* shifted left by 32 */
};

/* Starts zeroed. */
struct samples {
    struct conversion ring[CLOCK_SAMPLES]; /* each sample, and the rate that led up to it */
    size_t count;
    bool jumped; /* just before the last one */
};

struct clock_sample sample_take(void);
bool samples_due(const struct samples *samples, uint64_t now);
/* Ignores one that comes less than SAMPLE_EVERY after the last. The counter may have jumped. */
void samples_add(struct samples *samples, struct clock_sample sample);
/* From the samples on either side of `time`, or else the nearest two. Needs two. */
struct conversion samples_conversion(const struct samples *samples, uint64_t time);

/* For a time after the conversion's base. */
uint64_t convert_back(const struct conversion *conversion, uint64_t time);

static inline uint64_t convert(const struct conversion *conversion, uint64_t ticks)
{
    __int128 elapsed = (int64_t)(ticks - conversion->base.ticks);

    return conversion->base.time + (uint64_t)(elapsed * (int64_t)conversion->ns_a_tick >> 32);
}

/* counter.c: what this machine lets a process use for a clock. */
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
