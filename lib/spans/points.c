/* Markers that have no duration: instants, log lines, snapshots and counters. */
#include "lib/spans/state.h"

#include <math.h>

static struct point point_of(const struct thread *thread, const struct event *event)
{
    return (struct point){.name = event->name.data ? event->name : UNKNOWN_NAME,
                          .group = event->group.size ? event->group : DEFAULT_GROUP,
                          .time = event->time,
                          .pid = thread->process->pid,
                          .tid = thread->tid,
                          .depth = thread->depth,
                          .is_log = event->kind == EVENT_LOG};
}

/* A log line shares the fate of its span; a snapshot is shown whatever its name. */
static bool is_wanted(const struct builder *builder, struct thread *thread,
                      const struct event *event, const struct point *point)
{
    const struct filter *filter = builder->filter;

    if (!in_range(builder, event->time, event->time))
        return false;
    if (event->kind == EVENT_SNAPSHOT)
        return true;
    if (event->paused || (filter->depth && thread->depth > filter->depth))
        return false;
    if (event->kind == EVENT_LOG && thread->depth)
        return thread_top(thread)->label->kept;
    return filter_keeps(filter, point->name, point->group);
}

static void note_snapshot(struct snapshots *snapshots, const struct point *point)
{
    char *cursor = snapshots->reason;

    if (snapshots->count++ && snapshots->time <= point->time)
        return;
    snapshots->time = point->time;
    snapshots->pid = point->pid;
    snapshots->tid = point->tid;
    snapshots->size = text_copy(&cursor, point->value->string).size;
}

void points_instant(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct point point = point_of(thread, event);
    struct argument text = {.type = VALUE_STRING, .key = TEXT("text")};
    uint64_t events = 1 + (thread->next ? thread->next->events : 0);

    if (event->hint == HINT_FOR_NEXT)
        return;
    /* Even for a point that is left out, or a filter would move the spans around it. */
    point.time = thread_tick(thread, event->time);
    if (event->kind != EVENT_INSTANT) {
        bool is_log = event->kind == EVENT_LOG;
        text.string = is_log ? event->text : event->name;
        point.name = is_log ? TEXT("log") : TEXT("snapshot");
        point.group = OWN_GROUP;
        point.value = &text;
    } else if (thread->next) {
        point.value = thread->next->arguments;
    }
    if (!is_wanted(builder, thread, event, &point)) {
        builder->totals.filtered += events;
    } else if (thread->depth > MAX_DRAWN_DEPTH) {
        count_capped(builder, CAP_DEPTH, events);
    } else {
        struct frame *top = thread_top(thread);
        top->first_child = earlier(top->first_child, point.time);
        if (event->kind == EVENT_SNAPSHOT)
            note_snapshot(&builder->snapshots, &point);
        EMIT(builder, instant, &point);
    }
    frame_drop_held(builder, thread);
}

void points_counter(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct point point = point_of(thread, event);
    struct argument value = argument_of(event);

    value.key = TEXT("value");
    point.value = &value;
    if (event->paused || !in_range(builder, event->time, event->time) ||
        !filter_keeps(builder->filter, point.name, point.group))
        builder->totals.filtered++;
    else if (value.type == VALUE_DOUBLE && !isfinite(value.real))
        count_capped(builder, CAP_VALUES, 1);
    else
        EMIT(builder, counter, &point);
}
