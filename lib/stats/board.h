/* The figures behind `tracebpf top`: what ended in one interval, and what is still open. */
#ifndef LIB_STATS_BOARD_H
#define LIB_STATS_BOARD_H

#include "lib/base/table.h"
#include "lib/spans/builder.h"

#define MAX_OLDEST 5

/* In the order of the table's columns. */
enum column {
    COLUMN_RATE,
    COLUMN_TOTAL,
    COLUMN_SELF,
    COLUMN_P50,
    COLUMN_P99,
    COLUMN_MAX,
    COLUMN_LOST, /* for a name, its incomplete spans */
    COLUMN_NAME,
    COLUMN_COUNT,
};

struct line {
    uint64_t figures[COLUMN_NAME]; /* the rate is a count of spans */
    struct sched_times sched;      /* summed over the spans that have them */
    bool sched_is_partial;         /* some have none */
    struct text name, group;
    bool has_namesake; /* as in struct row */
    uint32_t pid;      /* 0 for a name's line */
};

struct lines {
    struct line *lines;
    size_t count;
};

struct oldest {
    char name[NAME_MAX_BYTES];
    size_t name_size;
    uint64_t age;
    uint32_t pid, tid;
};

/* One finished interval. Starts zeroed. */
struct sheet {
    uint64_t begin, end; /* from the start of the trace */
    uint64_t events, lost, lost_in_all;
    struct lines names, processes;
    struct oldest oldest[MAX_OLDEST]; /* longest first */
    size_t oldest_count;
    uint64_t open;
    bool has_sched;
    struct table tallies[2]; /* hold the names in the lines */
};

/* Starts zeroed, but for the builder. */
struct board {
    struct builder *builder;
    struct table names, processes;
    struct tally *recent_name, *recent_process;
    uint64_t since, events_before, lost_before;
};

struct sink board_sink(struct board *board);

/*
 * Replaces the sheet with the interval that ends `now`, and begins the next. Spans count as open
 * up to `settled`. `lost` is the count since the start. Returns false for lack of memory.
 */
bool board_turn(struct board *board, uint64_t now, uint64_t settled, uint64_t lost,
                struct sheet *sheet);

void board_free(struct board *board);
void sheet_free(struct sheet *sheet);

#endif
