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

struct pen {
    void (*show)(void *context, const char *line, bool is_heading);
    void *context;
    char line[2 * PRINTABLE_SIZE(NAME_MAX_BYTES) + 256];
    size_t used;
};

__attribute__((format(printf, 2, 3))) static void put(struct pen *pen, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(pen->line + pen->used, sizeof pen->line - pen->used, format, arguments);
    va_end(arguments);
    pen->used = strlen(pen->line);
}

static void put_name(struct pen *pen, struct text name)
{
    text_printable(name.size ? name : TEXT("(empty)"), pen->line + pen->used,
                   sizeof pen->line - pen->used);
    pen->used = strlen(pen->line);
}

static void end_line(struct pen *pen, bool is_heading)
{
    pen->show(pen->context, pen->line, is_heading);
    pen->line[pen->used = 0] = 0;
}

static struct figure format_rate(uint64_t count, const struct sheet *sheet)
{
    double rate = (double)count * SECOND / (double)(sheet->end - sheet->begin);
    struct figure figure = format_count((uint64_t)(rate + 0.5));

    if (count && rate < 9.95)
        snprintf(figure.text, sizeof figure.text, rate < 0.1 ? "%.3f" : "%.1f", rate);
    return figure;
}

static int order_of(struct text a, struct text b)
{
    int order = a.size && b.size ? memcmp(a.data, b.data, MIN(a.size, b.size)) : 0;

    return order ? order : (int)a.size - (int)b.size;
}

static int compare_lines(const void *left, const void *right, void *context)
{
    const struct view *view = context;
    const struct line *a = view->reversed ? right : left;
    const struct line *b = view->reversed ? left : right;

    if (view->sort != COLUMN_NAME && a->figures[view->sort] != b->figures[view->sort])
        return a->figures[view->sort] < b->figures[view->sort] ? 1 : -1;
    int order = order_of(a->name, b->name);
    order = order ? order : order_of(a->group, b->group);
    order = order ? order : a->has_namesake - b->has_namesake;
    return order ? order : (a->pid > b->pid) - (a->pid < b->pid);
}

static int width_of(enum column column)
{
    return column == COLUMN_RATE ? 10 : column == COLUMN_LOST ? 6 : 8;
}

/* A lost event has no name, so a name's row counts the spans that were cut, by a loss or not. */
static const char *title_of(enum column column, const struct view *view)
{
    if (view->by_process)
        return column == COLUMN_NAME ? "process" : column_names[column];
    return column == COLUMN_LOST ? "cut" : column_names[column];
}

static void draw_head(struct pen *pen, const struct view *view, const struct sheet *sheet)
{
    put(pen, "At %.1f s: %s events/s, %s lost (%s in all), %s open", (double)sheet->end / SECOND,
        format_rate(sheet->events, sheet).text, format_count(sheet->lost).text,
        format_count(sheet->lost_in_all).text, format_count(sheet->open).text);
    end_line(pen, false);
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        bool is_name = column == COLUMN_NAME;
        char title[16];

        if (is_name && sheet->has_sched)
            put(pen, "cpu%% runq%% blk%% ");
        snprintf(title, sizeof title, "%s%s",
                 column == view->sort ? view->reversed ? "^" : "*" : "", title_of(column, view));
        put(pen, is_name ? " %*s" : "%*s ", is_name ? 0 : width_of(column), title);
    }
    end_line(pen, true);
}

/* As shares, since three more times would leave no room for the name. */
static void put_split(struct pen *pen, const struct line *line)
{
    const struct sched_times *times = &line->sched;
    double percent = (double)(times->cpu + times->runnable + times->blocked) / 100;

    if (percent > 0)
        put(pen, "%4.0f %5.0f %4.0f%c", (double)times->cpu / percent,
            (double)times->runnable / percent, (double)times->blocked / percent,
            line->sched_is_partial ? '?' : ' ');
    else
        put(pen, "%4s %5s %4s ", "-", "-", "-");
}

static void draw_row(struct pen *pen, const struct line *line, const struct sheet *sheet)
{
    for (enum column column = 0; column < COLUMN_NAME; column++) {
        uint64_t value = line->figures[column];
        struct figure figure = column == COLUMN_RATE        ? format_rate(value, sheet)
                               : column == COLUMN_LOST      ? format_count(value)
                               : line->figures[COLUMN_RATE] ? format_known_time(value)
                                                            : (struct figure){"-"};

        put(pen, "%*s ", width_of(column), figure.text);
    }
    if (sheet->has_sched)
        put_split(pen, line);
    put(pen, " ");
    if (line->pid)
        put(pen, "%" PRIu32 " ", line->pid);
    put_name(pen, line->name);
    if (line->group.size && !text_equal(line->group, TEXT("Default"))) {
        put(pen, " [");
        put_name(pen, line->group);
        put(pen, "]");
    }
    if (line->has_namesake)
        put(pen, " (async)");
    end_line(pen, false);
}

static void draw_open(struct pen *pen, const struct sheet *sheet, size_t count)
{
    put(pen, "%10s %8s %8s  %s", "open for", "pid", "tid", "longest spans still open");
    end_line(pen, true);
    for (const struct oldest *oldest = sheet->oldest; oldest < sheet->oldest + count; oldest++) {
        put(pen, "%10s %8" PRIu32 " %8" PRIu32 "  ", format_time(oldest->age).text, oldest->pid,
            oldest->tid);
        put_name(pen, (struct text){oldest->name, oldest->name_size});
        end_line(pen, false);
    }
}

static size_t less(size_t count, size_t taken)
{
    return count > taken ? count - taken : 0;
}

void view_draw(struct view *view, struct sheet *sheet,
               void (*show)(void *context, const char *line, bool is_heading), void *context)
{
    struct pen pen = {.show = show, .context = context};
    struct lines *lines = view->by_process ? &sheet->processes : &sheet->names;
    size_t room = view->height ? less(view->height, HEAD_LINES) : SIZE_MAX;
    size_t open = MIN(sheet->oldest_count, less(room, MIN(lines->count, MIN_ROWS) + 1));

    room -= open ? open + 1 : 0;
    bool is_cut = lines->count > room && room > 1;
    size_t shown = MIN(lines->count, room - is_cut);
    view->first = MIN(view->first, lines->count - shown);
    if (lines->count)
        qsort_r(lines->lines, lines->count, sizeof *lines->lines, compare_lines, view);
    draw_head(&pen, view, sheet);
    for (size_t i = 0; i < shown; i++)
        draw_row(&pen, &lines->lines[view->first + i], sheet);
    if (is_cut) {
        put(&pen, "%10s rows %zu to %zu of %zu", "...", view->first + 1, view->first + shown,
            lines->count);
        end_line(&pen, false);
    }
    if (open)
        draw_open(&pen, sheet, open);
}
