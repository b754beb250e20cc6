/*
 * --sched: one thread's time slices on a CPU, and from them the times of its spans.
 *
 * CPU time at a marker is the kernel's count when the time slice began, plus the time since.
 * Summing the time slices' lengths instead would be far out where switches are frequent, as the
 * kernel's clock does not change hands at the tracepoint. Timer ticks correct it for what a
 * hypervisor or interrupts take meanwhile. Blocked time runs from leaving the CPU to being woken,
 * and runnable time is the rest. Where the kernel skips a switch, only the stretch that it leaves
 * in doubt is unknown.
 */
#include "lib/spans/parts.h"

/* CPU time that falls this far short of a time slice went to a hypervisor or interrupts. */
#define NOTABLE_THEFT (50 * MICROSECOND)
/* With --fast, markers go by another clock than switches, and may seem to be this much later. */
#define CLOCK_SLACK (20 * MICROSECOND)

void schedule_start(struct thread *thread, uint32_t cpu)
{
    /* Not from the budget, since the cap on threads bounds it. */
    thread->schedule = calloc(1, sizeof *thread->schedule);
    if (thread->schedule)
        thread->schedule->cpu = cpu;
    thread->builder->totals->measured |= SCHED_MEASUREMENTS;
}

void schedule_free(struct thread *thread)
{
    budget_free(thread->process, thread->schedule->begins);
    free(thread->schedule);
}

void schedule_lose(struct thread *thread, uint64_t until)
{
    thread->schedule->whole_from = later(thread->schedule->whole_from, until + 1);
}

uint64_t schedule_blocked_since(const struct thread *thread)
{
    const struct time_slice *slice = last_slice(thread->schedule);

    return slice && slice->end != NOT_YET && slice->woken == NOT_YET ? slice->end : 0;
}

static uint64_t whole_from(const struct thread *thread)
{
    return later(thread->builder->switches_whole_from, thread->schedule->whole_from);
}

/* The CPU time in the first `ran` nanoseconds of a time slice. */
static uint64_t share_of(const struct time_slice *slice, uint64_t ran)
{
    uint64_t whole = earlier(slice->kept_pace, slice->charged);

    if (!slice->shared || ran <= whole)
        return ran;
    return whole + (uint64_t)((unsigned __int128)(slice->charged - whole) * (ran - whole) /
                              (slice->end - slice->begin - whole));
}

static struct sched_counts read_slice(const struct time_slice *slice, uint64_t time)
{
    struct sched_counts counts = slice->start;

    if (time <= slice->end) {
        counts.cpu += share_of(slice, time - slice->begin);
        return counts;
    }
    counts.cpu += slice->charged;
    counts.blocked += earlier(time, slice->woken) - slice->end;
    counts.unknown += slice->next == ACTIVITY_UNKNOWN ? time - slice->end : 0;
    counts.switches++;
    return counts;
}

static struct sched_counts read_at(const struct schedule *schedule, uint64_t time)
{
    for (uint64_t age = 1; age <= earlier(schedule->slice_count, KEPT_SLICES); age++) {
        const struct time_slice *slice =
            &schedule->slices[(schedule->slice_count - age) % KEPT_SLICES];

        if (slice->begin <= time)
            return read_slice(slice, time);
    }
    return (struct sched_counts){.known = false};
}

static void emit(struct thread *thread, struct thread_state stretch)
{
    stretch.begin = later(stretch.begin, thread->builder->totals->start);
    stretch.pid = thread->process->pid;
    stretch.tid = thread->tid;
    stretch.cpu = thread->schedule->cpu;
    stretch.thread_name = task_name_text(&thread->name);
    if (stretch.begin < stretch.end && in_range(thread->builder, stretch.begin, stretch.end) &&
        (thread->was_selected || !thread->builder->selects))
        EMIT(thread->builder, thread_state, &stretch);
}

static void draw_unknown(struct thread *thread, uint64_t until)
{
    uint64_t from = thread->schedule->drawn_to;

    if (from && from < until)
        emit(thread, (struct thread_state){.begin = from, .end = until});
}

static void draw(struct thread *thread, struct thread_state stretch)
{
    uint64_t paused_since = thread->process->paused_since;

    if (stretch.begin < whole_from(thread) || stretch.begin < thread->schedule->drawn_to ||
        (paused_since && stretch.begin >= paused_since))
        return;
    draw_unknown(thread, stretch.begin);
    emit(thread, stretch);
    thread->schedule->drawn_to = stretch.end;
}

static void draw_running(struct thread *thread, const struct time_slice *slice)
{
    draw(thread, (struct thread_state){.activity = ACTIVITY_RUNNING,
                                       .next = slice->next,
                                       .begin = slice->begin - slice->ran_before,
                                       .end = slice->end});
}

static void draw_time_off(struct thread *thread, const struct time_slice *slice, uint64_t until)
{
    struct schedule *schedule = thread->schedule;
    /* Perfetto can miss a wake-up that has the same time as the switch before it. */
    uint64_t asleep_until = slice->end + (slice->next != ACTIVITY_RUNNABLE);
    uint64_t woken = earlier(later(slice->woken, asleep_until), until);
    bool was_woken = schedule->has_waker && slice->next != ACTIVITY_RUNNABLE;

    if (slice->next == ACTIVITY_UNKNOWN)
        return;
    draw(thread, (struct thread_state){.activity = slice->next, .begin = slice->end, .end = woken});
    draw(thread, (struct thread_state){.activity = ACTIVITY_RUNNABLE,
                                       .begin = woken,
                                       .end = until,
                                       .waker = was_woken ? &schedule->waker : NULL,
                                       .stall = schedule->stall.time ? &schedule->stall : NULL});
}

static void add_slice(struct schedule *schedule, uint64_t time, uint64_t runtime)
{
    const struct time_slice *last = last_slice(schedule);
    struct sched_counts start =
        last ? read_slice(last, time) : (struct sched_counts){.known = true};

    schedule->slices[schedule->slice_count++ % KEPT_SLICES] =
        (struct time_slice){.begin = time, .end = NOT_YET, .woken = NOT_YET, .start = start};
    schedule->runtime = runtime;
    schedule->has_waker = false;
    schedule->stall.time = 0;
}

static void resume(struct thread *thread, uint64_t time, uint64_t runtime)
{
    struct time_slice *slice = last_slice(thread->schedule);

    if (slice) {
        time = later(time, slice->end + 1);
        /* It was woken while still on its way off the CPU, or else the kernel did not report it. */
        if (slice->woken == NOT_YET)
            slice->woken = thread->schedule->has_waker ? slice->end : time;
        draw_time_off(thread, slice, time);
    }
    add_slice(thread->schedule, time, runtime);
}

/* Some kernels now and then run no BPF program for a switch, so its record is not even lost. */
void schedule_seen_running(struct thread *thread, uint64_t time)
{
    struct schedule *schedule = thread->schedule;
    const struct time_slice *last = last_slice(schedule);
    uint64_t whole = whole_from(thread);

    if (!last || (last->begin < whole && time >= whole)) {
        add_slice(schedule, time, NOT_YET);
    } else if (time > last->end) {
        bool missed_wake = last->woken == NOT_YET && !schedule->has_waker;
        uint64_t earliest = last->woken == NOT_YET ? last->end : last->woken;

        resume(thread, time, schedule->runtime);
        last_slice(schedule)->inferred = true;
        last_slice(schedule)->earliest = earliest;
        last_slice(schedule)->missed_wake = missed_wake;
    }
}

/*
 * A thread's first marker may be preempted after taking its timestamp, so that the first thing we
 * hear of the thread is a later switch. The marker shows that it was running before that.
 */
static void backdate_first_slice(struct schedule *schedule, uint64_t time)
{
    struct time_slice *first = &schedule->slices[0];

    if (!schedule->slice_count || schedule->slice_count > KEPT_SLICES || time >= first->begin ||
        first->end != first->begin)
        return;
    uint64_t ran = first->begin - time;

    first->begin = time;
    first->charged += ran;
    for (uint64_t i = 1; i < schedule->slice_count; i++)
        schedule->slices[i].start.cpu += ran;
}

void schedule_see_marker(struct thread *thread, const struct event *event)
{
    uint64_t time = later(thread->clock, event->time);
    uint64_t blocked_since = schedule_blocked_since(thread);

    /* An argument for the next marker comes with that one, which is the evidence. */
    bool is_evidence = !event->is_replayed && event->kind != EVENT_SILENT &&
                       (event->kind != EVENT_ARGUMENT || event->argument.owner == OWNER_OPEN_SPAN);
    if (is_evidence && thread->is_fresh)
        backdate_first_slice(thread->schedule, time);
    if (is_evidence && (blocked_since <= whole_from(thread) || time > blocked_since + CLOCK_SLACK))
        schedule_seen_running(thread, time);
}

/* Spans that began during the time slice must bear only their share of what it was charged. */
static void reread_begins(struct thread *thread, const struct time_slice *slice)
{
    struct schedule *schedule = thread->schedule;

    for (uint32_t depth = (uint32_t)earlier(thread->depth, schedule->capacity); depth; depth--) {
        uint64_t begin = thread->frames[depth - 1].fired;

        if (begin < slice->begin || begin > slice->end)
            return;
        schedule->begins[depth - 1].cpu = read_slice(slice, begin).cpu;
    }
}

static bool was_stolen_from(uint64_t length, uint64_t charged)
{
    return length > NOTABLE_THEFT && charged < length - NOTABLE_THEFT;
}

static void charge(struct thread *thread, struct time_slice *slice, uint64_t runtime)
{
    uint64_t before = thread->schedule->runtime;
    uint64_t length = slice->end - slice->begin;

    /* The kernel's count is stale in mid-slice, so one whose start we missed goes by the clock. */
    slice->charged = runtime >= before ? runtime - before : length;
    if (slice->inferred && slice->charged > length) {
        slice->start.cpu += slice->charged - length;
        slice->charged = length;
    }
    if (!slice->inferred && slice->next != ACTIVITY_UNKNOWN &&
        was_stolen_from(length, slice->charged))
        stalls_add_stolen(thread, slice->begin + earlier(slice->kept_pace, slice->charged),
                          slice->end, length - slice->charged);
    slice->shared = slice->inferred || was_stolen_from(length, slice->charged);
    if (slice->shared)
        reread_begins(thread, slice);
    slice->inferred = false;
    thread->schedule->runtime = runtime;
}

static void leave_cpu(struct thread *thread, const struct event *event)
{
    struct schedule *schedule = thread->schedule;
    struct time_slice *slice = last_slice(schedule);

    if (slice && slice->end < event->time && slice->begin >= whole_from(thread)) {
        /* Its CPU time says when it came back. */
        uint64_t ran =
            earlier(event->cpu_switch.cpu_time - schedule->runtime, event->time - slice->end - 1);
        schedule_seen_running(thread, event->time - ran);
    }
    schedule_seen_running(thread, event->time);
    slice = last_slice(schedule);
    if (slice->end != NOT_YET)
        return;
    slice->end = later(event->time, slice->begin);
    slice->next =
        event->cpu_switch.next > ACTIVITY_RUNNABLE ? event->cpu_switch.next : ACTIVITY_RUNNABLE;
    slice->woken = slice->next == ACTIVITY_RUNNABLE ? slice->end : NOT_YET;
    charge(thread, slice, event->cpu_switch.cpu_time);
    schedule->cpu = event->cpu_switch.cpu;
    draw_running(thread, slice);
}

/* Spans that end before the next switch must not count stolen time as their own. */
static void tick(struct thread *thread, const struct event *event)
{
    struct schedule *schedule = thread->schedule;
    struct time_slice *slice = last_slice(schedule);

    if (!slice || slice->end != NOT_YET || slice->inferred || event->time <= slice->begin ||
        slice->begin < whole_from(thread))
        return;
    uint64_t length = event->time - slice->begin;

    /* Where we missed the count at its start, the time slice goes by the clock up to here. */
    if (event->tick.cpu_time < schedule->runtime)
        schedule->runtime = event->tick.cpu_time - earlier(length, event->tick.cpu_time);
    if (!was_stolen_from(length, event->tick.cpu_time - schedule->runtime)) {
        slice->kept_pace = length;
        return;
    }
    slice->end = slice->woken = event->time;
    slice->next = ACTIVITY_RUNNING;
    charge(thread, slice, event->tick.cpu_time);
    add_slice(schedule, event->time, event->tick.cpu_time);
    last_slice(schedule)->ran_before = slice->ran_before + length;
}

/* We missed its leaving. Its CPU time says how long it ran, but not what it did after that. */
static void end_missed(struct thread *thread, struct time_slice *slice, const struct event *next)
{
    uint64_t before = thread->schedule->runtime;
    uint64_t ran = next->cpu_switch.cpu_time >= before
                       ? earlier(next->cpu_switch.cpu_time - before, next->time)
                       : 0;
    uint64_t end = earlier(later(slice->begin + ran, thread->clock), next->time);

    slice->end = slice->woken = later(end, slice->begin);
    slice->next = ACTIVITY_UNKNOWN;
    charge(thread, slice, next->cpu_switch.cpu_time);
}

static void get_cpu(struct thread *thread, const struct event *event)
{
    struct schedule *schedule = thread->schedule;
    struct time_slice *slice = last_slice(schedule);

    if (slice && slice->inferred && event->cpu_switch.cpu_time == schedule->runtime) {
        /* Its record was only late, or a marker's clock a little out. */
        slice->inferred = false;
        draw(thread, (struct thread_state){.activity = ACTIVITY_RUNNABLE,
                                           .begin = slice->begin,
                                           .end = later(slice->begin, event->time)});
        slice->begin = later(slice->begin, event->time);
    } else if (slice && slice->end == NOT_YET) {
        end_missed(thread, slice, event);
        resume(thread, event->time, event->cpu_switch.cpu_time);
    } else {
        resume(thread, event->time, event->cpu_switch.cpu_time);
    }
    schedule->cpu = event->cpu_switch.cpu;
}

static void wake(struct schedule *schedule, const struct event *event)
{
    struct time_slice *slice = last_slice(schedule);
    struct text name = {event->waker.name.data,
                        earlier(event->waker.name.size, sizeof schedule->waker_name)};
    char *cursor = schedule->waker_name;

    if (!slice || slice->woken != NOT_YET)
        return;
    if (slice->end != NOT_YET)
        slice->woken = later(event->time, slice->end);
    schedule->waker = event->waker;
    schedule->waker.name = text_copy(&cursor, name);
    schedule->has_waker = true;
}

static void restore_span(struct thread *thread, const struct span_checkpoint_event *saved)
{
    struct sched_sums sums = saved->sums;

    /* Unknown time counts from the checkpoint's time slice, so the span's count is below zero. */
    if (thread->depth && thread->depth <= thread->schedule->capacity && !thread->overflow)
        thread->schedule->begins[thread->depth - 1] = (struct sched_counts){
            sums.cpu, sums.blocked, sums.switches, saved->is_known, -saved->unknown};
}

static void restore_slice(struct schedule *schedule, const struct event *event)
{
    const struct slice_checkpoint_event *saved = &event->slice_checkpoint;
    struct time_slice *slice = &schedule->slices[0];

    schedule->slice_count = 0;
    add_slice(schedule, event->time, saved->cpu_time);
    slice->start = (struct sched_counts){saved->sums.cpu, saved->sums.blocked, saved->sums.switches,
                                         .known = true};
    slice->inferred = saved->is_inferred;
    slice->earliest = saved->earliest;
    slice->missed_wake = saved->missed_wake;
    schedule->cpu = saved->cpu;
}

void schedule_apply(struct thread *thread, const struct event *event)
{
    if (event->kind == EVENT_OFF_CPU)
        leave_cpu(thread, event);
    else if (event->kind == EVENT_ON_CPU)
        get_cpu(thread, event);
    else if (event->kind == EVENT_TICK)
        tick(thread, event);
    else if (event->kind == EVENT_WAKE)
        wake(thread->schedule, event);
    else if (event->kind == EVENT_STALL)
        stalls_add(thread, event);
    else if (event->kind == EVENT_SLICE_CHECKPOINT)
        restore_slice(thread->schedule, event);
    else if (event->kind == EVENT_SPAN_CHECKPOINT)
        restore_span(thread, &event->span_checkpoint);
}

void schedule_begin_span(struct thread *thread)
{
    struct schedule *schedule = thread->schedule;

    while (thread->depth > schedule->capacity &&
           budget_grow(thread->process, &schedule->begins, &schedule->capacity,
                       sizeof *schedule->begins))
        continue;
    if (thread->depth <= schedule->capacity)
        schedule->begins[thread->depth - 1] = read_at(schedule, thread->clock);
}

struct sched_counts schedule_read(const struct thread *thread, uint64_t time)
{
    return read_at(thread->schedule, time);
}

bool schedule_since(const struct thread *thread, struct sched_counts begin, uint64_t from,
                    uint64_t until, struct sched_counts *rise)
{
    const struct time_slice *slice = last_slice(thread->schedule);
    struct sched_counts end = read_at(thread->schedule, until);

    if (slice && slice->inferred && from < slice->begin && until >= slice->begin) {
        uint64_t in_doubt = slice->begin - earlier(later(slice->earliest, from), slice->begin);

        end.unknown += in_doubt;
        end.blocked -= slice->missed_wake ? earlier(in_doubt, end.blocked) : 0;
    }
    *rise = (struct sched_counts){.cpu = later(end.cpu, begin.cpu) - begin.cpu,
                                  .blocked = later(end.blocked, begin.blocked) - begin.blocked,
                                  .switches = end.switches - begin.switches,
                                  .unknown = end.unknown - begin.unknown};
    return begin.known && end.known && from >= whole_from(thread);
}

bool schedule_end_span(struct thread *thread, struct measurements *measured)
{
    struct schedule *schedule = thread->schedule;
    uint64_t fired = thread_top(thread)->fired;
    struct sched_counts rise;

    if (thread->depth > schedule->capacity ||
        !schedule_since(thread, schedule->begins[thread->depth - 1], fired, thread->clock, &rise))
        return false;
    measurements_fit_times(measured, thread->clock - fired,
                           (struct sched_sums){rise.cpu, rise.blocked, rise.switches},
                           rise.unknown);
    return true;
}

void schedule_cut(struct thread *thread, uint64_t time, bool exited)
{
    struct schedule *schedule = thread->schedule;
    struct time_slice *slice = last_slice(schedule);

    if (slice && slice->end == NOT_YET) {
        slice->end = later(time, slice->begin);
        slice->next = exited ? ACTIVITY_EXITED : ACTIVITY_UNKNOWN;
        draw_running(thread, slice);
    } else if (slice) {
        draw_time_off(thread, slice, later(time, slice->end));
    }
    draw_unknown(thread, time);
    schedule->drawn_to = later(schedule->drawn_to, time);
    schedule->slice_count = 0;
}
