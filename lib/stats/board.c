#include "lib/stats/board.h"

#include "lib/spans/inspect.h"

#include <stdlib.h>
#include <sys/param.h>

/* Of a name or of a process, for one interval. */
struct tally {
    struct table_node node;
    union {
        const struct row *row;
        uint64_t pid;
    };
    uint64_t total, self, lost;
    uint64_t cut; /* spans, by lost events */
    struct sched_times sched;
    bool sched_is_partial;
    uint32_t depth; /* of the spans in a process's `sched` */
    struct histogram durations;
    bool has_namesake;
    struct text name, group;
    char strings[]; /* copies, since a sheet outlasts rows and processes */
};

static struct tally *add_tally(struct table *table, struct tally first)
{
    struct tally *tally = malloc(sizeof *tally + first.name.size + first.group.size);

    if (!tally)
        return NULL;
    char *cursor = tally->strings;
    *tally = first;
    tally->name = text_copy(&cursor, first.name);
    tally->group = text_copy(&cursor, first.group);
    if (table_add(table, tally, &tally->pid, sizeof tally->pid))
        return tally;
    free(tally);
    return NULL;
}

static struct tally *tally_of_name(struct board *board, const struct row *row)
{
    if (board->recent_name && board->recent_name->row == row)
        return board->recent_name;
    struct tally first = {.row = row, .name = row->name, .group = row->group};
    struct tally *tally = table_find(&board->names, &first.pid, sizeof first.pid);
    return board->recent_name = tally ? tally : add_tally(&board->names, first);
}

static struct tally *tally_of_process(struct board *board, uint64_t pid)
{
    if (board->recent_process && board->recent_process->pid == pid)
        return board->recent_process;
    struct tally *tally = table_find(&board->processes, &pid, sizeof pid);
    if (!tally)
        tally =
            add_tally(&board->processes,
                      (struct tally){.pid = pid,
                                     .name = builder_process_name(board->builder, (uint32_t)pid)});
    return board->recent_process = tally;
}

static void add_span(struct tally *tally, const struct span *span)
{
    if (histogram_add(&tally->durations, span->duration))
        tally->self += span->self;
}

static void add_times(struct tally *tally, const struct sched_times *times,
                      const struct sched_times *recursive)
{
    tally->sched_is_partial |= !times || times->unknown;
    if (!times)
        return;
    tally->sched.cpu += times->cpu - MIN(times->cpu, recursive->cpu);
    tally->sched.runnable += times->runnable - MIN(times->runnable, recursive->runnable);
    tally->sched.blocked += times->blocked - MIN(times->blocked, recursive->blocked);
}

/* Not only those at the top, since a span around a whole program ends in no interval. */
static void add_outermost_times(struct tally *process, const struct span *span)
{
    if (!process->depth || span->depth < process->depth) {
        process->depth = span->depth;
        process->sched = (struct sched_times){0};
        process->sched_is_partial = false;
    }
    if (span->depth == process->depth)
        add_times(process, span->sched, &(struct sched_times){0});
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct board *board = state;

    if (!counts)
        return;
    struct tally *name = tally_of_name(board, span->row);
    struct tally *process = tally_of_process(board, span->pid);
    if (!name || !process)
        return;
    name->has_namesake = span->row->has_namesake;
    if (span->incomplete) {
        name->lost++;
        name->cut += span->incomplete == ACROSS_GAP;
        process->cut += span->incomplete == ACROSS_GAP;
        return;
    }
    add_span(name, span);
    add_span(process, span);
    name->total += span->duration - span->recursive;
    process->total += span->self;
    if (span->depth) {
        add_times(name, span->sched, &span->recursive_sched);
        add_outermost_times(process, span);
    }
}

static void on_band(void *state, const struct band *band)
{
    struct tally *process = band->kind == BAND_GAP ? tally_of_process(state, band->pid) : NULL;

    if (process)
        process->lost += band->lost;
}

static void on_evict(void *state)
{
    struct board *board = state;

    TABLE_EACH (&board->names, struct tally, tally) {
        if (!tally->row->evicted_to)
            continue;
        struct tally *pooled = tally_of_name(board, tally->row->evicted_to);
        if (pooled && histogram_merge(&pooled->durations, &tally->durations)) {
            pooled->has_namesake = pooled->row->has_namesake;
            pooled->total += tally->total;
            pooled->self += tally->self;
            pooled->lost += tally->lost;
            pooled->cut += tally->cut;
            pooled->sched_is_partial |= tally->sched_is_partial;
            sched_times_add(&pooled->sched, &tally->sched);
        }
        histogram_free(&tally->durations);
        table_remove(&board->names, tally);
        free(tally);
    }
    board->recent_name = NULL;
}

struct sink board_sink(struct board *board)
{
    static const struct sink_ops ops = {.measure = on_measure, .band = on_band, .evict = on_evict};

    return (struct sink){&ops, board};
}

static struct line line_of(struct tally *tally, bool is_name)
{
    struct histogram *durations = &tally->durations;
    struct line line = {
        .figures = {[COLUMN_RATE] = durations->count,
                    [COLUMN_TOTAL] = tally->total,
                    [COLUMN_SELF] = tally->self,
                    [COLUMN_P50] = histogram_percentile_despite(durations, 50, tally->cut),
                    [COLUMN_P99] = histogram_percentile_despite(durations, 99, tally->cut),
                    [COLUMN_MAX] = durations->max,
                    [COLUMN_LOST] = tally->lost},
        .sched = tally->sched,
        .sched_is_partial = tally->sched_is_partial,
        .name = tally->name,
        .group = tally->group,
        .has_namesake = tally->has_namesake,
        .pid = is_name ? 0 : (uint32_t)tally->pid};

    histogram_free(durations);
    return line;
}

static struct lines lines_of(struct table *tallies, bool are_names)
{
    struct lines lines = {calloc(table_count(tallies) + 1, sizeof(struct line)), 0};

    TABLE_EACH (tallies, struct tally, tally) {
        struct line line = line_of(tally, are_names);

        if (lines.lines)
            lines.lines[lines.count++] = line;
    }
    return lines;
}

static void rank_open(void *context, const struct open_span *span)
{
    struct sheet *sheet = context;
    size_t at = sheet->oldest_count;

    /* One that has only just begun may have ended too, with its end still on the way. */
    if (span->age == 0)
        return;
    sheet->open++;
    if (at == MAX_OLDEST && span->age <= sheet->oldest[--at].age)
        return;
    sheet->oldest_count = at + 1;
    while (at && sheet->oldest[at - 1].age < span->age) {
        sheet->oldest[at] = sheet->oldest[at - 1];
        at--;
    }
    struct oldest *oldest = &sheet->oldest[at];
    *oldest = (struct oldest){
        .name_size = span->name.size, .age = span->age, .pid = span->pid, .tid = span->tid};
    text_copy(&(char *){oldest->name}, span->name);
}

bool board_turn(struct board *board, uint64_t now, uint64_t settled, uint64_t lost,
                struct sheet *sheet)
{
    const struct totals *totals = builder_totals(board->builder);

    sheet_free(sheet);
    *sheet = (struct sheet){.begin = board->since,
                            .end = MAX(now, totals->start + board->since + 1) - totals->start,
                            .events = totals->events - board->events_before,
                            .lost = lost - board->lost_before,
                            .lost_in_all = lost,
                            .has_sched = totals->has_sched,
                            .names = lines_of(&board->names, true),
                            .processes = lines_of(&board->processes, false),
                            .tallies = {board->names, board->processes}};
    builder_each_open(board->builder, settled, rank_open, sheet);
    *board = (struct board){.builder = board->builder,
                            .since = sheet->end,
                            .events_before = totals->events,
                            .lost_before = lost};
    return sheet->names.lines && sheet->processes.lines;
}

static void free_tallies(struct table *tallies)
{
    TABLE_EACH (tallies, struct tally, tally)
        histogram_free(&tally->durations);
    table_free(tallies);
}

void board_free(struct board *board)
{
    free_tallies(&board->names);
    free_tallies(&board->processes);
}

void sheet_free(struct sheet *sheet)
{
    free(sheet->names.lines);
    free(sheet->processes.lines);
    table_free(&sheet->tallies[0]);
    table_free(&sheet->tallies[1]);
    *sheet = (struct sheet){0};
}
