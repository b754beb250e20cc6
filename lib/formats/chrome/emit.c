/* Turns records into the builder's events, and undoes the conventions of our own writer. */
#include "lib/formats/chrome/import.h"

static struct event event_at(const struct import *import, enum event_kind kind, uint32_t lane,
                             int64_t time)
{
    return (struct event){
        .kind = kind, .thread = lane + 1, .time = (uint64_t)time + import->offset};
}

static struct event event_of(const struct import *import, enum event_kind kind,
                             const struct record *record)
{
    struct event event = event_at(import, kind, record->lane, record->time);

    event.name = record_name(record);
    event.group = record->group_size ? record_group(record) : text_of(NULL);
    event.cut = record->cut;
    return event;
}

static void set_value(struct event *event, const struct argument *value)
{
    event->type = value->type;
    event->number = (uint64_t)value->integer;
    event->text = value->string;
}

/* Whether it is something that our writer drew under that name. */
static bool is_own(const struct import *import, const struct record *record, struct text name)
{
    return import->own.started && text_equal(record_group(record), TEXT("tracebpf")) &&
           text_equal(record_name(record), name);
}

static struct argument argument_named(const struct record *record, struct text key)
{
    struct argument argument;

    arguments_find(record_arguments(record), key, &argument);
    return argument;
}

static enum incomplete own_flag(const struct import *import, const struct argument *argument)
{
    if (!import->own.started || !text_equal(argument->key, TEXT("incomplete")))
        return COMPLETE;
    return text_equal(argument->string, TEXT("no begin")) ? NO_BEGIN
           : text_equal(argument->string, TEXT("no end")) ? NO_END
           : text_equal(argument->string, TEXT("gap"))    ? ACROSS_GAP
                                                          : COMPLETE;
}

/* Emits arguments of `owner`, but not the one that it has as its text. Returns any flag in them. */
static enum incomplete emit_arguments(struct import *import, const struct event *owner,
                                      struct text packed)
{
    enum incomplete flag = COMPLETE;
    struct argument argument;

    while (arguments_take(&packed, &argument)) {
        struct event event = {.kind = EVENT_ARGUMENT,
                              .thread = owner->thread,
                              .time = owner->time,
                              .name = argument.key,
                              .hint = owner->kind == EVENT_BEGIN ? HINT_NONE : HINT_FOR_NEXT};

        if (own_flag(import, &argument)) {
            flag = own_flag(import, &argument);
        } else if (!owner->text.data || argument.string.data != owner->text.data) {
            set_value(&event, &argument);
            builder_add(import->builder, &event);
        }
    }
    return flag;
}

void emit_host(struct import *import)
{
    const struct own *own = &import->own;

    if (own->started && own->wall && import->offset == own->origin)
        builder_add(import->builder,
                    &(struct event){.kind = EVENT_HOST,
                                    .time = own->anchored_at,
                                    .number = own->wall,
                                    .name = text_of(own->host),
                                    .text = text_of(*own->kernel ? own->kernel : NULL),
                                    .hint = HINT_PAIRED});
}

void emit_lane(struct import *import, const struct lane *lane, enum event_kind kind)
{
    bool is_new = kind == EVENT_THREAD;
    struct event event =
        event_at(import, kind, lane->task.serial - 1, is_new ? import->first : lane->last);

    event.process = lane->process->serial;
    event.pid = lanes_id(import, lane->process);
    event.tid = lanes_id(import, &lane->task);
    if (is_new) {
        event.name = (struct text){lane->task.name, lane->task.name_size};
        event.group = (struct text){lane->process->name, lane->process->name_size};
        event.hint = HINT_PAIRED;
    }
    builder_add(import->builder, &event);
}

/* Apart from the other bands, as its process may have no thread in the trace. */
bool emit_blind(struct import *import, const struct lane *lane, const struct record *record)
{
    if (record->kind != RECORD_ASYNC)
        return false;
    bool is_before = is_own(import, record, TEXT("(before the window)"));
    if (!is_before && !is_own(import, record, TEXT("(blind)")))
        return false;
    struct event event = {.kind = EVENT_BLIND,
                          .time = (uint64_t)record->time + import->offset,
                          .until = (uint64_t)record->end + import->offset,
                          .pid = lanes_id(import, lane->process),
                          .name = argument_named(record, TEXT("file")).string,
                          .text = argument_named(record, TEXT("text")).string,
                          .hint = is_before ? HINT_CARRIED : HINT_NONE};

    builder_add(import->builder, &event);
    return true;
}

bool emit_band(struct import *import, const struct lane *lane, const struct record *record)
{
    if (record->kind == RECORD_SPAN && !lane->depth && is_own(import, record, TEXT("(gap)"))) {
        struct event gap = event_at(import, EVENT_GAP, record->lane, record->time);

        gap.until = (uint64_t)record->end + import->offset + LEAD_IN;
        gap.number = (uint64_t)argument_named(record, TEXT("lost")).integer;
        import->placed_losses += gap.number;
        builder_add(import->builder, &gap);
        return true;
    }
    if (record->kind != RECORD_ASYNC || !is_own(import, record, TEXT("(paused)")))
        return false;
    struct event pause = event_at(import, EVENT_PAUSE, record->lane, record->time);
    struct event resume = event_at(import, EVENT_RESUME, record->lane, record->end);
    builder_add(import->builder, &pause);
    builder_add(import->builder, &resume);
    return true;
}

/* Returns the flag for its end. */
enum incomplete emit_begin(struct import *import, const struct record *record)
{
    struct event event = event_of(import, EVENT_BEGIN, record);
    struct text text = argument_named(record, TEXT("text")).string;

    event.text = text.size ? text : text_of(NULL);
    builder_add(import->builder, &event);
    enum incomplete flag = emit_arguments(import, &event, record_arguments(record));
    return flag ? flag : record->incomplete;
}

void emit_end(struct import *import, const struct lane *lane, int64_t time, enum incomplete flag)
{
    struct event event = event_at(import, EVENT_END, lane->task.serial - 1, time);

    event.hint = flag;
    builder_add(import->builder, &event);
}

/* Does nothing for a record that has no flow. */
void emit_flow(struct import *import, const struct record *record)
{
    if (!record->flow_in && !record->flow_out)
        return;
    struct event event = event_at(import, EVENT_FLOW_IN, record->lane, record->time);

    event.number = record->id;
    if (record->flow_in)
        builder_add(import->builder, &event);
    event.kind = EVENT_FLOW_OUT;
    if (record->flow_out)
        builder_add(import->builder, &event);
}

/* In our own files, the first argument is what paired the span. */
static void take_key(const struct import *import, const struct record *record, struct text *packed,
                     struct event *event)
{
    struct text rest = *packed;
    struct argument key;

    event->number = record->kind == RECORD_ASYNC ? record->id : import->oddities[ODD_OVERLAP];
    if (!(import->own.started || record->text_id) || !arguments_take(&rest, &key))
        return;
    if (text_equal(key.key, key.type == VALUE_STRING ? TEXT("key") : TEXT("id")) &&
        key.type != VALUE_DOUBLE) {
        set_value(event, &key);
        *packed = rest;
    }
}

void emit_async(struct import *import, const struct record *record)
{
    struct event event = event_of(import, EVENT_ASYNC_BEGIN, record);
    struct text packed = record_arguments(record);

    take_key(import, record, &packed, &event);
    enum incomplete flag = emit_arguments(import, &event, packed);
    builder_add(import->builder, &event);
    event.kind = EVENT_ASYNC_END;
    event.time = (uint64_t)record->end + import->offset;
    event.group = text_of(NULL);
    event.cut = 0;
    event.hint = flag ? flag : record->incomplete;
    builder_add(import->builder, &event);
}

void emit_point(struct import *import, const struct record *record)
{
    struct event event = event_of(import, EVENT_INSTANT, record);
    struct text text = argument_named(record, TEXT("text")).string;
    char reason[NAME_MAX_BYTES];

    if (record->kind == RECORD_COUNTER) {
        event.kind = EVENT_COUNTER;
        event.type = record->is_real ? VALUE_DOUBLE : VALUE_INT;
        event.number = record->id;
    } else if (is_own(import, record, TEXT("log"))) {
        event = event_at(import, EVENT_LOG, record->lane, record->time);
        event.text = text;
    } else if (is_own(import, record, TEXT("snapshot"))) {
        event = event_at(import, EVENT_SNAPSHOT, record->lane, record->time);
        event.name = text_cut(text, sizeof reason, reason);
    } else if (is_own(import, record, TEXT("(flow)"))) {
        return; /* it only held an arrow, and comes back with that */
    } else {
        emit_arguments(import, &event, record_arguments(record));
    }
    builder_add(import->builder, &event);
}
