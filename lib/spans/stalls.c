/* --sched: why a runnable thread had no CPU, and where among its spans that was. */
#include "lib/spans/parts.h"

static enum stall_place place_of(struct thread *thread)
{
    if (!thread->is_marked)
        return STALLED_UNMARKED;
    if (thread_visit(thread))
        return STALLED_IN_SPAN;
    return !thread->depth                       ? STALLED_BETWEEN_SPANS
           : thread_top(thread)->label->is_idle ? STALLED_IN_IDLE_SPAN
                                                : STALLED_IN_SPAN;
}

static void emit(struct thread *thread, struct stall *stall)
{
    stall->place = place_of(thread);
    stall->pid = thread->process->pid;
    stall->tid = thread->tid;
    if (!thread->process->paused_since && in_range(thread->builder, stall->begin, stall->end) &&
        (thread->was_selected || !thread->builder->selects))
        EMIT(thread->builder, stall, stall);
}

void stalls_add(struct thread *thread, const struct event *event)
{
    struct schedule *schedule = thread->schedule;
    struct stall stall = {.kind = event->stall.kind,
                          .begin = later(event->time, thread->builder->totals->start),
                          .end = event->stall.until,
                          .rival = given_names_apply(thread->builder, event->stall.rival)};
    char *cursor = schedule->stall_names;

    if (stall.begin >= stall.end)
        return;
    stall.time = stall.end - stall.begin;
    emit(thread, &stall);
    if (stall.time <= schedule->stall.time)
        return;
    schedule->stall = stall;
    schedule->stall.rival.name = text_copy(&cursor, stall.rival.name);
    schedule->stall.rival.process_name = text_copy(&cursor, stall.rival.process_name);
}

void stalls_add_stolen(struct thread *thread, uint64_t begin, uint64_t end, uint64_t time)
{
    emit(thread, &(struct stall){STALL_STOLEN, .begin = begin, .end = end, .time = time});
}
