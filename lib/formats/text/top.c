/*
 * The table of `tracebpf top`: takes a snapshot at the end of each interval, and draws it. Names
 * come last in a line, so that no column depends on how wide a terminal draws them.
 */
#include "lib/formats/text/top.h"

#include "lib/base/array.h"
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define HEAD_LINES 2 /* the totals, and the columns' names */
#define MIN_SHOWN_OVERHEAD (10 * MILLISECOND)
#define MIN_ROWS 3 /* before the open spans get any lines */

/* Copies what `top` shows out of the statistics and the builder, at the end of each interval. */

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
                            .overhead = earlier(row->overhead, row->total),
                            .cpu = row->measured[MEASUREMENT_CPU].sum,
                            .runnable = row->measured[MEASUREMENT_RUNNABLE].sum,
                            .blocked = row->measured[MEASUREMENT_BLOCKED].sum,
                            .sched_is_partial = row->measured[MEASUREMENT_CPU].spans < scheduled ||
                                                row->measured[MEASUREMENT_UNKNOWN].sum};
}

static bool append(struct top_rows *list, struct top_row row, struct text name, struct text group)
{
    char *cursor = malloc(name.size + group.size + 1);
    struct top_row *added = cursor ? ARRAY_PUSH(list->rows, list->count) : NULL;

    if (!added) {
        free(cursor);
        return false;
    }
    row.name = text_copy(&cursor, name);
    row.group = text_copy(&cursor, group);
    *added = row;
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

const char *const column_names[COLUMN_COUNT] = {"rate", "total", "self", "p50",
                                                "p99",  "max",   "lost", "name"};

struct line_buffer {
    void (*show)(void *context, const char *line, bool is_heading);
    void *context;
    char line[2 * PRINTABLE_SIZE(NAME_MAX_BYTES) + 256];
};

#define PUT(buffer, ...) string_append((buffer)->line, __VA_ARGS__)

static void end_line(struct line_buffer *buffer, bool is_heading)
{
    buffer->show(buffer->context, buffer->line, is_heading);
    memset(buffer->line, 0, sizeof buffer->line);
}

static struct figure format_rate(uint64_t count, const struct top_snapshot *snapshot)
{
    double rate =
        (double)count * SECOND / (double)(snapshot->end.elapsed - snapshot->begin.elapsed);
    struct figure figure = format_count((uint64_t)(rate + 0.5));

    if (count && rate < 9.95)
        snprintf(figure.text, sizeof figure.text, rate < 0.1 ? "%.3f" : "%.1f", rate);
    return figure;
}

static uint64_t rank_of(const struct top_row *row, enum column column)
{
    return row->figures[column] - (column == COLUMN_TOTAL ? row->overhead : 0);
}

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct top_view *view = context;
    const struct top_row *a = view->reversed ? right : left;
    const struct top_row *b = view->reversed ? left : right;

    if (view->sort != COLUMN_NAME && rank_of(a, view->sort) != rank_of(b, view->sort))
        return rank_of(a, view->sort) < rank_of(b, view->sort) ? 1 : -1;
    int order = text_compare(a->name, b->name);
    order = order ? order : text_compare(a->group, b->group);
    order = order ? order : a->has_namesake - b->has_namesake;
    return order ? order : (a->pid > b->pid) - (a->pid < b->pid);
}

static int width_of(enum column column)
{
    return column == COLUMN_RATE ? 10 : column == COLUMN_LOST ? 6 : 8;
}

/* A lost event has no name, so a name's row counts the spans that were cut, by a loss or not. */
static const char *title_of(enum column column, const struct top_view *view)
{
    if (view->by_process)
        return column == COLUMN_NAME ? "process" : column_names[column];
    return column == COLUMN_LOST ? "cut" : column_names[column];
}

static void draw_head(struct line_buffer *buffer, const struct top_view *view,
                      const struct top_snapshot *snapshot)
{
    PUT(buffer, "At %.1f s: %s events/s, %s lost (%s in all), %s open",
        (double)snapshot->end.elapsed / SECOND,
        format_rate(snapshot->end.events - snapshot->begin.events, snapshot).text,
        format_count(snapshot->end.lost - snapshot->begin.lost).text,
        format_count(snapshot->end.lost).text, format_count(snapshot->open).text);
    end_line(buffer, false);
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        bool is_name = column == COLUMN_NAME;

        if (is_name && snapshot->has_sched)
            PUT(buffer, "cpu%% runq%% blk%% ");
        PUT(buffer, is_name ? " %*s" : "%*s ", is_name ? 0 : width_of(column),
            string_format("%s%s", column == view->sort ? view->reversed ? "^" : "*" : "",
                          title_of(column, view))
                .text);
    }
    end_line(buffer, true);
}

/* As shares, since three more times would leave no width for the name. */
static void put_split(struct line_buffer *buffer, const struct top_row *row)
{
    double percent = (double)(row->cpu + row->runnable + row->blocked) / 100;

    if (percent > 0)
        PUT(buffer, "%4.0f %5.0f %4.0f%c", (double)row->cpu / percent,
            (double)row->runnable / percent, (double)row->blocked / percent,
            row->sched_is_partial ? '?' : ' ');
    else
        PUT(buffer, "%4s %5s %4s ", "-", "-", "-");
}

static void draw_row(struct line_buffer *buffer, const struct top_row *row,
                     const struct top_snapshot *snapshot)
{
    for (enum column column = 0; column < COLUMN_NAME; column++) {
        uint64_t value = row->figures[column];
        struct figure figure = column == COLUMN_RATE       ? format_rate(value, snapshot)
                               : column == COLUMN_LOST     ? format_count(value)
                               : row->figures[COLUMN_RATE] ? format_known_time(value)
                                                           : (struct figure){"-"};

        PUT(buffer, "%*s ", width_of(column), figure.text);
    }
    if (snapshot->has_sched)
        put_split(buffer, row);
    PUT(buffer, " ");
    if (row->pid)
        PUT(buffer, "%" PRIu32 " ", row->pid);
    PUT(buffer, "%s", printable(plain_name(row->name)).text);
    if (row->group.size && !text_equal(row->group, DEFAULT_GROUP))
        PUT(buffer, " [%s]", printable(row->group).text);
    if (row->has_namesake)
        PUT(buffer, " (async)");
    if (row->overhead >= MIN_SHOWN_OVERHEAD &&
        overhead_matters(row->overhead, row->figures[COLUMN_TOTAL]))
        PUT(buffer, "  (overhead %s)", format_time(row->overhead).text);
    end_line(buffer, false);
}

static void draw_open(struct line_buffer *buffer, const struct top_snapshot *snapshot, size_t count)
{
    PUT(buffer, "%10s %8s %8s  %s", "open for", "pid", "tid", "longest spans still open");
    end_line(buffer, true);
    for (const struct oldest_span *oldest = snapshot->oldest; oldest < snapshot->oldest + count;
         oldest++) {
        PUT(buffer, "%10s %8" PRIu32 " %8" PRIu32 "  ", format_time(oldest->age).text, oldest->pid,
            oldest->tid);
        PUT(buffer, "%s",
            printable(plain_name((struct text){oldest->name, oldest->name_size})).text);
        end_line(buffer, false);
    }
}

static size_t less(size_t count, size_t taken)
{
    return count > taken ? count - taken : 0;
}

void top_draw(struct top_view *view, struct top_snapshot *snapshot,
              void (*show)(void *context, const char *line, bool is_heading), void *context)
{
    struct line_buffer buffer = {.show = show, .context = context};
    struct top_rows *rows = view->by_process ? &snapshot->processes : &snapshot->names;
    size_t lines = view->height ? less(view->height, HEAD_LINES) : SIZE_MAX;
    size_t open = MIN(snapshot->oldest_count, less(lines, MIN(rows->count, MIN_ROWS) + 1));

    lines -= open ? open + 1 : 0;
    bool is_cut = rows->count > lines && lines > 1;
    size_t shown = MIN(rows->count, lines - is_cut);
    view->first = MIN(view->first, rows->count - shown);
    if (rows->count)
        qsort_r(rows->rows, rows->count, sizeof *rows->rows, compare_rows, view);
    draw_head(&buffer, view, snapshot);
    for (size_t i = 0; i < shown; i++)
        draw_row(&buffer, &rows->rows[view->first + i], snapshot);
    if (is_cut) {
        PUT(&buffer, "%10s rows %zu to %zu of %zu", "...", view->first + 1, view->first + shown,
            rows->count);
        end_line(&buffer, false);
    }
    if (open)
        draw_open(&buffer, snapshot, open);
}
