/*
 * ArkCompiler's timer report: time for each event (a name) and file (a timer's key).
 *
 * An event's parent is the innermost related span around its first interval. That span ends later,
 * so events wait in a list, newest first, for one to claim them.
 */
#include "lib/base/array.h"
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/common/writer.h"

#include <inttypes.h>
#include <utlist.h>

#define MAX_EVENTS 10000
#define MAX_FILE_BYTES (16 * MIB)

enum {
    REVERSED = ACROSS_GAP + 1, /* a stop, then a start */
    OUTCOMES,
};

struct timer_file {
    struct table_node node;
    uint64_t time;
    uint64_t counts[OUTCOMES]; /* by enum incomplete */
    bool stopped_last;         /* its latest interval had no start */
};

struct timer_interval {
    uint64_t begin, end;
    uint32_t pid, tid;
    const struct timer_file *file; /* NULL for an empty key */
    bool is_timer;
};

struct timer {
    struct table_node node;
    struct table files;
    uint64_t sum, unlisted;
    struct timer_interval first;
    struct timer *parent;
    struct timer *prev, *next; /* among the orphans, while it has no parent */
    uint32_t level;
    bool is_parent; /* as of the last pooling */
};

struct timers {
    struct writer writer;
    struct table events;
    struct timer *orphans;
    size_t file_bytes;
};

static struct timer *get_timer(struct timers *timers, struct text name)
{
    struct timer *timer = table_find(&timers->events, name.data, name.size);

    if (timer)
        return timer;
    timer = writer_get_named(&timers->writer, &timers->events, sizeof *timer, name);
    if (timer) {
        timer->first.begin = UINT64_MAX;
        DL_PREPEND(timers->orphans, timer);
    }
    return timer;
}

static struct timer_file *get_file(struct timers *timers, struct timer *timer, struct text key)
{
    struct timer_file *file = table_find(&timer->files, key.data, key.size);

    if (file)
        return file;
    if (timers->file_bytes < MAX_FILE_BYTES)
        file = writer_get_named(&timers->writer, &timer->files, sizeof *file, key);
    if (!file) {
        timer->unlisted++;
        return NULL;
    }
    timers->file_bytes += sizeof *file + key.size;
    return file;
}

static void pool(struct timers *timers, struct timer *other, struct timer *timer)
{
    other->sum += timer->sum;
    other->unlisted += timer->unlisted;
    TABLE_EACH (&timer->files, const struct timer_file, file) {
        timers->file_bytes -= sizeof *file + table_key(file).size;

        struct timer_file *pooled = get_file(timers, other, table_key(file));
        if (!pooled)
            continue;
        pooled->time += file->time;
        for (int outcome = 0; outcome < OUTCOMES; outcome++)
            pooled->counts[outcome] += file->counts[outcome];
    }
    if (!timer->parent)
        DL_DELETE(timers->orphans, timer);
    table_free(&timer->files);
    table_delete(&timers->events, timer);
}

/* Pools the cheaper half of the childless events, so that one-off names crowd out no costly one. */
static void pool_cheap_events(struct timers *timers)
{
    struct timer *other = get_timer(timers, TEXT("(other names)"));
    uint64_t *sums =
        other ? writer_alloc(&timers->writer, table_count(&timers->events) * sizeof *sums) : NULL;
    size_t count = 0;

    if (!sums)
        return;
    if (!other->parent) { /* At the front, it would end every search for orphans. */
        DL_DELETE(timers->orphans, other);
        DL_APPEND(timers->orphans, other);
    }
    TABLE_EACH (&timers->events, struct timer, timer)
        timer->is_parent = timer == other;
    TABLE_EACH (&timers->events, struct timer, timer) {
        if (timer->parent)
            timer->parent->is_parent = true;
    }
    TABLE_EACH (&timers->events, struct timer, timer) {
        if (!timer->is_parent)
            sums[count++] = timer->sum;
    }
    uint64_t median = array_select(sums, count, count / 2);
    free(sums);
    TABLE_EACH (&timers->events, struct timer, timer) {
        if (!timer->is_parent && timer->sum <= median)
            pool(timers, other, timer);
    }
}

static void count_interval(struct timer_file *file, const struct span *span)
{
    if (span->incomplete == NO_END && file->stopped_last && table_key(file).size) {
        file->counts[NO_BEGIN]--;
        file->counts[REVERSED]++;
    } else {
        file->counts[span->incomplete]++;
    }
    file->stopped_last = span->incomplete == NO_BEGIN;
    file->time += span->incomplete ? 0 : span->duration;
}

/* Work on other threads lies inside an interval by chance, unless it is part of the same job. */
static bool encloses(const struct timer_interval *outer, const struct timer_interval *inner)
{
    if (outer->pid != inner->pid || inner->begin <= outer->begin || inner->end > outer->end)
        return false;
    if (outer->tid == inner->tid)
        return true;
    if (outer->file)
        return inner->file && text_equal(table_key(outer->file), table_key(inner->file));
    return outer->is_timer || (inner->is_timer && outer->tid == outer->pid);
}

static void note_nesting(struct timers *timers, struct timer *timer,
                         const struct timer_interval *now)
{
    for (struct timer *orphan = timers->orphans, *next; orphan; orphan = next) {
        next = orphan->next;
        if (orphan == timer)
            continue;
        if (orphan->first.end < now->begin)
            break;
        if (encloses(now, &orphan->first)) {
            orphan->parent = timer;
            DL_DELETE(timers->orphans, orphan);
        }
    }
    if (now->begin >= timer->first.begin)
        return;
    if (!timer->parent)
        DL_DELETE(timers->orphans, timer);
    DL_PREPEND(timers->orphans, timer);
    timer->parent = NULL;
    timer->first = *now;
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct timers *timers = state;

    if (table_count(&timers->events) >= MAX_EVENTS)
        pool_cheap_events(timers);
    struct timer *timer = counts ? get_timer(timers, plain_name(span->name)) : NULL;
    bool is_timer = span->key && span->key->value.type == VALUE_STRING;
    struct text key = is_timer ? span->key->value.string : TEXT("");
    struct timer_interval now = {span->begin, span->end, span->pid, span->tid, NULL, is_timer};

    if (!timer)
        return;
    struct timer_file *file = key.size || span->incomplete ? get_file(timers, timer, key) : NULL;
    if (file)
        count_interval(file, span);
    timer->sum += span->incomplete ? 0 : span->duration;
    now.file = key.size ? file : NULL;
    if (!span->depth && span->incomplete == NO_BEGIN)
        now.begin = now.end; /* All that is known of it. */
    note_nesting(timers, timer, &now);
}

static int by_first_start(const void *left, const void *right)
{
    const struct timer *a = *(void *const *)left, *b = *(void *const *)right;

    if (a->first.begin != b->first.begin)
        return a->first.begin < b->first.begin ? -1 : 1;
    return text_compare(table_key(a), table_key(b));
}

static int by_falling_time(const void *left, const void *right)
{
    const struct timer_file *a = *(void *const *)left, *b = *(void *const *)right;

    return a->time == b->time  ? text_compare(table_key(a), table_key(b))
           : a->time > b->time ? -1
                               : 1;
}

/* Ends with NULL. The caller frees it. */
static void **sorted(struct timers *timers, const struct table *table,
                     int (*compare)(const void *, const void *))
{
    void **nodes = writer_alloc(&timers->writer, (table_count(table) + 1) * sizeof *nodes);
    size_t count = 0;

    if (!nodes)
        return NULL;
    TABLE_EACH (table, void, node)
        nodes[count++] = node;
    qsort(nodes, count, sizeof *nodes, compare);
    return nodes;
}

/* A name must not pass for a level. */
static const char *hide_level(UNUSED struct text text, size_t at, uint32_t character)
{
    return at ? NULL : character == ' ' ? "\\x20" : character == '#' ? "\\x23" : NULL;
}

static void write_label(struct output *output, const struct timer *timer, const char *rest)
{
    plain_repeat(output, ' ', timer->level);
    plain_repeat(output, '#', timer->level);
    plain_text(output, "", table_key(timer), hide_level);
    output_string(output, rest);
}

static void write_times(struct output *output, const struct timer *timer, void *const *files)
{
    bool headed = false;

    for (const struct timer_file *file; (file = *files); files++) {
        if (!file->counts[COMPLETE])
            continue;
        if (!headed)
            write_label(output, timer, ", time consumption of each file:\n");
        headed = true;
        plain_text(output, "", table_key(file), hide_level);
        plain_milliseconds(output, ": ", file->time);
        output_end_record(output, "\n");
    }
}

static void write_incomplete(struct output *output, const struct timer *timer, void *const *files)
{
    static const char *const reasons[OUTCOMES] = {
        [NO_BEGIN] = "Lack of start time",
        [NO_END] = "Lack of end time",
        [ACROSS_GAP] = "Events were lost in between",
        [REVERSED] = "The end time is earlier than the start time",
    };
    bool headed = false;

    for (const struct timer_file *file; (file = *files); files++) {
        for (int outcome = NO_BEGIN; outcome < OUTCOMES; outcome++) {
            if (!file->counts[outcome])
                continue;
            if (!headed)
                write_label(output, timer, ", Incomplete records:\n");
            headed = true;
            plain_text(output, "  ", table_key(file).size ? table_key(file) : TEXT("(no key)"),
                       hide_level);
            output_printf(output, ": %s", reasons[outcome]);
            if (file->counts[outcome] > 1)
                output_printf(output, " (%" PRIu64 " times)", file->counts[outcome]);
            output_end_record(output, "\n");
        }
    }
}

static void write_files(struct timers *timers, const struct timer *timer)
{
    struct output *output = timers->writer.output;
    void **files = sorted(timers, &timer->files, by_falling_time);

    if (!files)
        return;
    write_times(output, timer, files);
    write_incomplete(output, timer, files);
    free(files);
    if (timer->unlisted) {
        write_label(output, timer, ", records past the cap on files: ");
        output_printf(output, "%" PRIu64 "\n", timer->unlisted);
    }
}

static void on_finish(void *state, const struct report *report)
{
    struct timers *timers = state;
    struct output *output = timers->writer.output;
    void **events = sorted(timers, &timers->events, by_first_start);
    struct timer *timer;

    if (!events)
        return;
    output_string(output,
                  "------------- Compilation time consumption of each file: ----------------\n");
    for (size_t i = 0; (timer = events[i]); i++) {
        if (timer->parent) /* It started first, and so has its level. */
            timer->level = timer->parent->level + (timer->parent->level < MAX_DRAWN_DEPTH);
        write_files(timers, timer);
    }
    output_string(output,
                  "------------- Compilation time consumption summed up: -------------------\n");
    for (size_t i = 0; (timer = events[i]); i++) {
        write_label(output, timer, ": ");
        plain_milliseconds(output, "", timer->sum);
        output_end_record(output, "\n");
    }
    free(events);
    output_string(output,
                  "-------------------------------------------------------------------------\n"
                  "Files handled in parallel can sum to more than the wall time.\n");
    plain_losses(output, report, "");
}

static void release(void *state)
{
    struct timers *timers = state;

    TABLE_EACH (&timers->events, struct timer, timer)
        table_free(&timer->files);
    table_free(&timers->events);
}

const struct format timers_format = {
    .name = "timers",
    .description = "time for each timer and key, as ArkCompiler reports it",
    .state_size = sizeof(struct timers),
    .ops = {.measure = on_measure, .finish = on_finish},
    .release = release,
};
