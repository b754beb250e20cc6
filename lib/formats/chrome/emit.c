/* Turns records into events, and undoes the conventions of our own writer. */
#include "lib/formats/chrome/import.h"

static uint64_t time_of(const struct import *import, int64_t time)
{
    return (uint64_t)time + import->offset;
}

static struct event event_at(const struct import *import, enum event_kind kind, uint32_t lane,
                             int64_t time)
{
    return (struct event){.kind = kind, .thread = lane + 1, .time = time_of(import, time)};
}

static struct event event_of(const struct import *import, enum event_kind kind,
                             const struct json_record *record)
{
    struct event event = event_at(import, kind, record->lane, record->time);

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

/* Emits the arguments but for `text`, which may be absent. Returns the flag for the record's span.
 */
static enum incomplete emit_arguments(struct import *import, const struct json_record *record,
                                      struct text packed, enum argument_owner owner,
                                      struct text text)
{
    struct event event = event_at(import, EVENT_ARGUMENT, record->lane, record->time);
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

void emit_host(struct import *import)
{
    const struct own_metadata *own = &import->own;

    if (own->started && own->wall && import->offset == own->origin)
        emit(import, &(struct event){.kind = EVENT_HOST,
                                     .time = own->anchored_at,
                                     .host = {text_of(own->host),
                                              text_of(*own->kernel ? own->kernel : NULL), own->wall,
                                              .has_private_flows = true}});
}

void emit_lane_start(struct import *import, const struct lane *lane)
{
    struct event event = event_at(import, EVENT_THREAD, lane->task.serial - 1, import->first);

    event.description =
        (struct thread_event){.name = {lane->task.name, lane->task.name_size},
                              .process_name = {lane->process->name, lane->process->name_size},
                              .process = lane->process->serial,
                              .pid = lanes_id(import, lane->process),
                              .tid = lanes_id(import, &lane->task),
                              .is_imported = true};
    emit(import, &event);
}

void emit_lane_exit(struct import *import, const struct lane *lane)
{
    struct event event = event_at(import, EVENT_THREAD_EXIT, lane->task.serial - 1, lane->last);

    emit(import, &event);
}

/* Apart from the other bands, as its process may have no thread in the trace. */
bool emit_blind(struct import *import, const struct lane *lane, const struct json_record *record)
{
    if (record->kind != JSON_ASYNC)
        return false;

    bool is_before = is_own(import, record, TEXT("(before the window)"));
    if (!is_before && !is_own(import, record, TEXT("(blind)")))
        return false;
    emit(import, &(struct event){.kind = EVENT_BLIND,
                                 .time = time_of(import, record->time),
                                 .blind = {.file = value_named(record, TEXT("file")).string,
                                           .reason = value_named(record, TEXT("text")).string,
                                           .until = time_of(import, record->end),
                                           .pid = lanes_id(import, lane->process),
                                           .is_before_window = is_before}});
    return true;
}

bool emit_band(struct import *import, const struct lane *lane, const struct json_record *record)
{
    if (record->kind == JSON_SPAN && !lane->depth && is_own(import, record, TEXT("(gap)"))) {
        struct event event = event_at(import, EVENT_GAP, record->lane, record->time);

        event.gap.until = time_of(import, record->end) + LEAD_IN;
        event.gap.lost = (uint64_t)value_named(record, TEXT("lost")).integer;
        import->placed_losses += event.gap.lost;
        emit(import, &event);
        return true;
    }
    if (record->kind != JSON_ASYNC || !is_own(import, record, TEXT("(paused)")))
        return false;

    struct event pause = event_at(import, EVENT_PAUSE, record->lane, record->time);
    struct event resume = event_at(import, EVENT_RESUME, record->lane, record->end);
    emit(import, &pause);
    emit(import, &resume);
    return true;
}

/* Returns the flag for its end. */
enum incomplete emit_begin(struct import *import, const struct json_record *record, uint32_t depth)
{
    struct event event = event_of(import, EVENT_PAIRED_BEGIN, record);
    struct text text = value_named(record, TEXT("text")).string;

    text = text.size ? text : text_of(NULL);
    event.paired_begin = (struct paired_begin_event){
        {record_name(record), group_of(record), text, NULL}, .depth = depth};
    emit(import, &event);
    return emit_arguments(import, record, record_arguments(record), OWNER_OPEN_SPAN, text);
}

/* For the lane's innermost span. */
void emit_end(struct import *import, const struct lane *lane, int64_t time, enum incomplete flag)
{
    struct event event = event_at(import, EVENT_PAIRED_END, lane->task.serial - 1, time);

    event.paired_end = (struct paired_end_event){.depth = lane->depth, .incomplete = flag};
    batch_add(import->batch, &event);
}

/* Does nothing for a record that has no flow. */
void emit_flow(struct import *import, const struct json_record *record)
{
    if (!record->flow_in && !record->flow_out)
        return;

    struct event event = event_at(import, EVENT_FLOW_IN, record->lane, record->time);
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
        key.value.type != VALUE_DOUBLE &&
        text_equal(key.key, key.value.type == VALUE_STRING ? TEXT("key") : TEXT("id"))) {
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

    event.async_span =
        (struct async_span_event){record_name(record), group_of(record), key, event.time, flag};
    event.time = time_of(import, record->end);
    emit(import, &event);
}

void emit_point(struct import *import, const struct json_record *record)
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
        event = event_at(import, EVENT_LOG, record->lane, record->time);
        event.log = text;
    } else if (is_own(import, record, TEXT("snapshot"))) {
        event = event_at(import, EVENT_SNAPSHOT, record->lane, record->time);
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
