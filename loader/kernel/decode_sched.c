#include "loader/kernel/decode_sched.h"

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

void decode_sched(struct builder *builder, const struct marker_record *record, size_t size)
{
    struct event event = {.thread = record->thread, .cpu = record->origin, .time = record->time};

    if (record->kind == RECORD_WAKE && size >= sizeof(struct wake_record))
        decode_wake(builder, (const void *)record, &event);
    if (record->kind != RECORD_OFF_CPU && record->kind != RECORD_ON_CPU)
        return;
    event.kind = record->kind == RECORD_OFF_CPU ? EVENT_OFF_CPU : EVENT_ON_CPU;
    event.number = record->value;
    event.hint = record->flags & SWITCH_SLEEPS            ? HINT_SLEEPS
                 : record->flags & SWITCH_UNINTERRUPTIBLE ? HINT_UNINTERRUPTIBLE
                                                          : HINT_NONE;
    builder_add(builder, &event);
}
