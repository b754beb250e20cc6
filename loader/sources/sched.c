#include "loader/sources/sched.h"

static void decode_wake(struct builder *builder, const struct wake_record *record,
                        struct event *event)
{
    const char *name = (const char *)record->name;

    if (record->head.value)
        builder_add(builder, &(struct event){.kind = EVENT_WAIT,
                                             .thread = event->thread,
                                             .time = record->head.value,
                                             .until = event->time});
    event->kind = EVENT_WAKE;
    event->pid = record->pid;
    event->tid = record->tid;
    if (!(record->head.flags & WAKE_BY_INTERRUPT))
        event->name = (struct text){name, strnlen(name, COMM_SIZE)};
    builder_add(builder, event);
}

static void decode_switch(struct builder *builder, const struct marker_record *record,
                          struct event *event)
{
    event->kind = record->kind == RECORD_ON_CPU ? EVENT_ON_CPU : EVENT_OFF_CPU;
    event->number = record->value;
    event->hint = record->flags & SWITCH_SLEEPS            ? HINT_SLEEPS
                  : record->flags & SWITCH_UNINTERRUPTIBLE ? HINT_UNINTERRUPTIBLE
                                                           : HINT_NONE;
    builder_add(builder, event);
}

static void decode_handover(struct builder *builder, const struct handover_record *record,
                            struct event *event)
{
    decode_switch(builder, &record->head, event);
    event->kind = EVENT_ON_CPU;
    event->thread = record->next_thread;
    event->time += ARRIVAL_DELAY;
    event->number = record->next_runtime;
    event->hint = HINT_NONE;
    builder_add(builder, event);
}

static void decode_tick(struct builder *builder, const struct marker_record *record,
                        struct event *event)
{
    event->kind = EVENT_TICK;
    event->number = record->value;
    builder_add(builder, event);
}

void decode_sched(struct builder *builder, const struct marker_record *record, size_t size)
{
    struct event event = {.thread = record->thread, .cpu = record->origin, .time = record->time};

    if (record->kind == RECORD_WAKE && size >= sizeof(struct wake_record))
        decode_wake(builder, (const void *)record, &event);
    else if (record->kind == RECORD_HANDOVER && size >= sizeof(struct handover_record))
        decode_handover(builder, (const void *)record, &event);
    else if (record->kind == RECORD_OFF_CPU || record->kind == RECORD_ON_CPU)
        decode_switch(builder, record, &event);
    else if (record->kind == RECORD_TICK)
        decode_tick(builder, record, &event);
}
