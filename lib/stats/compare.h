/* Tells change from noise, for each name in two traces. docs/diff.md gives the method. */
#ifndef LIB_STATS_COMPARE_H
#define LIB_STATS_COMPARE_H

#include "lib/stats/profile.h"

#define NO_LIMIT INFINITY

enum verdict {
    VERDICT_SLOWER,
    VERDICT_FASTER,
    VERDICT_SLOWER_TAIL,
    VERDICT_FASTER_TAIL,
    VERDICT_NEW,
    VERDICT_VANISHED,
    /* Nothing has been shown of these. */
    VERDICT_NOISE,
    VERDICT_TOO_FEW,
    VERDICT_INCOMPARABLE,
    VERDICT_COUNT,
};

/* One statistic in both traces. It has changed if the larger exceeds the smaller by `noise`. */
struct shift {
    const char *statistic;
    double before, after;
    double noise; /* 0.05 is 5% */
};

struct change {
    const struct timing *before, *after; /* one may be NULL */
    size_t place;                        /* before sorting, which settles ties */
    enum verdict verdict;
    struct shift shift; /* what the verdict rests on, if both traces have the name */
    double effect;      /* nanoseconds gained, over all of the name's spans */
    bool fails;         /* slower by more than the limit */
    bool in_doubt;      /* it seems so, but noise or too few spans could explain that */
    bool may_hang;      /* a span with no end has lasted far longer than any before */
};

/* Why two traces would differ even if the program did not. */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_OPTIONS, /* they were recorded in different ways */
    OBSTACLE_LOSSES,  /* one lacks spans, and those need not be typical ones */
};

/* Whether lost or dropped events have taken spans out of its figures. */
bool profile_lacks_spans(const struct profile *profile);

struct comparison {
    enum obstacle obstacle; /* with one, no name gets a verdict */
    struct change *changes; /* what has been shown comes first, and then by falling effect */
    size_t count;
    size_t common, judged, failed, in_doubt;
};

/* `limit` is a share, such as 0.1. The profiles must outlive the result. Returns 0 or -ENOMEM. */
int compare_profiles(struct comparison *comparison, const struct profile *before,
                     const struct profile *after, double limit);
void comparison_free(struct comparison *comparison);

/* 0.3 for 30% more. Times below 1 ns count as 1 ns. */
static inline double growth(double before, double after)
{
    return fmax(after, 1) / fmax(before, 1) - 1;
}

static inline const struct timing *change_timing(const struct change *change)
{
    return change->after ? change->after : change->before;
}

#endif
