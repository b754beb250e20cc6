/* Copies what `top` shows out of the statistics and the builder, at the end of each interval. */
#include "lib/base/array.h"
#include "lib/base/units.h"
#include "lib/formats/text/top.h"

#include <stdlib.h>

struct sink top_sink(void)
{
    static const struct sink_ops ops = {.needs = NEEDS_INTERVALS};

    return (struct sink){&ops, NULL};
}

/* `scheduled` is how many of the row's spans should have the scheduler's times. */
static struct top_row row_of(const struct row *row, uint64_t scheduled, uint64_t lost)
{
    return (struct top_row){.figures = {[COLUMN_RATE] = row->durations.count,
                                        [COLUMN_TOTAL] = row->total,
                                        [COLUMN_SELF] = row->self,
                                        [COLUMN_P50] = row_percentile(row, 50),
                                        [COLUMN_P99] = row_percentile(row, 99),
                                        [COLUMN_MAX] = row->durations.max,
                                        [COLUMN_LOST] = lost},
                            .cpu = row->measured[MEASUREMENT_CPU].sum,
                            .runnable = row->measured[MEASUREMENT_RUNNABLE].sum,
                            .blocked = row->measured[MEASUREMENT_BLOCKED].sum,
                            .sched_is_partial = row->measured[MEASUREMENT_CPU].spans < scheduled ||
                                                row->measured[MEASUREMENT_UNKNOWN].sum};
}

static bool append(struct top_rows *list, struct top_row row, struct text name, struct text group)
{
    struct top_row *rows = array_grow(list->rows, list->count, sizeof *rows);
    char *cursor = rows ? malloc(name.size + group.size + 1) : NULL;

    list->rows = rows ? rows : list->rows;
    if (!cursor)
        return false;
    row.name = text_copy(&cursor, name);
    row.group = text_copy(&cursor, group);
    list->rows[list->count++] = row;
    return true;
}

static void add_name(void *context, const struct row *row)
{
    struct top_snapshot *snapshot = context;
    struct top_row shown = row_of(row, row->durations.count, row->incomplete);

    shown.has_namesake = row->label->has_namesake;
    snapshot->lacks_memory |= !append(&snapshot->names, shown, row->label->name, row->label->group);
}

static void add_process(void *context, const struct process_row *process)
{
    struct top_snapshot *snapshot = context;
    struct top_row shown = row_of(&process->row, process->outermost_count, process->lost);

    shown.pid = process->pid;
    snapshot->lacks_memory |=
        !append(&snapshot->processes, shown, task_name_text(&process->name), text_of(NULL));
}

static void add_open(void *context, const struct open_span *span)
{
    struct top_snapshot *snapshot = context;
    struct oldest_span *oldest = snapshot->oldest;
    size_t at = snapshot->oldest_count;

    /* One that has only just begun may have ended too, with its end still on the way. */
    if (span->age == 0)
        return;
    snapshot->open++;
    if (at == MAX_OLDEST && span->age <= oldest[--at].age)
        return;
    snapshot->oldest_count = at + 1;
    for (; at && oldest[at - 1].age < span->age; at--)
        oldest[at] = oldest[at - 1];
    oldest[at] = (struct oldest_span){
        .name_size = span->name.size, .age = span->age, .pid = span->pid, .tid = span->tid};
    text_copy(&(char *){oldest[at].name}, span->name);
}

void top_take_snapshot(struct top_snapshot *snapshot, const struct pipeline *pipeline,
                       struct top_mark *mark, uint64_t now, uint64_t settled, uint64_t lost)
{
    const struct totals *totals = pipeline_totals(pipeline);
    uint64_t elapsed = later(now, totals->start + mark->elapsed + 1) - totals->start;

    top_free_snapshot(snapshot);
    snapshot->begin = *mark;
    snapshot->end = *mark = (struct top_mark){elapsed, totals->events, lost};
    snapshot->has_sched = totals_have_sched(totals);
    stats_end_interval(pipeline_stats(pipeline),
                       &(struct interval_visitor){add_name, add_process, snapshot});
    builder_each_open(pipeline_builder(pipeline), settled, add_open, snapshot);
}

static void free_rows(struct top_rows *list)
{
    for (size_t i = 0; i < list->count; i++)
        free((void *)list->rows[i].name.data);
    free(list->rows);
}

void top_free_snapshot(struct top_snapshot *snapshot)
{
    free_rows(&snapshot->names);
    free_rows(&snapshot->processes);
    *snapshot = (struct top_snapshot){0};
}
