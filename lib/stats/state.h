/* The state of the statistics, and what their files offer each other, from the bottom up. */
#pragma once

#include "lib/base/units.h"
#include "lib/stats/stats.h"

#define RECURSION_CACHE_BITS 10

struct recursion {
    struct table threads;
    size_t entries, bytes;
    struct {
        const uint64_t *sum;
        uint32_t thread;
        struct recursion_entry *entry; /* or NULL if the thread has none */
    } cache[1 << RECURSION_CACHE_BITS];
};

struct stats {
    struct totals *totals;
    unsigned needs;
    size_t buckets; /* in the histograms of all rows */
    /* Async spans rank apart, or they would crowd out those that can be explained. */
    struct ranking slowest[2];

    struct row **rows; /* oldest first */
    size_t row_count;
    size_t eviction_delay; /* requests to refuse, after an eviction that freed few rows */
    struct row pooled[2];  /* of stack and of async spans */
    struct label pooled_labels[2];
    size_t ranked_rows;
    struct table processes, wait_sites;
    size_t stack_bytes; /* that those keep */
    const struct row **sorted;
    struct recursion recursion;
};

/* A span's part in one of a row's sums. Only a duration has overhead. */
struct amount {
    uint64_t value, overhead;
};

/* How much of a span's duration and measurements the spans of its row inside it have counted. */
struct recursive {
    struct amount duration;
    uint64_t measured[MEASUREMENT_COUNT];
};

/* slowest.c */
/* The span must last at least `slow_enough`. */
void ranking_add(struct ranking *ranking, const struct span *span);
/* Returns their count. The copies share their details with the rankings. */
size_t rankings_merge(const struct ranking *first, const struct ranking *second,
                      struct slow_span list[2 * MAX_SLOWEST]);
void ranking_clear(struct ranking *ranking);
/* Ranks the span within its row, before the row counts it. */
void rank_in_row(struct stats *stats, struct row *row, const struct span *span);
void unrank_row(struct stats *stats, struct row *row);

/* recursion.c */
/* For a complete stack span. Sets only the measurements that the span has. */
void recursion_account(struct stats *stats, struct row *row, const struct span *span,
                       struct recursive *recursive);
/* The same for the duration alone, which it returns. */
struct amount recursion_account_duration(struct stats *stats, struct row *row,
                                         const struct span *span);
/* Forgets the rows that have lost their labels. */
void recursion_drop_evicted(struct recursion *recursion);
void recursion_end_thread(struct recursion *recursion, uint32_t serial);
void recursion_free(struct recursion *recursion);

/* rows.c */
/* The label's own row, or else the pooled one, at a cap. */
struct row *rows_get(struct stats *stats, struct label *label);
/* Makes sure that the row can take a duration. Returns the pooled row if it cannot. */
struct row *rows_reserve_bucket(struct stats *stats, struct row *row);
/* NULL for lack of memory. */
struct row *row_get_interval(struct row *row);
void row_drop_interval(struct row *row);
bool rows_sort(struct stats *stats, struct report *report);
void rows_free(struct stats *stats);

#define MAX_BUCKETS (64 * MIB / sizeof(uint64_t))
