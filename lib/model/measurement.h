/*
 * What is measured of a span beside its length. Captures, the statistics and the writers iterate
 * over this one table, so a new counter needs only a row here and a source that reads it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Captures store these numbers, so add new ones at the end. */
enum measurement {
    /* From the scheduler's events. The four times sum to the span's duration. */
    MEASUREMENT_CPU,
    MEASUREMENT_RUNNABLE,
    MEASUREMENT_BLOCKED,
    MEASUREMENT_SWITCHES,
    MEASUREMENT_UNKNOWN, /* time around a switch that the kernel did not report */
    /* Read at a span's begin and end. */
    MEASUREMENT_MAX_RSS,
    MEASUREMENT_MINOR_FAULTS,
    MEASUREMENT_MAJOR_FAULTS,
    MEASUREMENT_PAGE_FAULTS, /* of the thread, minor and major */
    MEASUREMENT_COUNT,
};

#define SCHED_MEASUREMENTS ((2U << MEASUREMENT_UNKNOWN) - 1)

enum measurement_unit {
    UNIT_NANOSECONDS,
    UNIT_KIBIBYTES,
    UNIT_COUNT
};

struct measurement_type {
    const char *key;   /* as a span's argument, and as a column of CSV */
    const char *title; /* as a column for people */
    enum measurement_unit unit;
    const char *singular, *plural; /* of a count, in a sentence */
    bool is_gauge; /* a span has the reading at its end, and not the rise since its begin */
    /* Threads overlap, so a process's figure cannot be summed by name. Timelines plot it. */
    bool is_of_process;
    bool is_usually_zero; /* so people are shown it only where it is not */
};

static const struct measurement_type measurement_types[MEASUREMENT_COUNT] = {
    [MEASUREMENT_CPU] = {"cpu_ns", "cpu", .unit = UNIT_NANOSECONDS},
    [MEASUREMENT_RUNNABLE] = {"runnable_ns", "runnable", .unit = UNIT_NANOSECONDS},
    [MEASUREMENT_BLOCKED] = {"blocked_ns", "blocked", .unit = UNIT_NANOSECONDS},
    [MEASUREMENT_SWITCHES] = {"context_switches", "switches", UNIT_COUNT,
                              .singular = "context switch", .plural = "context switches"},
    [MEASUREMENT_UNKNOWN] = {"unknown_ns", "unknown", UNIT_NANOSECONDS, .is_usually_zero = true},
    [MEASUREMENT_MAX_RSS] = {"max_rss_kb", .unit = UNIT_KIBIBYTES, .is_gauge = true,
                             .is_of_process = true},
    [MEASUREMENT_MINOR_FAULTS] = {"minor_faults", .unit = UNIT_COUNT, .is_of_process = true},
    [MEASUREMENT_MAJOR_FAULTS] = {"major_faults", .unit = UNIT_COUNT, .is_of_process = true},
    [MEASUREMENT_PAGE_FAULTS] = {"page_faults", "faults", UNIT_COUNT, .singular = "page fault",
                                 .plural = "page faults"},
};

/* Some of the measurements: of a span, or as they were read at one marker. */
struct measurements {
    uint32_t known; /* a bit for each */
    uint64_t values[MEASUREMENT_COUNT];
};

/* Runs the body for each bit in the mask, lowest first. */
#define EACH_MEASUREMENT(mask, which)                                        \
    for (enum measurement which = 0; (which) < MEASUREMENT_COUNT; (which)++) \
        if ((mask) >> (which)&1)

/* `set` may be NULL. */
static inline uint32_t measurements_known(const struct measurements *set)
{
    return set ? set->known : 0;
}

static inline bool measurements_have(const struct measurements *set, enum measurement which)
{
    return measurements_known(set) >> which & 1;
}

static inline void measurements_set(struct measurements *set, enum measurement which,
                                    uint64_t value)
{
    set->known |= 1U << which;
    set->values[which] = value;
}
