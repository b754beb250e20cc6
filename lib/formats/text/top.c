/* Names come last in a line, so that no column depends on how wide a terminal draws them. */
#include "lib/formats/text/top.h"

#include "lib/base/units.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define HEAD_LINES 2 /* the totals, and the columns' names */
#define MIN_ROWS 3   /* before the open spans get any room */

const char *const column_names[COLUMN_COUNT] = {"rate", "total", "self", "p50",
                                                "p99",  "max",   "lost", "name"};

struct line_buffer {
    void (*show)(void *context, const char *line, bool is_heading);
    void *context;
    char line[2 * PRINTABLE_SIZE(NAME_MAX_BYTES) + 256];
    size_t used;
};

__attribute__((format(printf, 2, 3))) static void put(struct line_buffer *buffer,
                                                      const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(buffer->line + buffer->used, sizeof buffer->line - buffer->used, format, arguments);
    va_end(arguments);
    buffer->used = strlen(buffer->line);
}

static void put_name(struct line_buffer *buffer, struct text name)
{
    text_printable(name.size ? name : TEXT("(empty)"), buffer->line + buffer->used,
                   sizeof buffer->line - buffer->used);
    buffer->used = strlen(buffer->line);
}

static void end_line(struct line_buffer *buffer, bool is_heading)
{
    buffer->show(buffer->context, buffer->line, is_heading);
    buffer->line[buffer->used = 0] = 0;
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

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct top_view *view = context;
    const struct top_row *a = view->reversed ? right : left;
    const struct top_row *b = view->reversed ? left : right;

    if (view->sort != COLUMN_NAME && a->figures[view->sort] != b->figures[view->sort])
        return a->figures[view->sort] < b->figures[view->sort] ? 1 : -1;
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
    put(buffer, "At %.1f s: %s events/s, %s lost (%s in all), %s open",
        (double)snapshot->end.elapsed / SECOND,
        format_rate(snapshot->end.events - snapshot->begin.events, snapshot).text,
        format_count(snapshot->end.lost - snapshot->begin.lost).text,
        format_count(snapshot->end.lost).text, format_count(snapshot->open).text);
    end_line(buffer, false);
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        bool is_name = column == COLUMN_NAME;
        char title[16];

        if (is_name && snapshot->has_sched)
            put(buffer, "cpu%% runq%% blk%% ");
        snprintf(title, sizeof title, "%s%s",
                 column == view->sort ? view->reversed ? "^" : "*" : "", title_of(column, view));
        put(buffer, is_name ? " %*s" : "%*s ", is_name ? 0 : width_of(column), title);
    }
    end_line(buffer, true);
}

/* As shares, since three more times would leave no room for the name. */
static void put_split(struct line_buffer *buffer, const struct top_row *row)
{

    double percent = (double)(row->cpu + row->runnable + row->blocked) / 100;

    if (percent > 0)
        put(buffer, "%4.0f %5.0f %4.0f%c", (double)row->cpu / percent,
            (double)row->runnable / percent, (double)row->blocked / percent,
            row->sched_is_partial ? '?' : ' ');
    else
        put(buffer, "%4s %5s %4s ", "-", "-", "-");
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

        put(buffer, "%*s ", width_of(column), figure.text);
    }
    if (snapshot->has_sched)
        put_split(buffer, row);
    put(buffer, " ");
    if (row->pid)
        put(buffer, "%" PRIu32 " ", row->pid);
    put_name(buffer, row->name);
    if (row->group.size && !text_equal(row->group, TEXT("Default"))) {
        put(buffer, " [");
        put_name(buffer, row->group);
        put(buffer, "]");
    }
    if (row->has_namesake)
        put(buffer, " (async)");
    end_line(buffer, false);
}

static void draw_open(struct line_buffer *buffer, const struct top_snapshot *snapshot, size_t count)
{
    put(buffer, "%10s %8s %8s  %s", "open for", "pid", "tid", "longest spans still open");
    end_line(buffer, true);
    for (const struct oldest_span *oldest = snapshot->oldest; oldest < snapshot->oldest + count;
         oldest++) {
        put(buffer, "%10s %8" PRIu32 " %8" PRIu32 "  ", format_time(oldest->age).text, oldest->pid,
            oldest->tid);
        put_name(buffer, (struct text){oldest->name, oldest->name_size});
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
    size_t room = view->height ? less(view->height, HEAD_LINES) : SIZE_MAX;
    size_t open = MIN(snapshot->oldest_count, less(room, MIN(rows->count, MIN_ROWS) + 1));

    room -= open ? open + 1 : 0;
    bool is_cut = rows->count > room && room > 1;
    size_t shown = MIN(rows->count, room - is_cut);
    view->first = MIN(view->first, rows->count - shown);
    if (rows->count)
        qsort_r(rows->rows, rows->count, sizeof *rows->rows, compare_rows, view);
    draw_head(&buffer, view, snapshot);
    for (size_t i = 0; i < shown; i++)
        draw_row(&buffer, &rows->rows[view->first + i], snapshot);
    if (is_cut) {
        put(&buffer, "%10s rows %zu to %zu of %zu", "...", view->first + 1, view->first + shown,
            rows->count);
        end_line(&buffer, false);
    }
    if (open)
        draw_open(&buffer, snapshot, open);
}
