/* Markers that have no duration: instants, log lines, snapshots and counters. */
#include "lib/spans/parts.h"

#include <math.h>

static struct point point_of(const struct thread *thread, uint64_t time, struct text name,
                             struct text group)
{
    return (struct point){.name = name.data ? name : UNKNOWN_NAME,
                          .group = group.size ? group : DEFAULT_GROUP,
                          .time = time,
                          .pid = thread->process->pid,
                          .tid = thread->tid,
                          .depth = thread->depth};
}

/* A log line shares the fate of its span; a snapshot is shown whatever its name. */
static bool is_wanted(struct thread *thread, const struct event *event, const struct point *point)
{
    const struct filter *filter = thread->builder->filter;

    if (!in_range(thread->builder, event->time, event->time))
        return false;
    if (event->kind == EVENT_SNAPSHOT)
        return true;
    if (event->is_paused || (filter->depth && thread->depth > filter->depth) ||
        !selection_covers(thread, thread->depth, event->time))
        return false;
    if (event->kind == EVENT_LOG && thread->depth)
        return thread_top(thread)->label->is_kept;
    return filter_keeps(filter, point->name, point->group);
}

void points_instant(struct thread *thread, const struct event *event)
{
    /* Even for a point that is left out, or a filter would move the spans around it. */
    uint64_t time = thread_tick(thread, event->time);
    uint64_t events = 1 + thread->pending.events;
    bool is_log = event->kind == EVENT_LOG;
    struct argument text = string_argument(TEXT("text"), is_log ? event->log : event->snapshot);
    struct point point;

    if (event->kind == EVENT_INSTANT) {
        point = point_of(thread, time, event->instant.name, event->instant.group);
        point.arguments = thread->pending.first;
        point.location = event->place.location;
    } else {
        point = point_of(thread, time, is_log ? TEXT("log") : TEXT("snapshot"), OWN_GROUP);
        point.arguments = &text;
        point.is_log = is_log;
        point.is_snapshot = !is_log;
    }
    if (!is_wanted(thread, event, &point)) {
        thread->builder->totals->filtered += events;
    } else if (thread->depth > MAX_DRAWN_DEPTH) {
        count_capped(thread->builder->totals, CAP_DEPTH, events);
    } else {
        struct frame *top = thread_top(thread);

        top->first_child = earlier(top->first_child, point.time);
        point.owner = thread_visit(thread) ? thread_visit(thread)->owner : NULL;
        EMIT(thread->builder, instant, &point);
    }
    arguments_move(thread->process, NULL, &thread->pending);
}

void points_counter(struct thread *thread, const struct event *event)
{
    struct builder *builder = thread->builder;
    const struct counter_event *counter = &event->counter;
    struct point point = point_of(thread, event->time, counter->name, counter->group);
    struct argument value = {.key = TEXT("value"), .value = counter->value};

    point.arguments = &value;
    if (event->is_paused || !in_range(builder, event->time, event->time) ||
        !filter_keeps(builder->filter, point.name, point.group) ||
        !selection_covers(thread, thread->depth, event->time))
        builder->totals->filtered++;
    else if (counter->value.type == VALUE_DOUBLE && !isfinite(counter->value.real))
        count_capped(builder->totals, CAP_VALUES, 1);
    else
        EMIT(builder, counter, &point);
}
