/*
 * Pairs begins with ends. They arrive one stack at a time, a thread's or an async id's, by time
 * and then in file order. An end closes the innermost begin of its name, or else the innermost.
 *
 * A writer that sorts ends before begins at one timestamp turns a span of no length around. So an
 * end that matches nothing is held with the other records of its time, to look for its begin there.
 */
#include "lib/formats/chrome/import.h"

#define MAX_OPEN 65536
#define MAX_OPEN_BYTES (16 * MIB)
#define MAX_SEARCH 256
#define MAX_TIED 256

struct pairing {
    struct import *import;
    uint64_t stack;
    bool is_async;
    uint64_t dropped;  /* open begins past the limits */
    uint64_t unopened; /* ends with no begin so far */
    size_t count, bytes;
    struct json_record *open[MAX_OPEN];
    size_t tied_count;
    struct json_record *tied[MAX_TIED]; /* NULL once played */
};

/* An async span goes to the builder whole, at its end, when a live one would come out. */
void pairs_store(struct import *import, const struct json_record *record)
{
    struct json_thread *thread = import->by_index[record->thread];
    bool is_async = record->kind == JSON_ASYNC;
    struct sort_key key = {{time_key(is_async ? record->end : record->time), record->thread,
                            is_async ? record->end_order : record->order}};

    thread->last = record->end > thread->last ? record->end : thread->last;
    import_store(import, import->ordered.sorter, key, record);
}

/* Stores the span that begins at `place`, with the arguments of its end, if it has one. */
static void close_span(struct pairing *pairing, size_t place, const struct json_record *end,
                       enum incomplete flag)
{
    struct import *import = pairing->import;
    struct json_record *begin = pairing->open[place];
    struct json_record *span = memcpy(import->scratch, begin, record_size(begin));

    span->end = end ? end->time : import->last;
    span->end_order = end ? end->order : UINT64_MAX;
    span->incomplete = flag;
    if (end && pairing->is_async && end->thread != begin->thread &&
        import->by_index[end->thread]->process == import->by_index[begin->thread]->process)
        span->end_thread = end->thread + 1;
    if (end && !flag && record_size(span) + end->argument_size > RECORD_MAX) {
        struct argument argument;

        for (struct text rest = record_arguments(end); arguments_take(&rest, &argument);)
            import->dropped_arguments++;
    } else if (end && !flag) {
        memcpy((char *)span + record_size(span), record_arguments(end).data, end->argument_size);
        span->argument_size += end->argument_size;
    }
    pairs_store(import, span);
    if (span->kind == JSON_ASYNC && import->own.has_async_parents && span->time < span->end &&
        !text_equal(record_group(span), OWN_GROUP)) {
        span->kind = JSON_ASYNC_BEGIN;
        /* After all else at that time, such as the end of the last span with this id. */
        import_store(import, import->ordered.sorter,
                     (struct sort_key){{time_key(span->time), UINT64_MAX, span->order}}, span);
    }
    pairing->bytes -= record_size(begin);
    free(begin);
    memmove(pairing->open + place, pairing->open + place + 1,
            (--pairing->count - place) * sizeof(void *));
}

static void close_all(struct pairing *pairing)
{
    while (pairing->count)
        close_span(pairing, pairing->count - 1, NULL, NO_END);
    pairing->dropped = 0;
}

static void open_span(struct pairing *pairing, const struct json_record *begin)
{
    size_t size = record_size(begin);

    if (pairing->dropped || pairing->count == MAX_OPEN || pairing->bytes + size > MAX_OPEN_BYTES) {
        pairing->dropped++;
        pairing->import->oddities[ODD_DEPTH]++;
        return;
    }
    struct json_record *copy = import_alloc(pairing->import, size);
    if (!copy)
        return;
    pairing->open[pairing->count++] = memcpy(copy, begin, size);
    pairing->bytes += size;
}

/* With nothing open it began before the trace, and encloses the earlier ones of its kind. */
static void close_unopened(struct pairing *pairing, const struct json_record *end)
{
    struct import *import = pairing->import;
    struct json_record *span = memcpy(import->scratch, end, record_size(end));

    span->kind = pairing->is_async ? JSON_ASYNC : JSON_SPAN;
    span->incomplete = NO_BEGIN;
    span->end_order = end->order;
    if ((pairing->is_async || !pairing->count) && import->first < span->time) {
        span->time = import->first;
        span->order = FIRST_ORDER - ++pairing->unopened;
    }
    import->stored++;
    pairs_store(import, span);
}

/* Threads and processes often use the same async id, so the nearest kin is the best match. */
static int kinship(const struct import *import, const struct json_record *begin,
                   const struct json_record *end)
{
    if (end->name_size && !text_equal(record_name(begin), record_name(end)))
        return 0;
    return 1 +
           (import->by_index[begin->thread]->process == import->by_index[end->thread]->process) +
           (begin->thread == end->thread);
}

/* Returns the depth of the end's begin, or 0. */
static size_t find_begin(const struct pairing *pairing, const struct json_record *end)
{
    size_t found = 0;
    int best = 0;

    for (size_t depth = pairing->count; depth && pairing->count - depth < MAX_SEARCH && best < 3;
         depth--) {
        int score = kinship(pairing->import, pairing->open[depth - 1], end);

        found = score > best ? depth : found;
        best = score > best ? score : best;
    }
    return found;
}

/* When names disagree, a thread's surplus of begins or of ends tells which of them is missing. */
static void add_end(struct pairing *pairing, const struct json_record *end)
{
    int64_t none = 0;
    int64_t *surplus = pairing->is_async ? &none : &pairing->import->by_index[end->thread]->surplus;
    size_t depth = find_begin(pairing, end);

    if (pairing->dropped) {
        pairing->dropped--;
        pairing->import->oddities[ODD_DEPTH]++;
        return;
    }
    if (!depth && !pairing->is_async && *surplus >= 0)
        depth = pairing->count;
    if (!depth) {
        ++*surplus;
        close_unopened(pairing, end);
        return;
    }
    for (; pairing->count > depth && *surplus > 0; --*surplus)
        close_span(pairing, pairing->count - 1, end, NO_END);
    close_span(pairing, depth - 1, end, COMPLETE);
}

static void play(struct pairing *pairing, const struct json_record *record)
{
    (record->kind == JSON_END ? add_end : open_span)(pairing, record);
}

static bool is_unmatched_end(const struct pairing *pairing, const struct json_record *record)
{
    return record->kind == JSON_END && !pairing->dropped && !find_begin(pairing, record);
}

static void hold(struct pairing *pairing, const struct json_record *record)
{
    struct json_record *copy = import_alloc(pairing->import, record_size(record));

    if (copy)
        pairing->tied[pairing->tied_count++] = memcpy(copy, record, record_size(record));
}

/* Whether an end and a later begin with the same time may be one span of no length. */
static bool may_be_turned(const struct pairing *pairing, const struct json_record *end,
                          const struct json_record *begin, const struct json_record *next)
{
    if (begin->kind == JSON_END || !kinship(pairing->import, begin, end))
        return false;
    if (pairing->count && !pairing->is_async)
        return true;
    return (pairing->is_async || pairing->import->by_index[end->thread]->surplus >= 0) &&
           !(next && next->kind == JSON_END && kinship(pairing->import, begin, next));
}

/* `next` is the first record of the stack that is later, or NULL. */
static void play_tied(struct pairing *pairing, const struct json_record *next)
{
    struct json_record **end = pairing->tied + pairing->tied_count;

    for (struct json_record **record = pairing->tied; record < end; record++) {
        bool lacks_begin = *record && is_unmatched_end(pairing, *record);

        for (struct json_record **begin = record + 1; lacks_begin && begin < end; begin++) {
            if (!*begin || !may_be_turned(pairing, *record, *begin, next))
                continue;
            play(pairing, *begin);
            free(*begin);
            *begin = NULL;
            lacks_begin = false;
        }
        if (*record)
            play(pairing, *record);
        free(*record);
    }
    pairing->tied_count = 0;
}

void pairs_match(struct import *import)
{
    struct pairing *pairing = import_alloc(import, sizeof *pairing);
    const struct json_record *record;
    struct sort_key key;

    if (!pairing)
        return;
    pairing->import = import;
    while ((record = import_next(import, import->unpaired, &key))) {
        if (pairing->tied_count &&
            (key.word[0] != pairing->stack || record->time != pairing->tied[0]->time ||
             pairing->tied_count == MAX_TIED))
            play_tied(pairing, key.word[0] == pairing->stack ? record : NULL);
        if (key.word[0] != pairing->stack || key.word[0] == UNFINISHED_STACK)
            close_all(pairing);
        pairing->stack = key.word[0];
        pairing->is_async = key.word[0] > UNFINISHED_STACK;
        if (pairing->tied_count || is_unmatched_end(pairing, record))
            hold(pairing, record);
        else
            play(pairing, record);
    }
    play_tied(pairing, NULL);
    close_all(pairing);
    free(pairing);
}
