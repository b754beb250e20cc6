#include "lib/stats/state.h"

#include "lib/model/cgroup.h"

#include <stdio.h>
#include <stdlib.h>

#define SPARE_SLOW_SPANS 32 /* since several may turn out to be of one incident */

struct stats *stats_new(struct totals *totals, const struct filter *filter, unsigned needs)
{
    struct stats *stats = calloc(1, sizeof *stats);

    if (!stats)
        return NULL;
    stats->totals = totals;
    stats->filter = filter;
    stats->needs = needs;
    stats->is_plain = !(needs & ~NEEDS_BUSY_TIMES);
    for (size_t is_async = 0; is_async < COUNT_OF(stats->pooled); is_async++) {
        stats->pooled_labels[is_async] = (struct label){.name = TEXT("(other names)"),
                                                        .group = OWN_GROUP,
                                                        .is_async = is_async,
                                                        .has_namesake = is_async};
        stats->pooled[is_async].label = label_hold(&stats->pooled_labels[is_async]);
        stats->slowest[is_async] = ranking_new(4 * incidents_wanted(filter) + SPARE_SLOW_SPANS);
    }
    if (stats->slowest[0] && stats->slowest[1])
        return stats;
    stats_free(stats);
    return NULL;
}

static void add_incomplete(struct row *row, const struct span *span)
{
    row->incomplete++;
    row->cut += span->incomplete == ACROSS_GAP;
    if (span->incomplete == NO_END && !span->is_leaked)
        row->longest_open = later(row->longest_open, span->duration);
    row->leaked += span->is_leaked;
    if (span->is_leaked && !row->leaked_at.size)
        row->leaked_at = span->location;
}

static bool is_new_location(const struct row *row, const struct span *span)
{
    return span->location.data != row->location.data && span->location.data &&
           !row->has_other_locations;
}

static void add_times(struct row *row, const struct span *span, struct amount counted)
{
    row->sum += span->duration;
    row->total += span->duration - counted.value;
    row->overhead += span->overhead - earlier(counted.overhead, span->overhead);
    row->self += span->self;
}

/* `counted` is what the row has of each already, or NULL. */
NOINLINE static void add_measurements(struct row *row, const struct measurements *measured,
                                      const uint64_t *counted)
{
    EACH_MEASUREMENT (measured->known, which) {
        row->measured[which].sum += measured->values[which] - (counted ? counted[which] : 0);
        row->measured[which].spans++;
    }
}

static bool add_complete(struct row *row, const struct span *span,
                         const struct recursive *recursive)
{
    if (!histogram_add(&row->durations, span->duration))
        return false;
    add_times(row, span, recursive->duration);
    if (span->measured)
        add_measurements(row, span->measured, recursive->measured);
    return true;
}

static struct process_row *get_process(struct stats *stats, uint32_t pid,
                                       const struct process_names *names)
{
    struct process_row *process = table_find(&stats->processes, &pid, sizeof pid);

    if (!process &&
        (process = table_add_new(&stats->processes, sizeof *process, &pid, sizeof pid))) {
        process->pid = pid;
        process->name = names->name;
        snprintf(process->cgroup, sizeof process->cgroup, "%.*s", NAME_MAX_BYTES,
                 cgroup_title(names->cgroup).text);
    }
    return process;
}

/* Not only spans at the top, since one around a whole program ends in no interval. */
static void add_if_outermost(struct process_row *process, const struct span *span)
{
    if (!process->outermost_depth || span->depth < process->outermost_depth) {
        process->outermost_depth = span->depth;
        process->outermost_count = 0;
        memset(process->row.measured, 0, sizeof process->row.measured);
    }
    process->outermost_count += span->depth == process->outermost_depth;
    if (span->depth == process->outermost_depth && span->measured)
        add_measurements(&process->row, span->measured, NULL);
}

NOINLINE static void add_to_interval(struct stats *stats, struct row *row, const struct span *span,
                                     const struct recursive *recursive)
{
    struct process_row *process = get_process(stats, span->pid, span->process);

    if (!process || !row_get_interval(row))
        return;
    if (span->incomplete) {
        add_incomplete(row->interval, span);
        add_incomplete(&process->row, span);
        return;
    }
    add_complete(row->interval, span, recursive);
    histogram_add(&process->row.durations, span->duration);
    process->row.total = process->row.self += span->self;
    if (span->depth)
        add_if_outermost(process, span);
}

static void add_span(struct stats *stats, struct row *row, const struct span *span,
                     const struct recursive *recursive)
{
    struct ranking *slowest = stats->slowest[span->depth == 0];
    uint32_t capacity = row->durations.capacity;

    if (stats->needs & NEEDS_ROW_RANKINGS)
        rank_in_row(stats, row, span);
    if (!add_complete(row, span, recursive)) {
        count_capped(stats->totals, CAP_NAMES, 2);
        return;
    }
    stats->buckets += row->durations.capacity - capacity;
    if (span_busy_time(span) >= slowest->slow_enough && (!span->idle || span_busy_time(span)))
        ranking_add(slowest, span, true);
    if (stats->needs & NEEDS_ROW_SERIES && row->label == span->label &&
        !series_add(&row->series, span->duration))
        count_capped(stats->totals, CAP_NAMES, 2);
}

__attribute__((flatten, noinline)) static void measure(struct stats *stats, struct row *row,
                                                       const struct span *span)
{
    struct recursive recursive;
    struct span busy;

    if (span->idle && stats->needs & NEEDS_BUSY_TIMES) {
        busy = *span;
        busy.duration = span_busy_time(span);
        busy.self = earlier(span->self, busy.duration);
        busy.idle = 0;
        span = &busy;
    }
    row = row ? row : rows_get(stats, span->label);
    if (stats->buckets > MAX_BUCKETS && !span->incomplete && !span->values.size)
        row = rows_reserve_bucket(stats, row);
    if (row->label != span->label)
        count_capped(stats->totals, CAP_NAMES, span->incomplete ? 1 : 2);
    if (is_new_location(row, span) && row->label == span->label) {
        row->has_other_locations = row->location.size && !text_equal(row->location, span->location);
        row->location = row->has_other_locations ? row->location : span->location;
    }
    stats->totals->spans++;
    stats->totals->measured |= measurements_known(span->measured);

    if (span->depth && !span->incomplete)
        recursion_account(stats, row, span, &recursive);
    else
        recursive = (struct recursive){0};
    if (span->incomplete) {
        stats->totals->incomplete++;
        add_incomplete(row, span);
    } else {
        add_span(stats, row, span, &recursive);
    }
    if (stats->needs & NEEDS_INTERVALS)
        add_to_interval(stats, row, span, &recursive);
}

NOINLINE static struct row *get_split(struct stats *stats, const struct span *span)
{
    return rows_get_split(stats, span);
}

/* Nearly every span is complete, on a stack, has a row and no measurements, and is not slow. */
__attribute__((flatten)) static void on_measure(void *state, const struct span *span, bool counts)
{
    struct stats *stats = state;

    if (!counts)
        return;
    if (stats->needs & NEEDS_ONLY_TOTALS && span->label->row && !span->incomplete &&
        !span->values.size) {
        span->label->row->untimed++;
        span->label->row->total += span->duration;
        stats->totals->spans++;
        stats->totals->measured |= measurements_known(span->measured);
        return;
    }

    struct row *row = span->values.size ? get_split(stats, span) : span->label->row;
    if (!row || !span->depth || span->incomplete || span->measured || span->idle ||
        !stats->is_plain || is_new_location(row, span) || stats->buckets > MAX_BUCKETS ||
        span->duration >= stats->slowest[0]->slow_enough ||
        !histogram_add_near(&row->durations, span->duration)) {
        measure(stats, row, span);
        return;
    }
    stats->totals->spans++;
    add_times(row, span, recursion_account_duration(stats, row, span));
}

static void on_band(void *state, const struct band *band)
{
    struct stats *stats = state;
    struct process_row *process = band->kind == BAND_GAP && stats->needs & NEEDS_INTERVALS
                                      ? get_process(stats, band->pid, band->process)
                                      : NULL;

    if (process)
        process->lost += band->lost;
}

static void on_flow(void *state, const struct flow_point *from, const struct flow_point *to)
{
    ranking_note_flow(((struct stats *)state)->slowest[0], from, to);
}

static void on_thread_end(void *state, uint32_t thread)
{
    recursion_end_thread(&((struct stats *)state)->recursion, thread);
}

struct sink stats_sink(struct stats *stats)
{
    static const struct sink_ops ops = {.flow = on_flow,
                                        .band = on_band,
                                        .measure = on_measure,
                                        .measure_wait = sites_on_wait,
                                        .stall = sites_on_stall,
                                        .sample = sites_on_sample,
                                        .thread_end = on_thread_end};

    return (struct sink){&ops, stats};
}

bool stats_fill_report(struct stats *stats, struct report *report)
{
    sites_rank(stats, report);
    return rows_sort(stats, report) && incidents_list(stats, report);
}

static void free_processes(struct stats *stats)
{
    TABLE_EACH (&stats->processes, struct process_row, process)
        histogram_free(&process->row.durations);
    table_free(&stats->processes);
}

static void end_row_interval(void *context, struct row *row)
{
    const struct interval_visitor *visitor = context;

    if (row->interval)
        visitor->name(visitor->context, row->interval);
    row_drop_interval(row);
}

void stats_end_interval(struct stats *stats, const struct interval_visitor *visitor)
{
    rows_each(stats, end_row_interval, (void *)visitor);
    TABLE_EACH (&stats->processes, struct process_row, process)
        visitor->process(visitor->context, process);
    free_processes(stats);
}

void stats_free(struct stats *stats)
{
    if (!stats)
        return;
    for (size_t i = 0; i < COUNT_OF(stats->slowest); i++)
        ranking_free(stats->slowest[i]);
    free(stats->incidents);
    recursion_free(&stats->recursion);
    rows_free(stats);
    free_processes(stats);
    sites_free(stats);
    free(stats);
}
