/*
 * Reads the events of a version 1 capture. Its records are encoded as today's are, but it has fewer
 * kinds, and tells their variants apart by flags and a "hint" whose meaning depends on the kind.
 *
 * It has no kinds 14 to 20, no flag 64 and no fields from 19 on. Field 12 is only ever a type, and
 * 18 is the hint. In the numbers of docs/internals/capture.md, this becomes that:
 *
 *   flag 1 on kinds 1 and 2                 a scope
 *   flag 1 on 3, 4 and 6, without flag 32   owner 3, kind 17 and kind 18
 *   flag 1 on 32                            a name that the program chose
 *   flag 4                                  readings 5 to 7, which were in fields 3 to 5
 *   flag 32 on kinds 0, 1 and 2             kinds 20, 14 and 15
 *   flag 32 on 3, without flag 1            owner 2
 *   hints 1 to 3 on an end                  its flag
 *   any hint on an end with flag 32         it keeps its begin's strings
 *   hint 4 on kinds 3 and 6                 owner 1, and kind 19
 *   hint 5 on kind 32                       an imported thread: its kinds 1 and 2 are 14 and 15,
 *                                           and its kinds 4 and 5 come together as 16
 *   hint 5 on kinds 9, 10 and 38; 2 on 35;  1 in field 18
 *     9 on 4 and 37
 *   hint 6 on kind 32                       recorded switches
 *   hints 7 and 8 on kind 39                it sleeps, or does so uninterruptibly
 *   hint 9 on a marker                      flag 64
 *   hints 1 and 7 on kind 45                an unseen switch, and with 7 an unseen wake-up
 *   hint 1 on kind 46                       unknown sums
 *   real PID * 2^32 + TID, in field 1       fields 3 and 4 of a merged thread
 *   a stack in parts of 1,023 bytes, with   one event; an empty part that is not the last is
 *     the number still to come in field 1   kind 51
 *   kind 51                                 the arguments of kind 50
 */
#include "lib/formats/capture/capture.h"

#include <stdlib.h>

#define MAX_IMPORTED 262144 /* twice the builder's cap on threads */
#define FIELD_HINT FIELD_VARIANT
#define KIND_SKIPPED_ARGUMENTS 51

enum {
    FLAG_SCOPED = 1,
    FLAG_MEMORY = 4, /* fields 3 to 5 hold the readings of --memory */
};

enum hint {
    HINT_NONE,
    /* On an end, as in enum incomplete. Also: a thread's exit was inferred; sums are unknown. */
    HINT_NO_BEGIN,
    HINT_NO_END,
    HINT_ACROSS_GAP,
    HINT_FOR_NEXT, /* an argument is for the next marker; an instant is not drawn */
    /*
     * An end keeps its name, a thread is imported, a flow crosses clocks, or flow ids are made up.
     */
    HINT_PAIRED,
    HINT_SCHEDULED,
    HINT_SLEEPS, /* also: a checkpoint's wake-up was missed */
    HINT_UNINTERRUPTIBLE,
    HINT_CARRIED, /* a marker is replayed; a blind interval is before the window */
    HINT_COUNT,
};

static enum hint hint_of(const struct event_fields *fields)
{
    return fields->numbers[FIELD_HINT] < HINT_COUNT ? fields->numbers[FIELD_HINT] : HINT_NONE;
}

static enum incomplete flag_of(enum hint hint)
{
    return hint <= HINT_ACROSS_GAP ? (enum incomplete)hint : COMPLETE;
}

static void upgrade_readings(uint64_t *numbers)
{
    /* A running process has had at least one fault, so zeros stand for a reading that failed. */
    if (!(numbers[FIELD_FLAGS] & FLAG_MEMORY) || !(numbers[3] | numbers[4]))
        return;
    for (unsigned i = 0; i < 3; i++) {
        numbers[FIELD_READINGS] |= 1U << (MEASUREMENT_MAX_RSS + i);
        numbers[FIELD_READINGS + 1 + MEASUREMENT_MAX_RSS + i] = numbers[3 + i];
    }
}

/* These two return the kind, and set the fields that tell its variants apart. */

static uint64_t upgrade_marker(uint64_t *numbers, enum hint hint)
{
    bool is_scoped = numbers[FIELD_FLAGS] & FLAG_SCOPED;
    bool is_usdt = numbers[FIELD_FLAGS] & FLAG_USDT;
    bool is_injected = is_scoped && !is_usdt; /* on kinds that no scope fires */

    /* It had no such fields, and its slots may hold anything there. */
    numbers[FIELD_FRAME] = numbers[FIELD_ANCHOR] = numbers[FIELD_COST] = numbers[FIELD_SITE] = 0;
    numbers[FIELD_PARTNER] = numbers[16] = numbers[FIELD_TIME] = 0;
    switch (numbers[FIELD_KIND]) {
    case EVENT_UNKNOWN:
        return is_usdt ? EVENT_DROPPED : EVENT_UNKNOWN;
    case EVENT_BEGIN:
        numbers[FIELD_NUMBER] = hint == HINT_CARRIED ? numbers[FIELD_NUMBER] : 0;
        numbers[FIELD_VARIANT] = is_scoped;
        numbers[FIELD_TYPE] = false;
        return is_usdt ? EVENT_PAIRED_BEGIN : EVENT_BEGIN;
    case EVENT_END:
        numbers[FIELD_TYPE] = hint != HINT_NONE;
        numbers[FIELD_VARIANT] = is_usdt ? flag_of(hint) : is_scoped;
        return is_usdt ? EVENT_PAIRED_END : EVENT_END;
    case EVENT_ARGUMENT:
        numbers[FIELD_VARIANT] = is_injected             ? OWNER_NEXT_MARKER
                                 : is_usdt && !is_scoped ? OWNER_NEXT_ASYNC
                                 : hint == HINT_FOR_NEXT ? OWNER_NEXT_END_OR_INSTANT
                                                         : OWNER_OPEN_SPAN;
        return EVENT_ARGUMENT;
    case EVENT_ASYNC_BEGIN:
        numbers[FIELD_VARIANT] = hint == HINT_CARRIED;
        return is_injected ? EVENT_MAKE_ASYNC : EVENT_ASYNC_BEGIN;
    case EVENT_INSTANT:
        return is_injected             ? EVENT_THREAD_NAME
               : hint == HINT_FOR_NEXT ? EVENT_SILENT
                                       : EVENT_INSTANT;
    default:
        numbers[FIELD_VARIANT] = hint == HINT_PAIRED;
        return numbers[FIELD_KIND];
    }
}

static uint64_t upgrade_metadata(struct event_fields *fields, enum hint hint)
{
    uint64_t *numbers = fields->numbers;
    uint64_t *variant = &numbers[FIELD_VARIANT];

    switch (numbers[FIELD_KIND]) {
    case EVENT_THREAD:
        numbers[3] = numbers[FIELD_NUMBER] >> 32;
        numbers[4] = (uint32_t)numbers[FIELD_NUMBER];
        numbers[FIELD_NUMBER] = numbers[FIELD_TIME] = false;
        numbers[5] = hint == HINT_SCHEDULED;
        numbers[FIELD_TYPE] = hint == HINT_PAIRED;
        *variant = numbers[FIELD_FLAGS] & FLAG_SCOPED;
        break;
    case EVENT_THREAD_EXIT:
        *variant = hint == HINT_NO_END;
        break;
    case EVENT_PROCESS_EXIT:
        numbers[FIELD_NUMBER] = (uint16_t)numbers[FIELD_NUMBER];
        break;
    case EVENT_BLIND:
        *variant = hint == HINT_CARRIED;
        break;
    case EVENT_HOST:
        *variant = hint == HINT_PAIRED;
        break;
    case EVENT_OFF_CPU:
        *variant = hint == HINT_SLEEPS            ? ACTIVITY_SLEEPING
                   : hint == HINT_UNINTERRUPTIBLE ? ACTIVITY_UNINTERRUPTIBLE
                                                  : ACTIVITY_RUNNABLE;
        break;
    case EVENT_WAIT:
        numbers[FIELD_NUMBER] = 0;
        break;
    case EVENT_STACK:
        fields->strings[string_index(FIELD_NAME)] = text_of(NULL);
        fields->strings[string_index(FIELD_GROUP)] = text_of(NULL);
        return numbers[FIELD_NUMBER] && !fields->strings[string_index(FIELD_TEXT)].size
                   ? EVENT_STACK_PENDING
                   : EVENT_STACK;
    case EVENT_SLICE_CHECKPOINT:
        numbers[FIELD_TYPE] = hint == HINT_SLEEPS;
        *variant = hint != HINT_NONE;
        break;
    case EVENT_SPAN_CHECKPOINT:
        *variant = hint != HINT_NO_BEGIN;
        break;
    case EVENT_SKIPPED:
        numbers[3] = 0;
        break;
    case KIND_SKIPPED_ARGUMENTS:
        numbers[3] = numbers[FIELD_NUMBER];
        numbers[FIELD_NUMBER] = 0;
        return EVENT_SKIPPED;
    default:
        break;
    }
    return numbers[FIELD_KIND];
}

bool version1_upgrade(struct event_fields *fields)
{
    uint64_t *numbers = fields->numbers;
    uint64_t kind = numbers[FIELD_KIND];
    enum hint hint = hint_of(fields);

    if ((kind > EVENT_SNAPSHOT && kind < EVENT_THREAD) || kind > KIND_SKIPPED_ARGUMENTS ||
        numbers[FIELD_TYPE] > VALUE_STRING)
        return false;
    numbers[FIELD_READINGS] = 0;
    upgrade_readings(numbers);
    numbers[FIELD_KIND] =
        kind < EVENT_THREAD ? upgrade_marker(numbers, hint) : upgrade_metadata(fields, hint);
    numbers[FIELD_FLAGS] &= ~(uint64_t)FLAG_REPLAYED;
    numbers[FIELD_FLAGS] |= kind < EVENT_THREAD && hint == HINT_CARRIED ? FLAG_REPLAYED : 0;
    return true;
}

/* A stack was written in parts, one after another, each with the number of those still to come. */
static void add_stack_part(struct version1 *state, struct event event, uint64_t parts_to_come,
                           struct batch *batch)
{
    struct text part = event.stack.frames;

    if (state->stack_thread != event.thread || state->stack_time != event.time ||
        !state->parts_to_come)
        state->stack_size = 0;
    state->stack_thread = event.thread;
    state->stack_time = event.time;
    state->parts_to_come = parts_to_come;
    if (part.size <= sizeof state->stack - state->stack_size)
        state->stack_size += text_copy(&(char *){state->stack + state->stack_size}, part).size;
    event.stack.frames = (struct text){state->stack, state->stack_size};
    if (!parts_to_come)
        batch_add_copy(batch, &event);
}

/* A thread from imported JSON, whose paired spans were written as plain begins and ends. */
struct imported_thread {
    struct table_node node;
    uint32_t depth;
    struct event *async_begin; /* followed by its strings; its end is the thread's next event */
};

static void hold_async_begin(struct imported_thread *thread, const struct event *event,
                             struct batch *batch)
{
    thread->async_begin = malloc(sizeof *event + event_storage_size(event));
    if (thread->async_begin)
        *thread->async_begin = event_copy(event, thread->async_begin + 1);
    else
        batch_add(batch, event);
}

/* `end` may be NULL. */
static void release_async_begin(struct imported_thread *thread, const struct event *end,
                                enum hint hint, struct batch *batch)
{
    struct event *begin = thread->async_begin;

    if (begin && end) {
        struct async_event async = begin->async;

        begin->kind = EVENT_ASYNC_SPAN;
        begin->async_span = (struct async_span_event){async.name, async.group, async.key,
                                                      begin->time, .incomplete = flag_of(hint)};
        begin->time = end->time;
    }
    if (begin && batch)
        batch_add_copy(batch, begin);
    free(begin);
    thread->async_begin = NULL;
}

static void add_imported(struct imported_thread *thread, struct event event, enum hint hint,
                         struct batch *batch)
{
    bool ends_async = thread->async_begin && event.kind == EVENT_ASYNC_END;

    release_async_begin(thread, ends_async ? &event : NULL, hint, batch);
    if (event.kind == EVENT_BEGIN) {
        event.kind = EVENT_PAIRED_BEGIN;
        event.paired_begin = (struct paired_begin_event){event.edge, .depth = ++thread->depth};
    } else if (event.kind == EVENT_END) {
        event.kind = EVENT_PAIRED_END;
        event.paired_end =
            (struct paired_end_event){event.edge, thread->depth, .incomplete = flag_of(hint)};
        thread->depth -= thread->depth > 0;
    } else if (event.kind == EVENT_GAP || event.kind == EVENT_EXEC) {
        thread->depth = 0;
    }
    event.token = 0;
    if (event.kind == EVENT_ASYNC_BEGIN)
        hold_async_begin(thread, &event, batch);
    else if (!ends_async)
        batch_add_copy(batch, &event);
}

void version1_add(struct version1 *state, struct event event, const struct event_fields *fields,
                  struct batch *batch)
{
    struct table *imported = &state->imported;
    struct imported_thread *thread = table_find(imported, &event.thread, sizeof event.thread);

    if (event.kind == EVENT_THREAD && event.description.is_imported)
        thread =
            table_get(imported, MAX_IMPORTED, sizeof *thread, &event.thread, sizeof event.thread);
    if (event.kind == EVENT_STACK_PENDING)
        state->parts_to_come = 0;
    if (event.kind == EVENT_STACK)
        add_stack_part(state, event, fields->numbers[FIELD_NUMBER], batch);
    else if (thread)
        add_imported(thread, event, hint_of(fields), batch);
    else
        batch_add_copy(batch, &event);
    if (thread && event.kind == EVENT_THREAD_EXIT)
        table_delete(imported, thread);
}

void version1_flush(struct version1 *state, struct batch *batch)
{
    TABLE_EACH (&state->imported, struct imported_thread, thread)
        release_async_begin(thread, NULL, HINT_NONE, batch);
    table_free(&state->imported);
    state->parts_to_come = 0;
}
