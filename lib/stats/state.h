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

/* The rows of --by. */
struct split_rows {
    struct split_row **buckets; /* by hash */
    uint64_t *pooled;           /* by hash: the most that any one value has had pooled */
    uint64_t most_pooled;
    size_t bytes;            /* of their values */
    uint64_t least_admitted; /* what kept a row at the last eviction */
};

struct stats {
    struct totals *totals;
    const struct filter *filter;
    unsigned needs;
    bool is_plain;  /* no need slows down a span that is never idle */
    size_t buckets; /* in the histograms of all rows */
    /* Async spans rank apart, or they would crowd out those that can be explained. */
    struct ranking *slowest[2];
    struct incident *incidents;

    struct row **rows; /* oldest first */
    size_t row_count;
    size_t eviction_delay; /* requests to refuse, after an eviction that freed few rows */
    struct row pooled[2];  /* of stack and of async spans */
    struct label pooled_labels[2];
    struct split_rows split;
    size_t ranked_rows;
    struct table processes, wait_sites, stall_sites;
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

static inline size_t incidents_wanted(const struct filter *filter)
{
    return filter->view.slowest ? filter->view.slowest : DEFAULT_SLOWEST;
}

/* Whether both are on one thread's stack, and the second begins inside the first. */
static inline bool slow_encloses(const struct slow_span *outer, const struct slow_span *inner)
{
    return outer->is_on_stack && inner->is_on_stack && outer->tid == inner->tid &&
           outer->pid == inner->pid && inner->begin > outer->begin &&
           inner->begin - outer->begin < outer->duration;
}

/* slowest.c */
/* NULL for lack of memory. */
struct ranking *ranking_new(size_t capacity);
/* Takes NULL too. */
void ranking_free(struct ranking *ranking);
/* Its busy time must be at least `slow_enough`. If it `chains`, it may replace one inside it. */
void ranking_add(struct ranking *ranking, const struct span *span, bool chains);
void ranking_note_flow(struct ranking *ranking, const struct flow_point *from,
                       const struct flow_point *to);
/* Ranks the span within its row, before the row counts it. */
void rank_in_row(struct stats *stats, struct row *row, const struct span *span);
void unrank_row(struct stats *stats, struct row *row);

/* sites.c: where spans blocked, and why threads had no CPU. The first three are for the sink. */
void sites_on_wait(void *state, const struct wait *wait);
void sites_on_stall(void *state, const struct stall *stall);
void sites_on_sample(void *state, const struct sample *sample);
void sites_rank(const struct stats *stats, struct report *report);
void sites_free(struct stats *stats);

/* incidents.c */
/* Fails for lack of memory. */
bool incidents_list(struct stats *stats, struct report *report);

/* split.c */
/* The label's row for these values, or NULL. Sets `*hash` for the functions below. */
struct row *split_find(struct split_rows *split, const struct label *label, struct text values,
                       uint64_t *hash);
/* Returns a row that free() can take once it has been removed, or NULL. */
/* Once values have been pooled, one gets a row only if it might be costly enough to keep it. */
bool split_admits(const struct split_rows *split, uint64_t hash, uint64_t cost);
struct row *split_add(struct split_rows *split, struct text values, uint64_t hash);
void split_remove(struct split_rows *split, struct row *row, uint64_t cost);
/* For a span whose values get no row. */
void split_note_pooled(struct split_rows *split, uint64_t hash, uint64_t cost);
void split_free(struct split_rows *split);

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
/* With --by: the row for a span that has values, or else one that pools them. */
struct row *rows_get_split(struct stats *stats, const struct span *span);
/* Makes sure that the row can take a duration. Returns the pooled row if it cannot. */
struct row *rows_reserve_bucket(struct stats *stats, struct row *row);
/* Visits them all, the pooled ones too. */
void rows_each(struct stats *stats, void (*visit)(void *context, struct row *row), void *context);
/* NULL for lack of memory. */
struct row *row_get_interval(struct row *row);
void row_drop_interval(struct row *row);
bool rows_sort(struct stats *stats, struct report *report);
void rows_free(struct stats *stats);

#define MAX_BUCKETS (64 * MIB / sizeof(uint64_t))
