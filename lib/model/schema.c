/* Captures depend on these field numbers: docs/internals/capture.md lists them, and they never
 * change. */
#include "lib/model/schema.h"

#define MEMBER(type, name, field, limit)                                                  \
    {                                                                                     \
        type, field, offsetof(struct event, name), sizeof((struct event *)0)->name, limit \
    }
#define NUMBER(name, field) MEMBER(MEMBER_NUMBER, name, field, 0)
#define CHOICE(name, field, last) MEMBER(MEMBER_NUMBER, name, field, last)
#define FLAG(name, field) CHOICE(name, field, true)
#define ID(name, field) MEMBER(MEMBER_ID, name, field, 0)
#define CPU(name) MEMBER(MEMBER_CPU, name, FIELD_PLACE, 0)
#define TIME(name) MEMBER(MEMBER_TIME, name, FIELD_TIME, 0)
#define EARLIER_TIME(name) MEMBER(MEMBER_TIME, name, 3, 0)
#define NAME(name) MEMBER(MEMBER_STRING, name, FIELD_NAME, NAME_MAX_BYTES)
#define LONG_NAME(name) MEMBER(MEMBER_STRING, name, FIELD_NAME, TEXT_MAX_BYTES)
#define GROUP(name) MEMBER(MEMBER_STRING, name, FIELD_GROUP, NAME_MAX_BYTES)
#define STRING(name) MEMBER(MEMBER_STRING, name, FIELD_TEXT, TEXT_MAX_BYTES)
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are paths of members */
#define VALUE(name) \
    CHOICE(name.type, 12, VALUE_STRING), NUMBER(name.integer, 1), STRING(name.string)
#define FRAMES(name) MEMBER(MEMBER_STRING, name, FIELD_TEXT, MAX_STACK_BYTES)
#define OTHER(thread) \
    NAME(thread.name), GROUP(thread.process_name), ID(thread.pid, 15), ID(thread.tid, 16)
#define SUMS(name) NUMBER(name.cpu, 3), NUMBER(name.blocked, 4), NUMBER(name.switches, 5)
/* NOLINTEND(bugprone-macro-parentheses) */
#define EDGE NAME(edge.name), GROUP(edge.group), STRING(edge.text)
#define ASYNC NAME(async.name), GROUP(async.group), VALUE(async.key), NUMBER(async.losses, 10)
#define FLOW NUMBER(flow.id, 1), FLAG(flow.crosses_clocks, 18)
#define GAP NUMBER(gap.lost, 1), TIME(gap.until)
#define SWITCH NUMBER(cpu_switch.cpu_time, 1), CPU(cpu_switch.cpu)
#define LIST(...) ((const struct member[]){__VA_ARGS__, {0}})
#define COST NUMBER(cost, FIELD_COST)
#define MARKER(...)                                                                                \
    LIST(__VA_ARGS__, COST, MEMBER(MEMBER_STRING, place.location, FIELD_LOCATION, NAME_MAX_BYTES), \
         NUMBER(place.frame, FIELD_FRAME), NUMBER(place.anchor, FIELD_ANCHOR),                     \
         NUMBER(place.site, FIELD_SITE), NUMBER(place.partner, FIELD_PARTNER))
#define NOTHING ((const struct member[]){{0}})

static const struct member *const lists[EVENT_KIND_COUNT] = {
    [EVENT_UNKNOWN] = LIST(COST),
    [EVENT_BEGIN] =
        MARKER(EDGE, NUMBER(begin.children, 1), NUMBER(begin.origin, 10), FLAG(begin.is_scope, 18),
               NUMBER(begin.overhead, 16), FLAG(begin.is_suspended, 12)),
    [EVENT_END] = MARKER(EDGE, NUMBER(end.origin, 10), FLAG(end.is_scope, 18)),
    [EVENT_ARGUMENT] = MARKER(NAME(argument.key), VALUE(argument.value),
                              CHOICE(argument.owner, 18, OWNER_NEXT_MARKER)),
    [EVENT_ASYNC_BEGIN] = MARKER(ASYNC, FLAG(async.is_superseded, 18), FLAG(async.was_entered, 16),
                                 NUMBER(async.children, 17)),
    [EVENT_ASYNC_END] = MARKER(ASYNC),
    [EVENT_INSTANT] = MARKER(NAME(instant.name), GROUP(instant.group)),
    [EVENT_LOG] = MARKER(STRING(log)),
    [EVENT_COUNTER] =
        MARKER(NAME(counter.name), GROUP(counter.group), NUMBER(counter.value.integer, 1),
               CHOICE(counter.value.type, 12, VALUE_DOUBLE)),
    [EVENT_FLOW_OUT] = MARKER(FLOW),
    [EVENT_FLOW_IN] = MARKER(FLOW),
    [EVENT_PAUSE] = LIST(COST),
    [EVENT_RESUME] = LIST(COST),
    [EVENT_SNAPSHOT] = MARKER(LONG_NAME(snapshot)),
    [EVENT_PAIRED_BEGIN] =
        MARKER(EDGE, NUMBER(paired_begin.children, 1), NUMBER(paired_begin.depth, 10),
               NUMBER(paired_begin.overhead, 16)),
    [EVENT_PAIRED_END] = MARKER(EDGE, NUMBER(paired_end.depth, 10), FLAG(paired_end.keeps_name, 12),
                                CHOICE(paired_end.incomplete, 18, ACROSS_GAP)),
    [EVENT_ASYNC_SPAN] =
        MARKER(NAME(async_span.name), GROUP(async_span.group), VALUE(async_span.key),
               TIME(async_span.begin), CHOICE(async_span.incomplete, 18, ACROSS_GAP),
               ID(async_span.end_tid, 16)),
    [EVENT_MAKE_ASYNC] = MARKER(ASYNC),
    [EVENT_THREAD_NAME] = MARKER(NAME(thread_name)),
    [EVENT_SILENT] = LIST(COST),
    [EVENT_DROPPED] = LIST(COST),
    [EVENT_ASYNC_ENTER] = MARKER(ASYNC),
    [EVENT_ASYNC_LEAVE] = LIST(FLAG(leave.is_inexact, 18), COST),

    [EVENT_THREAD] = LIST(
        NAME(description.name), GROUP(description.process_name), STRING(description.host),
        NUMBER(description.real_pid, 3), NUMBER(description.real_tid, 4),
        FLAG(description.has_sched, 5), NUMBER(description.cpu, 10),
        FLAG(description.is_imported, 12), NUMBER(description.process, 14),
        NUMBER(description.pid, 15), NUMBER(description.tid, 16), FLAG(description.is_named, 18),
        FLAG(description.is_seen_from_exec, 1), FLAG(description.is_unmarked, 17)),
    [EVENT_GAP] = LIST(GAP),
    [EVENT_CGROUP] = LIST(STRING(cgroup)),
    [EVENT_EXEC] = NOTHING,
    [EVENT_THREAD_EXIT] = LIST(FLAG(thread_exit.is_inferred, 18)),
    [EVENT_PROCESS_EXIT] = LIST(CHOICE(process_exit.wait_status, 1, UINT16_MAX),
                                NUMBER(process_exit.process, 14), ID(process_exit.pid, 15)),
    [EVENT_BLIND] = LIST(LONG_NAME(blind.file), STRING(blind.reason), ID(blind.pid, 15),
                         TIME(blind.until), FLAG(blind.is_before_window, 18)),
    [EVENT_HOST] = LIST(NAME(host.name), STRING(host.kernel), NUMBER(host.wall, 1),
                        FLAG(host.has_private_flows, 18)),

    [EVENT_OFF_CPU] = LIST(SWITCH, CHOICE(cpu_switch.next, 18, ACTIVITY_UNINTERRUPTIBLE)),
    [EVENT_ON_CPU] = LIST(SWITCH),
    [EVENT_TICK] = LIST(NUMBER(tick.cpu_time, 1)),
    [EVENT_WAKE] = LIST(NAME(waker.name), CPU(waker.cpu), ID(waker.pid, 15), ID(waker.tid, 16)),
    [EVENT_WAIT] = LIST(TIME(wait.until), NUMBER(wait.weight, 1)),
    [EVENT_STACK] =
        LIST(FRAMES(stack.frames), NAME(stack.on), GROUP(stack.call), ID(stack.pid, 15)),
    [EVENT_SAMPLE] = LIST(NUMBER(sample.period, 1), NUMBER(sample.lost, 3), CPU(sample.cpu)),
    [EVENT_HOLD] =
        LIST(OTHER(hold.holder), FRAMES(hold.frames), EARLIER_TIME(hold.from), TIME(hold.until),
             ID(hold.waiter_pid, 14), FLAG(hold.is_lock, 18), FLAG(hold.is_last_reader, 12)),
    [EVENT_STALL] =
        LIST(OTHER(stall.rival), TIME(stall.until), CHOICE(stall.kind, 18, STALL_IDLE_CPU)),
    [EVENT_DEADLOCK] =
        LIST(NAME(deadlock.lock), GROUP(deadlock.name), FRAMES(deadlock.frames),
             EARLIER_TIME(deadlock.since), ID(deadlock.pid, 15), ID(deadlock.tid, 16),
             ID(deadlock.holder_tid, 4), ID(deadlock.first_tid, 5), FLAG(deadlock.is_new, 18)),
    [EVENT_STACK_PENDING] = LIST(ID(stack.pid, 15)),
    [EVENT_SCHED_GAP] = LIST(GAP),
    [EVENT_SLICE_CHECKPOINT] =
        LIST(NUMBER(slice_checkpoint.cpu_time, 1), SUMS(slice_checkpoint.sums),
             CPU(slice_checkpoint.cpu), FLAG(slice_checkpoint.missed_wake, 12),
             TIME(slice_checkpoint.earliest), FLAG(slice_checkpoint.is_inferred, 18)),
    [EVENT_SPAN_CHECKPOINT] = LIST(NUMBER(span_checkpoint.unknown, 1), SUMS(span_checkpoint.sums),
                                   FLAG(span_checkpoint.is_known, 18)),

    [EVENT_UNFIRED] = LIST(STRING(unfired.list), NUMBER(unfired.unlisted, 1)),
    [EVENT_OPTIONS] = LIST(STRING(options)),
    [EVENT_SKIPPED] = LIST(NUMBER(skipped.events, 1), NUMBER(skipped.arguments, 3)),
};

const struct member *schema_members(uint64_t kind)
{
    return kind < EVENT_KIND_COUNT ? lists[kind] : NULL;
}

size_t event_storage_size(const struct event *event)
{
    size_t size = event_readings(event) ? sizeof(struct measurements) : 0;

    for (const struct member *member = lists[event->kind]; member->type; member++)
        size += member->type == MEMBER_STRING ? member_string(event, member)->size : 0;
    return (size + 7) & ~(size_t)7;
}

struct event event_copy(const struct event *event, void *storage)
{
    struct event copy = *event;
    char *cursor = storage;

    if (event_readings(event)) {
        copy.edge.readings = memcpy(cursor, event->edge.readings, sizeof(struct measurements));
        cursor += sizeof(struct measurements);
    }
    for (const struct member *member = lists[event->kind]; member->type; member++) {
        if (member->type == MEMBER_STRING)
            *member_string(&copy, member) = text_copy(&cursor, *member_string(event, member));
    }
    return copy;
}
