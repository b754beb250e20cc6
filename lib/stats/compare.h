/* Tells change from noise, for each name in two traces. compare.c gives the method. */
#pragma once

#include "lib/base/table.h"
#include "lib/stats/stats.h"

/* What a comparison needs to know of one trace: a few figures for each name and group. */
#define MIN_JUDGED 3 /* spans of a name, in each trace */

/* Times are nanoseconds, over the complete spans. */
struct timing {
    struct table_node node;
    struct text name, group;
    struct text values;          /* of --by, as people read them; or empty */
    bool is_async, has_namesake; /* as in struct label */
    uint64_t count, total, max;
    uint64_t p99, shown[MAX_PERCENTILES]; /* or PERCENTILE_UNKNOWN */
    uint64_t longest_open;                /* of the spans with no end */
    double mean, mean_self;
    double typical; /* the geometric mean of the middle 60% */
    /* The rest is set only if there are spans enough to tell noise from change. */
    bool has_scatter;
    struct scatter mean_scatter, typical_scatter;
    double mean_plain, typical_plain; /* their variances if all spans were independent */
    double p99_low, p99_high;         /* where the true p99 lies; the second may be infinite */
};

/* Starts zeroed. Free its `timings` at the end. */
struct profile {
    /* These are set when the trace finishes. */
    struct table timings;
    struct totals totals;
    struct string unknown_key; /* as in struct report */
    struct percentiles percentiles;
    bool is_whole, pools_values;
    struct text options;
    char options_text[TEXT_MAX_BYTES];

    bool out_of_memory;
};

struct sink profile_sink(struct profile *profile);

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
    struct percentiles percentiles;
    size_t common, judged, failed, in_doubt;
};

/* `limit` is a share, such as 0.1. Returns 0 or -ENOMEM. Free `changes` before the profiles. */
int compare_profiles(struct comparison *comparison, const struct profile *before,
                     const struct profile *after, double limit);

/* 0.3 for 30% more. Times below 1 ns count as 1 ns. */
static inline double growth(double before, double after)
{
    return fmax(after, 1) / fmax(before, 1) - 1;
}

static inline const struct timing *change_timing(const struct change *change)
{
    return change->after ? change->after : change->before;
}
