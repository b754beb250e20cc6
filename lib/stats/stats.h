/* The statistics: the one sink that sums spans up, for the summary, CSV, HTML, `top` and `diff`. */
#pragma once

#include "lib/base/histogram.h"
#include "lib/base/units.h"
#include "lib/model/filter.h"
#include "lib/model/sink.h"
#include "lib/stats/series.h"

/* What a finished trace comes to: its statistics, and what is missing from it. */
#define MAX_RANKED_ROWS 1000
#define MAX_LISTED_BLIND 256
#define MAX_LISTED_DEATHS 8
#define MAX_LISTED_WAITS 5
#define MAX_LISTED_STALLS 5
#define LONG_STALL MILLISECOND
#define MAX_CHAIN_LINKS 6
#define MIN_COMPARED 10 /* spans of a name, for `explain` to tell slow ones from typical ones */

/* A copy of a span, with all that may explain it. */
struct slow_span {
    struct label *label;
    struct text location;
    uint64_t begin, duration, overhead, self, idle;
    uint32_t pid, tid;
    uint32_t left_out;          /* arguments that did not fit */
    struct argument *arguments; /* with an async span's key first; may be NULL */
    struct text text;
    struct child biggest_child;
    struct measurements measured;

    /* What ties it to other slow spans. */
    struct slow_span *inner; /* one inside it that has most of its time, or NULL */
    bool skips_levels; /* there are more spans between it and the one that has it as `inner` */
    bool is_on_stack, is_shown;
    uint64_t serial, root;    /* the second is the serial of the outermost span around it */
    struct flow_point sender; /* of a flow that arrived in it; its time is 0 if none did */
};

static inline uint64_t slow_busy_time(const struct slow_span *span)
{
    return span->duration - span->idle;
}

struct ranking {
    uint64_t slow_enough; /* busy time, to be among them */
    size_t count, capacity;
    struct slow_span *spans[]; /* slowest first */
};

/* A slow span, and a chain of those inside it that had the most of its time. */
struct incident {
    const struct slow_span *links[2 * MAX_CHAIN_LINKS];
    size_t count;
};

/* The statistics of some spans: those of one label, unless noted. Times cover the complete ones. */
struct row {
    struct label *label;
    struct text values;       /* with --by: as in struct span, or OTHER_VALUES */
    uint64_t total, overhead; /* recursion counts once here, and in `measured` */
    uint64_t self, sum;
    struct recursion_entry *recent; /* for `total` on `recent_thread`, to spare a look-up */
    uint32_t recent_thread;
    struct histogram durations;
    uint64_t untimed; /* with NEEDS_ONLY_TOTALS: complete spans that are not in `durations` */
    uint64_t incomplete;
    uint64_t cut;          /* of those, by lost events */
    uint64_t longest_open; /* of those with no end, unless they are leaked */
    uint64_t leaked;
    struct text leaked_at; /* where the first of those began, if that is known */
    struct text location;  /* of its first span that has one */
    bool has_other_locations;
    struct {
        uint64_t sum, spans; /* the second counts those that have it */
    } measured[MEASUREMENT_COUNT];

    /* With NEEDS_ROW_RANKINGS, for the costliest MAX_RANKED_ROWS at least; else NULL. */
    struct ranking *ranking;
    uint64_t unranked_max; /* of the spans from before it had a ranking */
    struct series series;  /* with NEEDS_ROW_SERIES, unless the row is a pool of names */
    struct row *others;    /* of a row with no values: for those that have lost theirs, or NULL */
    uint64_t error;        /* at most this much of a value's total is in that row */
    struct row *interval;  /* with NEEDS_INTERVALS: its spans since the interval began, or NULL */
};

static inline uint64_t row_percentile(const struct row *row, uint32_t millionths)
{
    return histogram_percentile_despite(&row->durations, millionths, row->cut);
}

/* What rows are ranked by. */
static inline uint64_t row_net_total(const struct row *row)
{
    return row->total - earlier(row->overhead, row->total);
}

/* Whether so much of a time is overhead that people should be shown it. */
static inline bool overhead_matters(uint64_t overhead, uint64_t time)
{
    return overhead > time / 10;
}

static inline uint64_t row_mean(const struct row *row)
{
    return row->durations.count ? row->sum / row->durations.count : 0;
}

/* All the waits of one label at one call stack. */
struct wait_site {
    struct table_node node;
    struct label *label;
    struct call_stack *stack;
    uint64_t count, total, max;
    struct wait longest; /* with only its `on`, its `call` and its main hold, in `strings` */
    struct hold main_hold;
    char *strings;
};

/* The long stalls that had one cause: a cgroup, or threads of one name. */
struct stall_site {
    enum stall_kind kind;
    char name[NAME_MAX_BYTES + 1], process_name[NAME_MAX_BYTES + 1];
    uint32_t pid, tid; /* of the rival in the longest */
    uint64_t count, total, max;
    uint64_t by_place[STALLED_UNMARKED];
};

struct stall_sites {
    struct stall_site list[MAX_LISTED_STALLS]; /* by falling total */
    size_t count;
};

/* The first TRACEBPF_SNAPSHOT or cause of a dump, and how many there are. */
struct snapshots {
    uint64_t count, time;
    uint32_t pid, tid;
    struct text reason;
};

struct deaths {
    uint64_t count;
    struct death listed[MAX_LISTED_DEATHS]; /* the first, though a signal displaces a status */
    size_t listed_count;
};

struct report {
    const struct totals *totals;
    const struct filter *filter;
    const char *stop_reason;
    bool is_whole;              /* no marker is missing, as far as the trace can tell */
    struct text options;        /* see EVENT_OPTIONS; absent if the trace does not say */
    struct string unknown_key;  /* a message, if no span has a key of --by or --where */
    struct string unknown_name; /* or the name of --only or --where */
    struct unfired_event unfired;
    struct snapshots snapshots;
    struct deaths deaths;
    const struct deadlocks *deadlocks;
    struct band blind[MAX_LISTED_BLIND]; /* the first ones */
    size_t blind_listed;

    /* From the statistics. */
    const struct row *const *rows; /* by falling total, less overhead */
    size_t row_count;
    uint64_t pooled_value_limit; /* no value has more than this total in OTHER_VALUES; 0 if none */
    const struct incident *incidents; /* slowest first */
    size_t incident_count;
    const struct wait_site *wait_sites[MAX_LISTED_WAITS]; /* by falling total */
    size_t wait_site_count;
    const struct table *all_wait_sites;
    struct stall_sites stalls;
};

struct stats;

/* `needs` is what the other sinks ask for. It adds to `totals`. Returns NULL for lack of memory. */
struct stats *stats_new(struct totals *totals, const struct filter *filter, unsigned needs);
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
    char cgroup[NAME_MAX_BYTES + 1]; /* as from cgroup_title() */
    uint64_t lost;                   /* markers */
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
