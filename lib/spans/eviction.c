/*
 * Makes room at the cap on names, so that one-off names such as "GET /user/1234" cannot crowd out
 * those that matter. The most frequent quarter of the names stay, as do the costliest quarter, the
 * newest eighth, and any that are in use. The statistics of the rest go into the pooled rows.
 */
#include "lib/base/array.h"
#include "lib/spans/state.h"

#define LITTLE_ROOM (MAX_LABELS / 8)

static uint64_t frequency_of(const struct row *row)
{
    return row->durations.count + row->incomplete;
}

static uint64_t cost_of(const struct row *row)
{
    return row->total + row->longest_open;
}

/* At most a quarter of the kept names measure more than this. `values` is scratch space. */
static uint64_t upper_quartile(const struct builder *builder,
                               uint64_t (*measure)(const struct row *row), uint64_t *values)
{
    size_t count = 0;

    TABLE_EACH (&builder->labels, const struct label, label) {
        if (label->kept)
            values[count++] = measure(label->row);
    }
    return count ? array_select(values, count, count - 1 - count / 4) : 0;
}

static void mark(struct builder *builder, const struct label *label)
{
    if (!label->is_memoised)
        label->row->evicted_to = &builder->pooled[label->row->is_async];
}

static void spare(const struct row *row)
{
    if (row)
        ((struct row *)row)->evicted_to = NULL;
}

static void spare_frame(const struct frame *frame)
{
    spare(frame->label ? frame->label->row : NULL);
    spare(frame->biggest_child.row);
}

static void spare_those_in_use(const struct builder *builder)
{
    TABLE_EACH (&builder->threads, const struct thread, thread) {
        spare_frame(&thread->unseen);
        for (uint32_t i = 0; i < thread->depth; i++)
            spare_frame(&thread->frames[i]);
    }
    TABLE_EACH (&builder->processes, const struct process, process) {
        TABLE_EACH (&process->async, const struct async, async)
            spare_frame(&async->frame);
    }
    for (size_t kind = 0; kind < COUNT_OF(builder->slowest); kind++) {
        for (size_t i = 0; i < builder->slowest[kind].count; i++) {
            spare(builder->slowest[kind].spans[i].row);
            spare(builder->slowest[kind].spans[i].biggest_child.row);
        }
    }
    waits_each_row(builder, spare);
}

static void pool(struct builder *builder, struct row *row)
{
    struct row *pooled = row->evicted_to;

    builder->buckets -= row->durations.capacity + pooled->durations.capacity;
    histogram_merge(&pooled->durations, &row->durations);
    builder->buckets += pooled->durations.capacity;
    count_capped(builder, CAP_NAMES, 2 * row->durations.count + row->incomplete);
    histogram_free(&row->durations);
    pooled->total += row->total;
    pooled->self += row->self;
    pooled->sum += row->sum;
    pooled->incomplete += row->incomplete;
    pooled->cut += row->cut;
    pooled->longest_open = later(pooled->longest_open, row->longest_open);
    sched_times_add(&pooled->sched, &row->sched);
    pooled->scheduled += row->scheduled;
}

static void evict_marked(struct builder *builder)
{
    size_t before = table_count(&builder->labels);

    for (size_t i = 0; i < builder->sink_count; i++) {
        if (builder->sinks[i].ops->evict)
            builder->sinks[i].ops->evict(builder->sinks[i].state);
    }
    TABLE_EACH (&builder->threads, struct thread, thread)
        recursion_drop_evicted(builder, thread);
    memset(builder->recent_labels, 0, sizeof builder->recent_labels);
    TABLE_EACH (&builder->labels, struct label, label) {
        if (!label->row->evicted_to)
            continue;
        pool(builder, label->row);
        builder->kept_labels -= label->kept;
        table_remove(&builder->labels, label);
        free(label);
    }
    if (before - table_count(&builder->labels) < LITTLE_ROOM)
        builder->eviction_delay = LITTLE_ROOM;
}

static bool is_delayed(struct builder *builder)
{
    return builder->eviction_delay && builder->eviction_delay--;
}

void evict_unkept(struct builder *builder)
{
    if (is_delayed(builder))
        return;
    TABLE_EACH (&builder->labels, const struct label, label) {
        if (!label->kept)
            mark(builder, label);
    }
    spare_those_in_use(builder);
    evict_marked(builder);
}

void evict_least_used(struct builder *builder, const struct span *ending)
{
    uint64_t *values =
        is_delayed(builder) ? NULL : calloc(builder->kept_labels + 1, sizeof *values);

    if (!values)
        return;
    uint64_t frequency = upper_quartile(builder, frequency_of, values);
    uint64_t cost = upper_quartile(builder, cost_of, values);
    size_t older = builder->kept_labels - builder->kept_labels / 8;
    free(values);
    TABLE_EACH (&builder->labels, const struct label, label) {
        if (!label->kept || !older)
            continue;
        older--;
        if (frequency_of(label->row) <= frequency && cost_of(label->row) <= cost)
            mark(builder, label);
    }
    spare_those_in_use(builder);
    if (ending) {
        spare(ending->row);
        spare(ending->biggest_child.row);
    }
    evict_marked(builder);
}
