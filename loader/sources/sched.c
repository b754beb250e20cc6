/* Turns the records of --sched into events. */
#include "bpf/sched_record.h"
#include "loader/sources/markers.h"

static void decode_wake(struct batch *batch, const struct wake_record *record)
{
    const struct marker_record *head = &record->head;
    const char *name = (const char *)record->name;
    struct waker waker = {record->pid, record->tid, .cpu = head->origin};

    if (head->value)
        batch_add(batch, &(struct event){.kind = EVENT_WAIT,
                                         .thread = head->thread,
                                         .time = head->value,
                                         .wait.until = head->time});
    if (!(head->flags & WAKE_BY_INTERRUPT))
        waker.name = (struct text){name, strnlen(name, COMM_SIZE)};
    batch_add(batch,
              &(struct event){
                  .kind = EVENT_WAKE, .thread = head->thread, .time = head->time, .waker = waker});
}

static void decode_switch(struct batch *batch, const struct marker_record *record)
{
    enum activity next = record->flags & SWITCH_SLEEPS            ? ACTIVITY_SLEEPING
                         : record->flags & SWITCH_UNINTERRUPTIBLE ? ACTIVITY_UNINTERRUPTIBLE
                                                                  : ACTIVITY_RUNNABLE;

    batch_add(batch,
              &(struct event){.kind = record->kind == RECORD_ON_CPU ? EVENT_ON_CPU : EVENT_OFF_CPU,
                              .thread = record->thread,
                              .time = record->time,
                              .cpu_switch = {record->value, record->origin, next}});
}

static void decode_handover(struct batch *batch, const struct handover_record *record)
{
    decode_switch(batch, &record->head);
    batch_add(batch,
              &(struct event){.kind = EVENT_ON_CPU,
                              .thread = record->next_thread,
                              .time = record->head.time + ARRIVAL_DELAY,
                              .cpu_switch = {record->next_runtime, .cpu = record->head.origin}});
}

void decode_sched(struct batch *batch, const struct marker_record *record, size_t size)
{
    if (record->kind == RECORD_WAKE && size >= sizeof(struct wake_record))
        decode_wake(batch, (const void *)record);
    else if (record->kind == RECORD_HANDOVER && size >= sizeof(struct handover_record))
        decode_handover(batch, (const void *)record);
    else if (record->kind == RECORD_OFF_CPU || record->kind == RECORD_ON_CPU)
        decode_switch(batch, record);
    else if (record->kind == RECORD_TICK)
        batch_add(batch, &(struct event){.kind = EVENT_TICK,
                                         .thread = record->thread,
                                         .time = record->time,
                                         .tick.cpu_time = record->value});
}
