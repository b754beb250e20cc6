/* The statistics: the one sink that sums spans up, for the summary, CSV, HTML, `top` and `diff`. */
#ifndef LIB_STATS_STATS_H
#define LIB_STATS_STATS_H

#include "lib/stats/report.h"

struct stats;

/* `needs` is what the other sinks ask for. It adds to `totals`. Returns NULL for lack of memory. */
struct stats *stats_new(struct totals *totals, unsigned needs);
struct sink stats_sink(struct stats *stats);
/* Fills in the report's statistics, which last as long as `stats`. Fails for lack of memory. */
bool stats_fill_report(struct stats *stats, struct report *report);
/* Before the builder, whose labels and call stacks it holds. Takes NULL too. */
void stats_free(struct stats *stats);

/* The spans of one process in one interval. Its total is their self time. */
struct process_row {
    struct table_node node;
    uint32_t pid;
    struct task_name name;
    uint64_t lost;  /* markers */
    struct row row; /* it has no label, and its measurements cover only the outermost spans */
    uint32_t outermost_depth;
    uint64_t outermost_count;
};

struct interval_visitor {
    void (*name)(void *context, const struct row *row);
    void (*process)(void *context, const struct process_row *process);
    void *context;
};

/* With NEEDS_INTERVALS: visits what has ended since the last call, and begins the next interval. */
void stats_end_interval(struct stats *stats, const struct interval_visitor *visitor);

#endif
