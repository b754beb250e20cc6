/*
 * Plays the sorted records in time order, nesting each thread's spans. Before each, the threads end
 * whatever is due: their innermost span, or after that the thread itself.
 */
#include "lib/base/array.h"
#include "lib/formats/chrome/import.h"

#include <errno.h>

#define MAX_OPEN 131072
/* Times that were rounded apart can make a child outlast its parent by this much. */
#define ROUNDING 1

/* Turns records into events, and undoes the conventions of our own writer. */

static uint64_t time_of(const struct import *import, int64_t time)
{
    return (uint64_t)time + import->offset;
}

static struct event event_at(const struct import *import, enum event_kind kind, uint32_t thread,
                             int64_t time)
{
    return EVENT(kind, thread + 1, time_of(import, time));
}

static struct event event_of(const struct import *import, enum event_kind kind,
                             const struct json_record *record)
{
    struct event event = event_at(import, kind, record->thread, record->time);

    event.shortened = record->cut;
    return event;
}

/* A copy, since a record lasts only until its sorter is read again. */
static void emit(struct import *import, const struct event *event)
{
    batch_add_copy(import->batch, event);
}

static struct text group_of(const struct json_record *record)
{
    return record->group_size ? record_group(record) : text_of(NULL);
}

/* Whether it is something that our writer drew under that name. */
static bool is_own(const struct import *import, const struct json_record *record, struct text name)
{
    return import->own.started && text_equal(record_group(record), OWN_GROUP) &&
           text_equal(record_name(record), name);
}

static struct value value_named(const struct json_record *record, struct text key)
{
    struct argument argument;

    arguments_find(record_arguments(record), key, &argument);
    return argument.value;
}

static enum incomplete own_flag(const struct import *import, const struct argument *argument)
{
    struct text flag = argument->value.string;

    if (!import->own.started || !text_equal(argument->key, TEXT("incomplete")))
        return COMPLETE;
    return text_equal(flag, TEXT("no begin")) ? NO_BEGIN
           : text_equal(flag, TEXT("no end")) ? NO_END
           : text_equal(flag, TEXT("gap"))    ? ACROSS_GAP
                                              : COMPLETE;
}

/* Emits the arguments except `text`, if present. Returns the flag for the record's span. */
static enum incomplete emit_arguments(struct import *import, const struct json_record *record,
                                      struct text packed, enum argument_owner owner,
                                      struct text text)
{
    struct event event = event_at(import, EVENT_ARGUMENT, record->thread, record->time);
    enum incomplete flag = record->incomplete;
    struct argument argument;

    while (arguments_take(&packed, &argument)) {
        event.argument = (struct argument_event){argument.key, argument.value, owner};
        if (own_flag(import, &argument))
            flag = own_flag(import, &argument);
        else if (!text.data || argument.value.string.data != text.data)
            emit(import, &event);
    }
    return flag;
}

static void emit_host(struct import *import)
{
    const struct own_metadata *own = &import->own;

    if (own->started && own->wall && import->offset == own->origin)
        emit(import, &EVENT(EVENT_HOST, 0, own->anchored_at,
                            .host = {text_of(own->host), text_of(*own->kernel ? own->kernel : NULL),
                                     own->wall, .has_private_flows = true}));
}

static void emit_thread_start(struct import *import, const struct json_thread *thread)
{
    struct event event = event_at(import, EVENT_THREAD, thread->task.serial - 1, import->first);

    event.description =
        (struct thread_event){.name = {thread->task.name, thread->task.name_size},
                              .process_name = {thread->process->name, thread->process->name_size},
                              .process = thread->process->serial,
                              .pid = task_id(import, thread->process),
                              .tid = task_id(import, &thread->task),
                              .is_imported = true};
    emit(import, &event);
}

static void emit_thread_exit(struct import *import, const struct json_thread *thread)
{
    struct event event = event_at(import, EVENT_THREAD_EXIT, thread->task.serial - 1, thread->last);

    emit(import, &event);
}

/* Apart from the other bands, as its process may have no thread in the trace. */
static bool emit_blind(struct import *import, const struct json_thread *thread,
                       const struct json_record *record)
{
    if (record->kind != JSON_ASYNC)
        return false;

    bool is_before = is_own(import, record, TEXT("(before the window)"));
    if (!is_before && !is_own(import, record, TEXT("(blind)")))
        return false;
    emit(import, &EVENT(EVENT_BLIND, 0, time_of(import, record->time),
                        .blind = {.file = value_named(record, TEXT("file")).string,
                                  .reason = value_named(record, TEXT("text")).string,
                                  .until = time_of(import, record->end),
                                  .pid = task_id(import, thread->process),
                                  .is_before_window = is_before}));
    return true;
}

bool emit_band(struct import *import, const struct json_thread *thread,
               const struct json_record *record)
{
    if (record->kind == JSON_SPAN && !thread->depth && is_own(import, record, TEXT("(gap)"))) {
        struct event event = event_at(import, EVENT_GAP, record->thread, record->time);

        event.gap.until = time_of(import, record->end) + LEAD_IN;
        event.gap.lost = (uint64_t)value_named(record, TEXT("lost")).integer;
        import->placed_losses += event.gap.lost;
        emit(import, &event);
        return true;
    }
    if (record->kind != JSON_ASYNC || !is_own(import, record, TEXT("(paused)")))
        return false;

    struct event pause = event_at(import, EVENT_PAUSE, record->thread, record->time);
    struct event resume = event_at(import, EVENT_RESUME, record->thread, record->end);
    emit(import, &pause);
    emit(import, &resume);
    return true;
}

/* Returns the flag for its end. */
static enum incomplete emit_begin(struct import *import, const struct json_record *record,
                                  uint32_t depth)
{
    struct event event = event_of(import, EVENT_PAIRED_BEGIN, record);
    struct text text = value_named(record, TEXT("text")).string;

    text = text.size ? text : text_of(NULL);
    event.paired_begin = (struct paired_begin_event){
        {record_name(record), group_of(record), text, NULL}, .depth = depth};
    emit(import, &event);
    return emit_arguments(import, record, record_arguments(record), OWNER_OPEN_SPAN, text);
}

/* For the thread's innermost span. */
static void emit_end(struct import *import, const struct json_thread *thread, int64_t time,
                     enum incomplete flag)
{
    struct event event = event_at(import, EVENT_PAIRED_END, thread->task.serial - 1, time);

    event.paired_end = (struct paired_end_event){.depth = thread->depth, .incomplete = flag};
    batch_add(import->batch, &event);
}

/* Does nothing for a record that has no flow. */
static void emit_flow(struct import *import, const struct json_record *record)
{
    if (!record->flow_in && !record->flow_out)
        return;

    struct event event = event_at(import, EVENT_FLOW_IN, record->thread, record->time);
    event.flow = (struct flow_event){.id = record->id};
    if (record->flow_in)
        emit(import, &event);
    event.kind = EVENT_FLOW_OUT;
    if (record->flow_out)
        emit(import, &event);
}

/* In our own files, the first argument is what paired the span. */
static struct value take_key(const struct import *import, const struct json_record *record,
                             struct text *packed)
{
    struct text rest = *packed;
    struct argument key;

    if ((import->own.started || record->text_id) && arguments_take(&rest, &key) &&
        key.value.type != VALUE_DOUBLE && text_equal(key.key, async_key_name(&key.value))) {
        *packed = rest;
        return key.value;
    }
    return (struct value){
        .integer =
            (int64_t)(record->kind == JSON_ASYNC ? record->id : import->oddities[ODD_OVERLAP])};
}

void emit_async(struct import *import, const struct json_record *record)
{
    struct event event = event_of(import, EVENT_ASYNC_SPAN, record);
    struct text packed = record_arguments(record);
    struct value key = take_key(import, record, &packed);
    enum incomplete flag = emit_arguments(import, record, packed, OWNER_NEXT_ASYNC, text_of(NULL));

    event.async_span = (struct async_span_event){
        record_name(record),
        group_of(record),
        key,
        event.time,
        flag,
        record->end_thread ? task_id(import, &import->by_index[record->end_thread - 1]->task) : 0};
    event.time = time_of(import, record->end);
    emit(import, &event);
}

/* It counts as no marker, since the whole span follows at its end. */
static void emit_async_begin(struct import *import, const struct json_record *record)
{
    struct event event = event_at(import, EVENT_ARGUMENT, record->thread, record->time);
    struct text packed = record_arguments(record);
    struct value key = take_key(import, record, &packed);

    event.is_derived = true;
    event.argument =
        (struct argument_event){OWNER_KEY, value_named(record, OWNER_KEY), OWNER_NEXT_ASYNC};
    if (event.argument.value.string.size)
        emit(import, &event);
    event.kind = EVENT_ASYNC_BEGIN;
    event.async =
        (struct async_event){record_name(record), group_of(record), key, .is_superseded = true};
    emit(import, &event);
}

static void emit_point(struct import *import, const struct json_record *record)
{
    struct event event = event_of(import, EVENT_INSTANT, record);
    struct text text = value_named(record, TEXT("text")).string;
    char reason[NAME_MAX_BYTES];

    if (record->kind == JSON_COUNTER) {
        event.kind = EVENT_COUNTER;
        event.counter = (struct counter_event){
            record_name(record),
            group_of(record),
            {record->is_real ? VALUE_DOUBLE : VALUE_INT, .integer = (int64_t)record->id}};
    } else if (is_own(import, record, TEXT("log"))) {
        event = event_at(import, EVENT_LOG, record->thread, record->time);
        event.log = text;
    } else if (is_own(import, record, TEXT("snapshot"))) {
        event = event_at(import, EVENT_SNAPSHOT, record->thread, record->time);
        event.snapshot = text_cut(text, sizeof reason, reason);
    } else if (is_own(import, record, TEXT("(flow)"))) {
        return; /* it only held an arrow, and comes back with that */
    } else {
        event.instant = (struct instant_event){record_name(record), group_of(record)};
        emit_arguments(import, record, record_arguments(record), OWNER_NEXT_END_OR_INSTANT,
                       text_of(NULL));
    }
    emit(import, &event);
}

struct json_open_span {
    int64_t end;
    uint64_t end_order;
    enum incomplete flag;
};

static int64_t due(const struct json_thread *thread)
{
    return thread->depth ? thread->open[thread->depth - 1].end : thread->last;
}

static void reschedule(struct import *import, struct json_thread *thread)
{
    if (!merge_update(&import->thread_ends, &thread->end, time_key(due(thread))))
        import_fail(import, -ENOMEM);
}

static void close_top(struct import *import, struct json_thread *thread)
{
    const struct json_open_span *top = &thread->open[thread->depth - 1];

    emit_end(import, thread, top->end, top->flag);
    thread->depth--;
    import->open_spans--;
}

/* A thread exits once it is done, so that the builder can forget it. */
static uint64_t take_end(void *import, void *input, UNUSED uint64_t until, UNUSED uint64_t others,
                         UNUSED struct batch *batch)
{
    struct json_thread *thread =
        (struct json_thread *)((char *)input - offsetof(struct json_thread, end));

    if (thread->depth) {
        close_top(import, thread);
        return time_key(due(thread));
    }
    emit_thread_exit(import, thread);
    free(thread->open);
    thread->open = NULL;
    thread->capacity = 0;
    return MERGE_NOTHING;
}

/* Of what happens just as a span ends, it holds flows, and what the file puts before its E. */
static bool lies_after(const struct json_record *record, const struct json_open_span *span,
                       int64_t time)
{
    if (span->end > time || record->kind == JSON_FLOW)
        return false;
    bool is_x = record->kind == JSON_SPAN && !record->end_order;
    return is_x || span->end_order < record->order ||
           (record->kind == JSON_SPAN && record->end > time);
}

static bool grow_stack(struct import *import, struct json_thread *thread)
{
    if (import->open_spans == MAX_OPEN) {
        import->oddities[ODD_DEPTH]++;
        return false;
    }
    if (!array_reserve(&thread->open, &thread->capacity, thread->depth, sizeof *thread->open))
        import_fail(import, -ENOMEM);
    return thread->depth < thread->capacity;
}

static void hold_flow(struct import *import, struct json_thread *thread,
                      const struct json_record *record)
{
    if (!thread->next_flows)
        thread->next_flows = calloc(MAX_NEXT_FLOWS, sizeof *thread->next_flows);
    if (thread->next_flows && thread->next_flow_count < MAX_NEXT_FLOWS)
        thread->next_flows[thread->next_flow_count++] = record->id;
    else
        emit_flow(import, record);
}

static void release_flows(struct import *import, struct json_thread *thread,
                          const struct json_record *span)
{
    for (uint32_t i = 0; i < thread->next_flow_count; i++)
        emit_flow(import, &(struct json_record){.time = span->time,
                                                .thread = span->thread,
                                                .id = thread->next_flows[i],
                                                .flow_in = true});
    thread->next_flow_count = 0;
}

static void open_span(struct import *import, struct json_thread *thread,
                      const struct json_record *record)
{
    int64_t limit = due(thread);

    if (record->end > limit && record->end - ROUNDING > limit && !record->incomplete) {
        import->oddities[ODD_OVERLAP]++;
        emit_async(import, record);
        return;
    }
    if (!grow_stack(import, thread))
        return;
    thread->depth++;
    thread->open[thread->depth - 1] =
        (struct json_open_span){.end = record->end < limit ? record->end : limit,
                                .end_order = record->end_order,
                                .flag = emit_begin(import, record, thread->depth)};
    thread->top_began = record->time;
    import->open_spans++;
    release_flows(import, thread, record);
    emit_flow(import, record);
    reschedule(import, thread);
}

static void play(struct import *import, const struct json_record *record, int64_t time)
{
    struct json_thread *thread = import->by_index[record->thread];

    if (emit_blind(import, thread, record))
        return;
    if (!thread->end.index) {
        emit_thread_start(import, thread);
        reschedule(import, thread);
    }
    while (thread->depth && lies_after(record, &thread->open[thread->depth - 1], time)) {
        close_top(import, thread);
        reschedule(import, thread);
    }
    if (emit_band(import, thread, record))
        return;
    if (record->kind == JSON_SPAN)
        open_span(import, thread, record);
    else if (record->kind == JSON_ASYNC)
        emit_async(import, record);
    else if (record->kind == JSON_ASYNC_BEGIN)
        emit_async_begin(import, record);
    else if (record->kind != JSON_FLOW)
        emit_point(import, record);
    else if (record->binds_next && !(thread->depth && thread->top_began == time))
        hold_flow(import, thread, record);
    else
        emit_flow(import, record);
}

/* Between the two sorters, a tie on one thread goes to the longer span. */
static bool ordered_is_next(const struct sorted_records *ordered,
                            const struct sorted_records *measured)
{
    if (!ordered->record || !measured->record)
        return ordered->record;
    for (int i = 0; i < 2; i++) {
        if (ordered->key.word[i] != measured->key.word[i])
            return ordered->key.word[i] < measured->key.word[i];
    }
    return ordered->record->end >= measured->record->end;
}

static void advance(struct import *import, struct sorted_records *records)
{
    records->record = import_next(import, records->sorter, &records->key);
}

bool replay_some(struct import *import)
{
    struct sorted_records *ordered = &import->ordered, *measured = &import->measured;

    if (!import->is_replaying) {
        import->is_replaying = true;
        import->thread_ends = (struct merge){.take = take_end, .context = import};
        emit_host(import);
        advance(import, ordered);
        advance(import, measured);
    }
    while (!import->error && (ordered->record || measured->record)) {
        struct sorted_records *next = ordered_is_next(ordered, measured) ? ordered : measured;
        const struct json_record *record = next->record;
        int64_t time = record->kind == JSON_ASYNC ? record->end : record->time;

        if (!merge_until(&import->thread_ends, time_key(time), import->batch) ||
            batch_is_full(import->batch))
            return false;
        play(import, record, time);
        advance(import, next);
    }
    return merge_until(&import->thread_ends, MERGE_NOTHING, import->batch);
}
