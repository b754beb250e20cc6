#include "loader/sources/markers.h"

#include "lib/base/units.h"
#include "loader/sources/sched.h"
#include "usdt/tracebpf/abi.h"

static const struct {
    enum event_kind kind;
    enum value_type type;
} meanings[] = {
    [TRACEBPF_BEGIN_] = {EVENT_BEGIN, VALUE_INT},
    [TRACEBPF_END_] = {EVENT_END, VALUE_INT},
    [TRACEBPF_ARG_INT_] = {EVENT_ARGUMENT, VALUE_INT},
    [TRACEBPF_ARG_DOUBLE_] = {EVENT_ARGUMENT, VALUE_DOUBLE},
    [TRACEBPF_ARG_STR_] = {EVENT_ARGUMENT, VALUE_STRING},
    [TRACEBPF_ASYNC_BEGIN_] = {EVENT_ASYNC_BEGIN, VALUE_INT},
    [TRACEBPF_ASYNC_END_] = {EVENT_ASYNC_END, VALUE_INT},
    [TRACEBPF_TIMER_START_] = {EVENT_ASYNC_BEGIN, VALUE_STRING},
    [TRACEBPF_TIMER_STOP_] = {EVENT_ASYNC_END, VALUE_STRING},
    [TRACEBPF_INSTANT_] = {EVENT_INSTANT, VALUE_INT},
    [TRACEBPF_LOG_] = {EVENT_LOG, VALUE_STRING},
    [TRACEBPF_COUNTER_INT_] = {EVENT_COUNTER, VALUE_INT},
    [TRACEBPF_COUNTER_DOUBLE_] = {EVENT_COUNTER, VALUE_DOUBLE},
    [TRACEBPF_FLOW_OUT_] = {EVENT_FLOW_OUT, VALUE_INT},
    [TRACEBPF_FLOW_IN_] = {EVENT_FLOW_IN, VALUE_INT},
    [TRACEBPF_PAUSE_] = {EVENT_PAUSE, VALUE_INT},
    [TRACEBPF_RESUME_] = {EVENT_RESUME, VALUE_INT},
    [TRACEBPF_SNAPSHOT_] = {EVENT_SNAPSHOT, VALUE_INT},
};

struct strings {
    const struct marker_record *record;
    struct text rest;
    uint8_t cut;
};

static struct text take_string(struct strings *strings, unsigned which, size_t limit, char *buffer)
{
    if (!(strings->record->present & which))
        return text_of(NULL);
    struct text text = {strings->rest.data, strnlen(strings->rest.data, strings->rest.size)};
    size_t used = text.size + (text.size < strings->rest.size);

    strings->rest.data += used;
    strings->rest.size -= used;
    if (strings->record->unreadable & which)
        return TEXT("(unreadable)");
    if (text.size <= limit)
        return text;
    strings->cut++;
    return which == STRING_TEXT ? text_cut(text, limit, buffer) : text_shorten(text, buffer);
}

static void take_memory(struct strings *strings, struct event *event)
{
    const struct memory_record *memory = (const void *)strings->rest.data;

    if (strings->rest.size < sizeof *memory)
        return;
    event->memory =
        (struct memory_use){memory->max_rss_kb, memory->minor_faults, memory->major_faults};
    event->has_memory =
        memory->max_rss_kb && (event->kind == EVENT_BEGIN || event->kind == EVENT_END);
    strings->rest.data += sizeof *memory;
    strings->rest.size -= sizeof *memory;
}

struct event decode_marker(const struct marker_record *record, struct text rest,
                           struct cut_strings *cut)
{
    struct strings strings = {record, rest, 0};
    size_t kind = record->kind < COUNT_OF(meanings) ? record->kind : 0;
    struct event event = {.kind = meanings[kind].kind,
                          .type = meanings[kind].type,
                          .scoped = record->flags & MARKER_SCOPED,
                          .paused = record->flags & MARKER_PAUSED,
                          .module = record->module % MAX_MODULES,
                          .thread = record->thread,
                          .origin = record->origin,
                          .time = record->time,
                          .number = record->value};

    if (record->flags & MARKER_MEMORY)
        take_memory(&strings, &event);
    event.name = take_string(&strings, STRING_NAME, sizeof cut->name, cut->name);
    event.group = take_string(&strings, STRING_GROUP, sizeof cut->group, cut->group);
    event.text = take_string(&strings, STRING_TEXT, sizeof cut->text, cut->text);
    /* A scope's end only repeats the strings of its begin. */
    event.cut = event.kind == EVENT_END && event.scoped ? 0 : strings.cut;
    return event;
}

static void add_marker(struct builder *builder, const struct marker_record *record, size_t size)
{
    struct cut_strings cut;
    struct event event = decode_marker(
        record, (struct text){(const char *)(record + 1), size - sizeof *record}, &cut);

    builder_add(builder, &event);
}

static struct text task_name(const void *name)
{
    return (struct text){name, strnlen(name, COMM_SIZE)};
}

static void decode_thread(struct builder *builder, const struct thread_record *record)
{
    struct event event = {.kind = EVENT_THREAD,
                          .paused = record->paused,
                          .thread = record->thread,
                          .cpu = record->cpu,
                          .time = record->born,
                          .number = record->lost,
                          .name = task_name(record->name),
                          .group = task_name(record->process_name),
                          .process = record->process,
                          .pid = record->pid,
                          .tid = record->tid,
                          .until = record->gap_until,
                          .hint = record->scheduled ? HINT_SCHEDULED : HINT_NONE};

    if (record->kind != RECORD_PROCESS_EXIT)
        builder_add(builder, &event);
    if (record->gap_from) {
        event.kind = EVENT_GAP;
        event.time = record->gap_from;
        builder_add(builder, &event);
    }
    if (record->kind == RECORD_THREAD)
        return;
    event.kind = record->kind == RECORD_EXEC          ? EVENT_EXEC
                 : record->kind == RECORD_THREAD_EXIT ? EVENT_THREAD_EXIT
                                                      : EVENT_PROCESS_EXIT;
    event.time = record->time;
    if (record->kind == RECORD_PROCESS_EXIT)
        event.number = record->wait_status;
    if (record->is_late)
        event.hint = HINT_NO_END;
    builder_add(builder, &event);
}

void decode_record(struct builder *builder, const void *data, size_t size)
{
    if (size < sizeof(struct marker_record))
        return;
    uint8_t kind = *(const uint8_t *)data;
    if (kind < RECORD_THREAD)
        add_marker(builder, data, size);
    else if (kind <= RECORD_PROCESS_EXIT && size >= sizeof(struct thread_record))
        decode_thread(builder, data);
    else
        decode_sched(builder, data, size);
}
