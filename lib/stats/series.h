/*
 * How one name's durations went over time, in at most 1 KiB, and how far their averages may stray.
 */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_BATCHES 128
#define TRIM 0.2 /* the share at each end that the typical duration leaves out */

/* Means over consecutive spans. */
struct series_batch {
    float duration, logarithm;
};

/* Starts zeroed. Whenever the batches run out, neighbours merge. */
struct series {
    struct series_batch *batches;
    uint32_t used, capacity;
    uint32_t merges;  /* a batch holds 2 to this power of spans */
    uint64_t pending; /* spans since the last batch, which have these sums */
    double durations, logarithms;
};

/* How far an average would stray if the run were repeated. */
struct scatter {
    double variance;
    double freedom; /* the degrees of freedom behind that figure */
};

static inline double log_duration(uint64_t duration)
{
    return duration ? log((double)duration) : 0;
}

/* Fails only for lack of memory. */
bool series_add(struct series *series, uint64_t duration);
/* These two need two batches or more. */
struct scatter series_scatter_of_mean(const struct series *series);
struct scatter series_scatter_of_typical(const struct series *series);
/* Student's t distribution. */
#define MAX_FREEDOM 200

/* Starts zeroed but for `risk`. */
struct student {
    double risk;
    double limits[MAX_FREEDOM + 1];
};

/* What |t| exceeds with the probability `risk`. `freedom` is rounded down, to 1 at least. */
double student_limit(struct student *student, double freedom);
