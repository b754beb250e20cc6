/* The inverse of schedule.c: the events that bring a new thread to the same state. */
#include "lib/spans/schedule.h"

uint32_t schedule_cpu(const struct thread *thread)
{
    return thread->schedule->cpu;
}

static struct sched_sums sums_of(struct reading reading)
{
    return (struct sched_sums){reading.cpu, reading.blocked, reading.switches};
}

static struct event turn_of(const struct schedule *schedule, const struct turn *turn)
{
    return (struct event){
        .kind = EVENT_CARRIED_TURN,
        .cpu = schedule->cpu,
        .time = turn->begin,
        .number = turn->charged <= schedule->runtime ? schedule->runtime - turn->charged : NOT_YET,
        .sums = sums_of(turn->start),
        .until = turn->inferred ? turn->earliest : 0,
        .hint = !turn->inferred     ? HINT_NONE
                : turn->missed_wake ? HINT_SLEEPS
                                    : HINT_NO_BEGIN};
}

static struct event tick_of(const struct event *start, uint64_t kept_pace)
{
    return (struct event){
        .kind = EVENT_TICK, .time = start->time + kept_pace, .number = start->number + kept_pace};
}

static struct event leaving_of(const struct schedule *schedule, const struct turn *turn)
{
    return (struct event){.kind = EVENT_OFF_CPU,
                          .cpu = schedule->cpu,
                          .time = turn->end,
                          .number = schedule->runtime,
                          .hint = turn->next == ACTIVITY_SLEEPING          ? HINT_SLEEPS
                                  : turn->next == ACTIVITY_UNINTERRUPTIBLE ? HINT_UNINTERRUPTIBLE
                                                                           : HINT_NONE};
}

static struct event wake_of(const struct waker *waker, uint64_t time)
{
    return (struct event){.kind = EVENT_WAKE,
                          .cpu = waker->cpu,
                          .time = time,
                          .name = waker->name,
                          .pid = waker->pid,
                          .tid = waker->tid};
}

size_t schedule_restate(const struct thread *thread, struct event events[MAX_TURN_EVENTS])
{
    struct schedule *schedule = thread->schedule;
    const struct turn *turn = last_turn(schedule);
    size_t count = 0;

    if (!turn)
        return 0;
    events[count++] = turn_of(schedule, turn);
    if (turn->kept_pace)
        events[count++] = tick_of(&events[0], turn->kept_pace);
    if (schedule->has_waker && turn->woken == NOT_YET)
        events[count++] = wake_of(&schedule->waker, turn->begin);
    if (turn->end != NOT_YET)
        events[count++] = leaving_of(schedule, turn);
    if (schedule->has_waker && turn->woken != NOT_YET)
        events[count++] = wake_of(&schedule->waker, turn->woken);
    for (size_t i = 0; i < count; i++)
        events[i].thread = thread->serial;
    return count;
}

struct event schedule_restate_span(const struct thread *thread, uint32_t index)
{
    struct schedule *schedule = thread->schedule;
    const struct turn *turn = last_turn(schedule);
    struct reading begin =
        index < schedule->capacity ? schedule->begins[index] : (struct reading){.known = false};

    return (struct event){.kind = EVENT_CARRIED_SUMS,
                          .thread = thread->serial,
                          .time = thread->frames[index].fired,
                          .number = turn && begin.known ? turn->start.unknown - begin.unknown : 0,
                          .sums = sums_of(begin),
                          .hint = begin.known ? HINT_NONE : HINT_NO_BEGIN};
}
