/*
 * The rows of the statistics, and the cap on them.
 *
 * At the cap, one-off names such as "GET /user/1234" must not crowd out those that matter. So the
 * most frequent quarter of the rows stay, as do the costliest quarter, the newest eighth, and any
 * whose label is in use elsewhere. The rest are added to the pooled rows.
 */
#include "lib/base/array.h"
#include "lib/stats/state.h"

#include <stdlib.h>

#define MAX_ROWS 50000
#define FEW_ROWS (MAX_ROWS / 8)

static uint64_t frequency_of(const struct row *row)
{
    return row->durations.count + row->incomplete;
}

static uint64_t cost_of(const struct row *row)
{
    return row->total + row->longest_open;
}

/* At most a quarter of the rows measure more than this. `values` is scratch space. */
static uint64_t upper_quartile(const struct stats *stats,
                               uint64_t (*measure)(const struct row *row), uint64_t *values)
{
    for (size_t i = 0; i < stats->row_count; i++)
        values[i] = measure(stats->rows[i]);
    return array_select(values, stats->row_count, stats->row_count - 1 - stats->row_count / 4);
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
    if (!row->interval && (row->interval = calloc(1, sizeof *row)))
        row->interval->label = row->label;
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
    row->label->row = NULL;
    label_release(row->label);
    row->label = NULL;
}

static void pool(struct stats *stats, struct row *row)
{
    struct row *pooled = &stats->pooled[row->label->is_async];

    count_capped(stats->totals, CAP_NAMES, 2 * row->durations.count + row->incomplete);
    stats->buckets -= pooled->durations.capacity;
    add_row_to(pooled, row);
    stats->buckets += pooled->durations.capacity;
    if (row->interval && row_get_interval(pooled))
        add_row_to(pooled->interval, row->interval);
    clear_row(stats, row);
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
    free(values);
    for (size_t i = 0; i < count - count / 8; i++) {
        struct row *row = stats->rows[i];

        if (row->label->references == 1 && frequency_of(row) <= frequency && cost_of(row) <= cost)
            pool(stats, row);
    }
    recursion_drop_evicted(&stats->recursion);
    stats->row_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (stats->rows[i]->label)
            stats->rows[stats->row_count++] = stats->rows[i];
        else
            free(stats->rows[i]);
    }
    if (count - stats->row_count < FEW_ROWS)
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
    return order ? order : a->label->is_async - b->label->is_async;
}

bool rows_sort(struct stats *stats, struct report *report)
{
    size_t count = stats->row_count + COUNT_OF(stats->pooled);
    const struct row **rows = stats->sorted = calloc(count, sizeof(void *));

    if (!rows)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct row *row =
            i < stats->row_count ? stats->rows[i] : &stats->pooled[i - stats->row_count];

        if (frequency_of(row))
            rows[report->row_count++] = row;
    }
    qsort(rows, report->row_count, sizeof(void *), compare_rows);
    report->rows = rows;
    return true;
}

void rows_free(struct stats *stats)
{
    for (size_t i = 0; i < stats->row_count; i++) {
        clear_row(stats, stats->rows[i]);
        free(stats->rows[i]);
    }
    for (size_t i = 0; i < COUNT_OF(stats->pooled); i++)
        clear_row(stats, &stats->pooled[i]);
    free(stats->rows);
    free(stats->sorted);
}
