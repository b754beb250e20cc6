/* What a comparison needs to know of one trace: a few figures for each name and group. */
#ifndef LIB_STATS_PROFILE_H
#define LIB_STATS_PROFILE_H

#include "lib/base/table.h"

#include "lib/stats/report.h"

#define MIN_JUDGED 3 /* spans of a name, in each trace */

/* Times are nanoseconds, over the complete spans. */
struct timing {
    struct table_node node;
    struct text name, group;
    bool is_async, has_namesake; /* as in struct label */
    uint64_t count, total, max;
    uint64_t p50, p99;     /* or PERCENTILE_UNKNOWN */
    uint64_t longest_open; /* of the spans with no end */
    double mean, mean_self;
    double typical; /* the geometric mean of the middle 60% */
    /* The rest is set only if there are spans enough to tell noise from change. */
    bool has_scatter;
    struct scatter mean_scatter, typical_scatter;
    double mean_plain, typical_plain; /* their variances if all spans were independent */
    double p99_low, p99_high;         /* where the true p99 lies; the second may be infinite */
};

/* Starts zeroed. */
struct profile {
    /* These are set when the trace finishes. */
    struct table timings;
    struct totals totals;
    bool is_whole;
    struct text options;
    char options_text[TEXT_MAX_BYTES];

    bool out_of_memory;
};

struct sink profile_sink(struct profile *profile);
/* The timing of the same name and group as one from another profile, or NULL. */
const struct timing *profile_find(const struct profile *profile, const struct timing *twin);
void profile_free(struct profile *profile);

#endif
