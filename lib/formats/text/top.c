/*
 * The table of `tracebpf top`: takes a snapshot at the end of each interval, and draws it. Names
 * come last in a line, so that no column depends on how wide a terminal draws them.
 */
#include "lib/formats/text/top.h"

#include "lib/base/array.h"
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/culprits.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define HEAD_LINES 2 /* the totals, and the columns' names */
#define MIN_SHOWN_OVERHEAD (10 * MILLISECOND)
#define MAX_SHOWN_DEPTH 3
#define DEADLOCK_SHOWN_FOR (3 * SECOND) /* after it was last seen, which is every second */
#define MIN_ROWS 3                      /* before the open spans get any lines */

/* Copies what `top` shows out of the statistics and the builder, at the end of each interval. */

struct sink top_sink(void)
{
    static const struct sink_ops ops = {.needs = NEEDS_INTERVALS};

    return (struct sink){&ops, NULL};
}

/* `scheduled` is how many of the row's spans should have the scheduler's times. */
static struct top_row row_of(const struct row *row, const struct percentiles *percentiles,
                             uint64_t scheduled, uint64_t lost)
{
    struct top_row shown = {.figures = {[COLUMN_RATE] = row->durations.count,
                                        [COLUMN_TOTAL] = row->total,
                                        [COLUMN_SELF] = row->self,
                                        [COLUMN_MAX] = row->durations.max,
                                        [COLUMN_LOST] = lost},
                            .overhead = earlier(row->overhead, row->total),
                            .cpu = row->measured[MEASUREMENT_CPU].sum,
                            .runnable = row->measured[MEASUREMENT_RUNNABLE].sum,
                            .blocked = row->measured[MEASUREMENT_BLOCKED].sum,
                            .sched_is_partial = row->measured[MEASUREMENT_CPU].spans < scheduled ||
                                                row->measured[MEASUREMENT_UNKNOWN].sum};

    for (size_t i = 0; i < percentiles->count; i++)
        shown.figures[COLUMN_P99] = shown.percentiles[i] =
            row_percentile(row, percentiles->list[i]);
    shown.figures[COLUMN_P50] = shown.percentiles[0];
    return shown;
}

static bool append(struct top_rows *list, struct top_row row, struct text name, struct text group)
{
    char *cursor = malloc(name.size + group.size + row.values.size + 1);
    struct top_row *added = cursor ? ARRAY_PUSH(list->rows, list->count) : NULL;

    if (!added) {
        free(cursor);
        return false;
    }
    row.name = text_copy(&cursor, name);
    row.group = text_copy(&cursor, group);
    row.values = text_copy(&cursor, row.values);
    *added = row;
    return true;
}

struct snapshot_taker {
    struct top_snapshot *snapshot;
    const struct split *split;
    /* The stack that is being visited, outermost first. */
    struct open_span stack[MAX_SHOWN_DEPTH];
    size_t depth;
    bool skips_levels;
};

static void add_name(void *context, const struct row *row)
{
    struct snapshot_taker *taker = context;
    struct top_snapshot *snapshot = taker->snapshot;
    struct top_row shown =
        row_of(row, &snapshot->percentiles, row->durations.count, row->incomplete);
    char values[MAX_SPLIT_TITLE];

    shown.values = split_title(taker->split, row->values, true, values);
    shown.has_namesake = row->label->has_namesake;
    snapshot->lacks_memory |= !append(&snapshot->names, shown, row->label->name, row->label->group);
}

static void add_process(void *context, const struct process_row *process)
{
    struct top_snapshot *snapshot = ((struct snapshot_taker *)context)->snapshot;
    struct top_row shown =
        row_of(&process->row, &snapshot->percentiles, process->outermost_count, process->lost);

    shown.pid = process->pid;
    snapshot->lacks_memory |= !append(&snapshot->processes, shown, task_name_text(&process->name),
                                      text_of(process->cgroup));
}

static struct string describe_open(const struct open_span *span)
{
    struct argument key = span->key ? *span->key : (struct argument){0};

    key.next = (struct argument *)span->arguments;

    struct string arguments = plain_arguments(span->text, span->key ? &key : span->arguments, 0);
    return string_format("%s%s%s", printable(plain_name(span->name)).text,
                         *arguments.text ? " " : "", arguments.text);
}

/* Lists the last of `spans`, which is inside the others, if it is among the oldest. */
static void list_open(struct top_snapshot *snapshot, const struct open_span *spans, size_t count,
                      bool skips_levels)
{
    const struct open_span *span = &spans[count - 1];
    struct oldest_span *oldest = snapshot->oldest;
    size_t at = snapshot->oldest_count;

    if (span->is_idle || (at == MAX_OLDEST && span->age <= oldest[--at].age))
        return;
    snapshot->oldest_count = at + 1;
    for (; at && oldest[at - 1].age < span->age; at--)
        oldest[at] = oldest[at - 1];
    oldest[at] = (struct oldest_span){.age = span->age, .pid = span->pid, .tid = span->tid};

    struct string text = describe_open(span);
    while (--count)
        string_append(text.text, " < %s%s", count == 1 && skips_levels ? "... < " : "",
                      describe_open(&spans[count - 1]).text);
    text_copy(&(char *){oldest[at].text}, text_cut(text_of(text.text), sizeof oldest->text - 1,
                                                   (char[sizeof oldest->text]){0}));
}

static void end_stack(struct snapshot_taker *taker)
{
    if (taker->depth)
        list_open(taker->snapshot, taker->stack, taker->depth, taker->skips_levels);
    taker->depth = 0;
    taker->skips_levels = false;
}

/* A thread is listed once, by its innermost span: its others are only as stuck as that one. */
static void add_open(void *context, const struct open_span *span)
{
    struct snapshot_taker *taker = context;

    /* One that has only just begun may have ended too, with its end still on the way. */
    if (span->age == 0)
        return;
    taker->snapshot->open++;
    if (!span->is_on_stack || span->thread != taker->stack[0].thread)
        end_stack(taker);
    if (!span->is_on_stack) {
        list_open(taker->snapshot, span, 1, false);
        return;
    }
    if (taker->depth == MAX_SHOWN_DEPTH) {
        memmove(taker->stack + 1, taker->stack + 2, (--taker->depth - 1) * sizeof *span);
        taker->skips_levels = true;
    }
    taker->stack[taker->depth++] = *span;
}

static void add_deadlock_line(void *context, const char *line)
{
    struct top_snapshot *snapshot = context;
    const size_t size = sizeof snapshot->deadlock_lines[0];

    if (snapshot->deadlock_line_count < MAX_DEADLOCK_LINES)
        text_copy(&(char *){snapshot->deadlock_lines[snapshot->deadlock_line_count++]},
                  text_cut(text_of(line), size - 1, (char[sizeof snapshot->deadlock_lines[0]]){0}));
}

void top_take_snapshot(struct top_snapshot *snapshot, const struct pipeline *pipeline,
                       const struct filter *filter, struct top_mark *mark, uint64_t now,
                       uint64_t settled, uint64_t lost)
{
    const struct totals *totals = pipeline_totals(pipeline);
    uint64_t elapsed = later(now, totals->start + mark->elapsed + 1) - totals->start;
    struct snapshot_taker taker = {snapshot, .split = &filter->by};

    top_free_snapshot(snapshot);
    snapshot->begin = *mark;
    snapshot->end = *mark = (struct top_mark){elapsed, totals->events, lost};
    snapshot->has_sched = totals_have_sched(totals);
    snapshot->percentiles = view_percentiles(&filter->view);
    stats_end_interval(pipeline_stats(pipeline),
                       &(struct interval_visitor){add_name, add_process, &taker});
    builder_each_open(pipeline_builder(pipeline), settled, add_open, &taker);
    end_stack(&taker);
    describe_deadlocks(builder_deadlocks(pipeline_builder(pipeline)), totals->start,
                       now - earlier(now, DEADLOCK_SHOWN_FOR), false,
                       (struct line_visitor){add_deadlock_line, snapshot});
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
    char line[sizeof(struct string)];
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
    order = order ? order : text_compare(a->values, b->values);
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

static const char *sort_mark(const struct top_view *view)
{
    return view->reversed ? "^" : "*";
}

static void put_percentile_titles(struct line_buffer *buffer, const struct top_view *view,
                                  const struct percentiles *percentiles)
{
    for (size_t i = 0; i < percentiles->count; i++) {
        bool sorts = (view->sort == COLUMN_P50 && i == 0) ||
                     (view->sort == COLUMN_P99 && i + 1 == percentiles->count);

        PUT(buffer, "%*s ", width_of(COLUMN_P50),
            string_format("%s%s", sorts ? sort_mark(view) : "",
                          format_percentile(percentiles->list[i]).text)
                .text);
    }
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

        if (column == COLUMN_P50)
            put_percentile_titles(buffer, view, &snapshot->percentiles);
        if (column == COLUMN_P50 || column == COLUMN_P99)
            continue;
        if (is_name && snapshot->has_sched)
            PUT(buffer, "cpu%% runq%% blk%% ");
        PUT(buffer, is_name ? " %*s" : "%*s ", is_name ? 0 : width_of(column),
            string_format("%s%s", column == view->sort ? sort_mark(view) : "",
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

static void put_figure(struct line_buffer *buffer, const struct top_row *row, enum column column,
                       uint64_t value, const struct top_snapshot *snapshot)
{
    struct figure figure = column == COLUMN_RATE       ? format_rate(value, snapshot)
                           : column == COLUMN_LOST     ? format_count(value)
                           : row->figures[COLUMN_RATE] ? format_known_time(value)
                                                       : (struct figure){"-"};

    PUT(buffer, "%*s ", width_of(column), figure.text);
}

static void draw_row(struct line_buffer *buffer, const struct top_row *row,
                     const struct top_snapshot *snapshot)
{
    for (enum column column = 0; column < COLUMN_NAME; column++) {
        for (size_t i = 0; column == COLUMN_P50 && i < snapshot->percentiles.count; i++)
            put_figure(buffer, row, column, row->percentiles[i], snapshot);
        if (column != COLUMN_P50 && column != COLUMN_P99)
            put_figure(buffer, row, column, row->figures[column], snapshot);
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
    if (row->values.size)
        PUT(buffer, " %s", printable(row->values).text);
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
        PUT(buffer, "%s", oldest->text);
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
    size_t deadlocked = MIN(snapshot->deadlock_line_count, lines);
    size_t open =
        MIN(snapshot->oldest_count, less(lines - deadlocked, MIN(rows->count, MIN_ROWS) + 1));

    lines -= deadlocked;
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
    for (size_t i = 0; i < deadlocked; i++)
        show(context, snapshot->deadlock_lines[i], *snapshot->deadlock_lines[i] != ' ');
}
