/* The table of `tracebpf top`: what ended in one interval, and what is still open. */
#pragma once

#include "lib/pipeline/pipeline.h"

#define MAX_OLDEST 5
#define MAX_DEADLOCK_LINES 17

/* In the order of the table's columns. */
enum column {
    COLUMN_RATE,
    COLUMN_TOTAL,
    COLUMN_SELF,
    COLUMN_P50, /* with --percentiles, the lowest */
    COLUMN_P99, /* and the highest */
    COLUMN_MAX,
    COLUMN_LOST, /* for a name, its incomplete spans */
    COLUMN_NAME,
    COLUMN_COUNT,
};

/* As --sort takes them. */
extern const char *const column_names[COLUMN_COUNT];

struct top_row {
    uint64_t figures[COLUMN_NAME]; /* the rate is a count of spans */
    uint64_t percentiles[MAX_PERCENTILES];
    uint64_t overhead;               /* the estimated part of the total */
    uint64_t cpu, runnable, blocked; /* summed over the spans that have them */
    bool sched_is_partial;           /* some have none */
    bool has_namesake;               /* as in struct label */
    uint32_t pid;                    /* 0 for a name's row */
    struct text name, group,
        values; /* in one allocation, since a snapshot may outlast the pipeline */
};

struct top_rows {
    struct top_row *rows;
    size_t count;
};

struct oldest_span {
    char text[2 * NAME_MAX_BYTES]; /* printable: its name and arguments, and the spans around it */
    uint64_t age;
    uint32_t pid, tid;
};

/* Where an interval ends, and the next begins. Counts are since the start of the trace. */
struct top_mark {
    uint64_t elapsed, events, lost;
};

/* One finished interval. Starts zeroed. */
struct top_snapshot {
    struct top_mark begin, end;
    struct top_rows names, processes;
    struct oldest_span oldest[MAX_OLDEST]; /* longest first */
    size_t oldest_count;
    char deadlock_lines[MAX_DEADLOCK_LINES][2 * NAME_MAX_BYTES]; /* printable */
    size_t deadlock_line_count;
    uint64_t open;
    struct percentiles percentiles;
    bool has_sched, lacks_memory;
};

/* The pipeline needs this among its sinks. */
struct sink top_sink(void);

/*
 * Replaces the snapshot with the interval from `*mark` to `now`, and moves the mark there. Spans
 * count as open up to `settled`. `lost` is the count since the start.
 */
void top_take_snapshot(struct top_snapshot *snapshot, const struct pipeline *pipeline,
                       const struct filter *filter, struct top_mark *mark, uint64_t now,
                       uint64_t settled, uint64_t lost);
void top_free_snapshot(struct top_snapshot *snapshot);

struct top_view {
    enum column sort;
    bool by_process, reversed;
    size_t first;  /* the first row to show; drawing keeps it in range */
    size_t height; /* in lines; 0 for no limit */
};

/* Sorts the snapshot, and passes on each line, free of newlines and control characters. */
void top_draw(struct top_view *view, struct top_snapshot *snapshot,
              void (*show)(void *context, const char *line, bool is_heading), void *context);
