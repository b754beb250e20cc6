/*
 * The rows of the statistics, and the cap on them.
 *
 * At the cap, one-off names such as "GET /user/1234" must not crowd out those that matter. So the
 * most frequent quarter of the rows stay, as do the costliest quarter, the newest eighth, and any
 * whose label is in use elsewhere. The rest are added to the pooled rows.
 *
 * The rows of --by share that cap, and are pooled within their name, whose sums stay exact.
 */
#include "lib/base/array.h"
#include "lib/stats/state.h"

#include <stdlib.h>

#define MAX_ROWS 50000
#define FEW_ROWS (MAX_ROWS / 8)
#define MAX_VALUE_BYTES (16 * MIB)
#define SAMPLED_ROWS 1024 /* with --by, which can evict too often to sort them all */

static uint64_t frequency_of(const struct row *row)
{
    return row->durations.count + row->untimed + row->incomplete +
           (row->others ? frequency_of(row->others) : 0);
}

static uint64_t cost_of(const struct row *row)
{
    return row->total + row->longest_open + (row->others ? cost_of(row->others) : 0);
}

static uint64_t greatest_cost_of(const struct row *row)
{
    return cost_of(row) + row->error;
}

/* At most a quarter of the rows measure more than this. `values` is scratch space. */
static uint64_t upper_quartile(const struct stats *stats,
                               uint64_t (*measure)(const struct row *row), uint64_t *values)
{
    size_t step = stats->filter->by.count ? stats->row_count / SAMPLED_ROWS + 1 : 1;
    size_t count = 0;

    for (size_t i = 0; i < stats->row_count; i += step)
        values[count++] = measure(stats->rows[i]);
    return array_select(values, count, count - 1 - count / 4);
}

static void add_row_to(struct row *into, const struct row *from)
{
    histogram_merge(&into->durations, &from->durations);
    into->total += from->total;
    into->overhead += from->overhead;
    into->self += from->self;
    into->sum += from->sum;
    into->incomplete += from->incomplete;
    into->cut += from->cut;
    into->longest_open = later(into->longest_open, from->longest_open);
    EACH_MEASUREMENT (~0U, which) {
        into->measured[which].sum += from->measured[which].sum;
        into->measured[which].spans += from->measured[which].spans;
    }
}

struct row *row_get_interval(struct row *row)
{
    if (!row->interval && (row->interval = calloc(1, sizeof *row))) {
        row->interval->label = row->label;
        row->interval->values = row->values;
    }
    return row->interval;
}

void row_drop_interval(struct row *row)
{
    if (row->interval)
        histogram_free(&row->interval->durations);
    free(row->interval);
    row->interval = NULL;
}

static void clear_row(struct stats *stats, struct row *row)
{
    stats->buckets -= row->durations.capacity;
    histogram_free(&row->durations);
    free(row->series.batches);
    unrank_row(stats, row);
    row_drop_interval(row);
    if (row->label->row == row)
        row->label->row = NULL;
    label_release(row->label);
    row->label = NULL;
}

static void free_row(struct row *row)
{
    free(row->others);
    free(row);
}

static void pool(struct stats *stats, struct row *row, struct row *pooled)
{
    if (pooled->label != row->label)
        count_capped(stats->totals, CAP_NAMES,
                     2 * (row->durations.count + row->untimed) + row->incomplete);
    stats->buckets -= pooled->durations.capacity;
    add_row_to(pooled, row);
    stats->buckets += pooled->durations.capacity;
    if (row->interval && row_get_interval(pooled))
        add_row_to(pooled->interval, row->interval);
    clear_row(stats, row);
}

static void evict_row(struct stats *stats, struct row *row)
{
    struct row *pooled = &stats->pooled[row->label->is_async];

    if (row->values.size) {
        split_remove(&stats->split, row, row->total);
        pooled = row->label->row->others;
    }
    if (row->others)
        pool(stats, row->others, pooled);
    pool(stats, row, pooled);
}

static void evict(struct stats *stats)
{
    size_t count = stats->row_count;
    bool is_delayed = stats->eviction_delay && stats->eviction_delay--;
    uint64_t *values = is_delayed || !count ? NULL : calloc(count, sizeof *values);

    if (!values)
        return;

    uint64_t frequency = upper_quartile(stats, frequency_of, values);
    uint64_t cost = upper_quartile(stats, cost_of, values);
    uint64_t greatest_cost = upper_quartile(stats, greatest_cost_of, values);
    free(values);
    stats->split.least_admitted = greatest_cost;
    for (size_t i = 0; i < count - count / 8; i++) {
        struct row *row = stats->rows[i];

        if ((row->values.size || row->label->references == 1U + !!row->others) &&
            frequency_of(row) <= frequency && cost_of(row) <= cost &&
            greatest_cost_of(row) <= greatest_cost)
            evict_row(stats, row);
    }
    recursion_drop_evicted(&stats->recursion);
    stats->row_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (stats->rows[i]->label)
            stats->rows[stats->row_count++] = stats->rows[i];
        else
            free_row(stats->rows[i]);
    }
    if (count - stats->row_count < count / 8)
        stats->eviction_delay = FEW_ROWS;
}

NOINLINE struct row *rows_get(struct stats *stats, struct label *label)
{
    if (!stats->rows)
        stats->rows = reallocarray(NULL, MAX_ROWS, sizeof(void *));
    if (stats->row_count == MAX_ROWS)
        evict(stats);

    struct row *row = stats->rows && stats->row_count < MAX_ROWS ? calloc(1, sizeof *row) : NULL;
    if (!row)
        return &stats->pooled[label->is_async];
    row->label = label_hold(label);
    return label->row = stats->rows[stats->row_count++] = row;
}

NOINLINE static struct row *add_split(struct stats *stats, const struct span *span, uint64_t hash)
{
    struct label *label = span->label;
    struct row *whole = label->row ? label->row : rows_get(stats, label);

    if (whole->label == label && !whole->others && (whole->others = calloc(1, sizeof *whole)))
        *whole->others = (struct row){label_hold(label), .values = OTHER_VALUES};
    if (!whole->others)
        return &stats->pooled[label->is_async];
    if (stats->row_count == MAX_ROWS || stats->split.bytes > MAX_VALUE_BYTES ||
        stats->buckets > MAX_BUCKETS)
        evict(stats);

    struct row *row = stats->row_count < MAX_ROWS && stats->split.bytes <= MAX_VALUE_BYTES &&
                              split_admits(&stats->split, hash, span->duration)
                          ? split_add(&stats->split, span->values, hash)
                          : NULL;
    if (!row) {
        split_note_pooled(&stats->split, hash, span->duration);
        return whole->others;
    }
    row->label = label_hold(label);
    return stats->rows[stats->row_count++] = row;
}

struct row *rows_get_split(struct stats *stats, const struct span *span)
{
    uint64_t hash;
    struct row *row = split_find(&stats->split, span->label, span->values, &hash);

    if (row && stats->buckets > MAX_BUCKETS) {
        evict(stats);
        row = split_find(&stats->split, span->label, span->values, &hash);
    }
    return row ? row : add_split(stats, span, hash);
}

NOINLINE struct row *rows_reserve_bucket(struct stats *stats, struct row *row)
{
    struct row *pooled = &stats->pooled[row->label->is_async];

    if (row == pooled || row->durations.used < row->durations.capacity)
        return row;
    evict(stats);
    return stats->buckets <= MAX_BUCKETS ? row : pooled;
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = *(const struct row *const *)left;
    const struct row *b = *(const struct row *const *)right;

    if (row_net_total(a) != row_net_total(b))
        return row_net_total(a) < row_net_total(b) ? 1 : -1;

    int order = text_compare(a->label->name, b->label->name);
    order = order ? order : text_compare(a->label->group, b->label->group);
    order = order ? order : text_compare(a->values, b->values);
    return order ? order : a->label->is_async - b->label->is_async;
}

void rows_each(struct stats *stats, void (*visit)(void *context, struct row *row), void *context)
{
    for (size_t i = 0; i < stats->row_count; i++) {
        if (stats->rows[i]->others)
            visit(context, stats->rows[i]->others);
        visit(context, stats->rows[i]);
    }
    for (size_t i = 0; i < COUNT_OF(stats->pooled); i++)
        visit(context, &stats->pooled[i]);
}

static void list_row(void *context, struct row *row)
{
    struct report *report = context;

    if (row->durations.count || row->incomplete)
        ((const struct row **)report->rows)[report->row_count++] = row;
}

bool rows_sort(struct stats *stats, struct report *report)
{
    report->rows = stats->sorted =
        calloc(2 * stats->row_count + COUNT_OF(stats->pooled), sizeof(void *));
    if (!stats->sorted)
        return false;
    rows_each(stats, list_row, report);
    qsort(stats->sorted, report->row_count, sizeof(void *), compare_rows);
    report->pooled_value_limit = stats->split.most_pooled;
    return true;
}

static void clear_any_row(void *stats, struct row *row)
{
    clear_row(stats, row);
}

void rows_free(struct stats *stats)
{
    rows_each(stats, clear_any_row, stats);
    for (size_t i = 0; i < stats->row_count; i++)
        free_row(stats->rows[i]);
    split_free(&stats->split);
    free(stats->rows);
    free(stats->sorted);
}
