/* What the user asked to leave out, and how to show the rest. */
#pragma once

#include "lib/base/histogram.h"
#include "lib/model/query.h"

#include <sys/types.h>

#define MAX_PERCENTILES 8
#define DEFAULT_SLOWEST 5
#define MAX_SLOWEST 1000

struct words {
    const char **words;
    size_t count;
};

struct percentiles {
    uint32_t list[MAX_PERCENTILES]; /* in millionths, rising */
    size_t count;
};

/* What changes only how the statistics are shown. Zeroed, it has the defaults. */
struct view {
    struct percentiles percentiles;
    size_t slowest;
    bool has_whole_stacks;
    const char *command; /* the start of an `explain` command for this trace, or NULL */
    bool is_explaining;  /* the command is `explain`, so `slowest` chooses what to explain */
    const char *span;    /* that it was asked about, or NULL */
};

struct percentiles view_percentiles(const struct view *view);

/* Finds a span by its begin. */
struct span_start {
    uint64_t time;
    uint32_t pid, tid;
};

struct filter {
    struct words only, exclude; /* globs */
    /* These two thin out timelines, and leave statistics whole. */
    uint64_t min_duration;
    uint32_t depth; /* 0 for no limit */
    /* These choose a part of a saved trace: what overlaps the range, in those processes. */
    uint64_t from, until; /* from the start of the trace; an `until` of 0 is its end */
    const pid_t *pids;
    size_t pid_count; /* 0 for all */
    /* Each of these two selects spans, with all that is inside them. */
    struct conditions where;
    const struct table *chosen; /* keyed by struct span_start; or NULL */

    struct words idle; /* globs */
    struct split by;
    struct view view;
};

bool filter_keeps(const struct filter *filter, struct text name, struct text group);
bool filter_keeps_pid(const struct filter *filter, uint32_t pid);
/* Whether such spans wait for work. */
bool filter_is_idle(const struct filter *filter, struct text name, struct text group);
