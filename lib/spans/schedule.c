/*
 * --sched: one thread's turns on a CPU, and from them the times of its spans.
 *
 * CPU time at a marker is the kernel's count when the turn began, plus the time since. Summing the
 * turns' lengths instead would be far out where switches are frequent, as the kernel's clock does
 * not change hands at the tracepoint. Timer ticks correct it for what a hypervisor or interrupts
 * take meanwhile. Blocked time runs from leaving the CPU to being woken, and runnable time is the
 * rest. Where the kernel skips a switch, only the stretch that it leaves in doubt is unknown.
 */
#include "lib/spans/schedule.h"

/* A turn that is charged this much less than its length lost time to a hypervisor or interrupts. */
#define NOTABLE_THEFT (50 * MICROSECOND)
/* With --fast, markers go by another clock than switches, and may seem to be this much later. */
#define CLOCK_SLACK (20 * MICROSECOND)

void schedule_start(struct builder *builder, struct thread *thread, uint32_t cpu)
{
    /* Not from the budget, since the cap on threads bounds it. */
    thread->schedule = calloc(1, sizeof *thread->schedule);
    if (thread->schedule)
        thread->schedule->cpu = cpu;
    builder->totals.has_sched = true;
}

void schedule_free(struct builder *builder, struct thread *thread)
{
    budget_free(builder, thread->process, thread->schedule->begins);
    free(thread->schedule);
}

void schedule_lose(struct thread *thread, uint64_t until)
{
    thread->schedule->whole_from = later(thread->schedule->whole_from, until + 1);
}

uint64_t schedule_blocked_since(const struct thread *thread)
{
    const struct turn *turn = last_turn(thread->schedule);

    return turn && turn->end != NOT_YET && turn->woken == NOT_YET ? turn->end : 0;
}

static uint64_t whole_from(const struct builder *builder, const struct thread *thread)
{
    return later(builder->switches_whole_from, thread->schedule->whole_from);
}

/* The CPU time in the first `ran` nanoseconds of a turn. */
static uint64_t share_of(const struct turn *turn, uint64_t ran)
{
    uint64_t whole = earlier(turn->kept_pace, turn->charged);

    if (!turn->shared || ran <= whole)
        return ran;
    return whole + (uint64_t)((unsigned __int128)(turn->charged - whole) * (ran - whole) /
                              (turn->end - turn->begin - whole));
}

static struct reading read_turn(const struct turn *turn, uint64_t time)
{
    struct reading reading = turn->start;

    if (time <= turn->end) {
        reading.cpu += share_of(turn, time - turn->begin);
        return reading;
    }
    reading.cpu += turn->charged;
    reading.blocked += earlier(time, turn->woken) - turn->end;
    reading.unknown += turn->next == ACTIVITY_UNKNOWN ? time - turn->end : 0;
    reading.switches++;
    return reading;
}

static struct reading read_at(const struct schedule *schedule, uint64_t time)
{
    for (uint64_t age = 1; age <= earlier(schedule->turn_count, KEPT_TURNS); age++) {
        const struct turn *turn = &schedule->turns[(schedule->turn_count - age) % KEPT_TURNS];

        if (turn->begin <= time)
            return read_turn(turn, time);
    }
    return (struct reading){.known = false};
}

static void emit(struct builder *builder, struct thread *thread, struct stint stint)
{
    stint.begin = later(stint.begin, builder->totals.start);
    stint.pid = thread->process->pid;
    stint.tid = thread->tid;
    stint.cpu = thread->schedule->cpu;
    stint.thread_name = (struct text){thread->name.data, thread->name.size};
    if (stint.begin < stint.end && in_range(builder, stint.begin, stint.end))
        EMIT(builder, stint, &stint);
}

static void draw_unknown(struct builder *builder, struct thread *thread, uint64_t until)
{
    uint64_t from = thread->schedule->drawn_to;

    if (from && from < until)
        emit(builder, thread, (struct stint){.begin = from, .end = until});
}

static void draw(struct builder *builder, struct thread *thread, struct stint stint)
{
    uint64_t paused_since = thread->process->paused_since;

    if (stint.begin < whole_from(builder, thread) || stint.begin < thread->schedule->drawn_to ||
        (paused_since && stint.begin >= paused_since))
        return;
    draw_unknown(builder, thread, stint.begin);
    emit(builder, thread, stint);
    thread->schedule->drawn_to = stint.end;
}

static void draw_running(struct builder *builder, struct thread *thread, const struct turn *turn)
{
    draw(builder, thread,
         (struct stint){.activity = ACTIVITY_RUNNING,
                        .next = turn->next,
                        .begin = turn->begin - turn->ran_before,
                        .end = turn->end});
}

static void draw_time_off(struct builder *builder, struct thread *thread, const struct turn *turn,
                          uint64_t until)
{
    struct schedule *schedule = thread->schedule;
    uint64_t woken = earlier(turn->woken, until);
    bool was_woken = schedule->has_waker && turn->next != ACTIVITY_RUNNABLE;

    if (turn->next == ACTIVITY_UNKNOWN)
        return;
    draw(builder, thread, (struct stint){.activity = turn->next, .begin = turn->end, .end = woken});
    draw(builder, thread,
         (struct stint){.activity = ACTIVITY_RUNNABLE,
                        .begin = woken,
                        .end = until,
                        .waker = was_woken ? &schedule->waker : NULL});
}

static void add_turn(struct schedule *schedule, uint64_t time, uint64_t runtime)
{
    const struct turn *last = last_turn(schedule);
    struct reading start = last ? read_turn(last, time) : (struct reading){.known = true};

    schedule->turns[schedule->turn_count++ % KEPT_TURNS] =
        (struct turn){.begin = time, .end = NOT_YET, .woken = NOT_YET, .start = start};
    schedule->runtime = runtime;
    schedule->has_waker = false;
}

static void resume(struct builder *builder, struct thread *thread, uint64_t time, uint64_t runtime)
{
    struct turn *turn = last_turn(thread->schedule);

    if (turn) {
        time = later(time, turn->end + 1);
        /* It was woken while still on its way off the CPU, or else the kernel did not report it. */
        if (turn->woken == NOT_YET)
            turn->woken = thread->schedule->has_waker ? turn->end : time;
        draw_time_off(builder, thread, turn, time);
    }
    add_turn(thread->schedule, time, runtime);
}

/* Some kernels now and then run no BPF program for a switch, so its record is not even lost. */
void schedule_seen_running(struct builder *builder, struct thread *thread, uint64_t time)
{
    struct schedule *schedule = thread->schedule;
    const struct turn *last = last_turn(schedule);
    uint64_t whole = whole_from(builder, thread);

    if (!last || (last->begin < whole && time >= whole)) {
        add_turn(schedule, time, NOT_YET);
    } else if (time > last->end) {
        bool missed_wake = last->woken == NOT_YET && !schedule->has_waker;
        uint64_t earliest = last->woken == NOT_YET ? last->end : last->woken;

        resume(builder, thread, time, schedule->runtime);
        last_turn(schedule)->inferred = true;
        last_turn(schedule)->earliest = earliest;
        last_turn(schedule)->missed_wake = missed_wake;
    }
}

void schedule_see_marker(struct builder *builder, struct thread *thread, const struct event *event)
{
    uint64_t time = later(thread->clock, event->time);
    uint64_t blocked_since = schedule_blocked_since(thread);

    if (event->hint != HINT_CARRIED && event->hint != HINT_FOR_NEXT &&
        (blocked_since <= whole_from(builder, thread) || time > blocked_since + CLOCK_SLACK))
        schedule_seen_running(builder, thread, time);
}

/* Spans that began during the turn must bear only their share of what it was charged. */
static void reread_begins(struct thread *thread, const struct turn *turn)
{
    struct schedule *schedule = thread->schedule;

    for (uint32_t depth = (uint32_t)earlier(thread->depth, schedule->capacity); depth; depth--) {
        uint64_t begin = thread->frames[depth - 1].fired;

        if (begin < turn->begin || begin > turn->end)
            return;
        schedule->begins[depth - 1].cpu = read_turn(turn, begin).cpu;
    }
}

static bool was_robbed(uint64_t length, uint64_t charged)
{
    return length > NOTABLE_THEFT && charged < length - NOTABLE_THEFT;
}

static void charge(struct thread *thread, struct turn *turn, uint64_t runtime)
{
    uint64_t before = thread->schedule->runtime;
    uint64_t length = turn->end - turn->begin;

    /* The kernel's count is stale in mid-turn, so one whose start we missed goes by the clock. */
    turn->charged = runtime >= before ? runtime - before : length;
    if (turn->inferred && turn->charged > length) {
        turn->start.cpu += turn->charged - length;
        turn->charged = length;
    }
    turn->shared = turn->inferred || was_robbed(length, turn->charged);
    if (turn->shared)
        reread_begins(thread, turn);
    turn->inferred = false;
    thread->schedule->runtime = runtime;
}

static void leave_cpu(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct schedule *schedule = thread->schedule;
    struct turn *turn = last_turn(schedule);

    if (turn && turn->end < event->time && turn->begin >= whole_from(builder, thread)) {
        /* Its CPU time says when it came back. */
        uint64_t ran = earlier(event->number - schedule->runtime, event->time - turn->end - 1);
        schedule_seen_running(builder, thread, event->time - ran);
    }
    schedule_seen_running(builder, thread, event->time);
    turn = last_turn(schedule);
    if (turn->end != NOT_YET)
        return;
    turn->end = later(event->time, turn->begin);
    turn->next = event->hint == HINT_SLEEPS            ? ACTIVITY_SLEEPING
                 : event->hint == HINT_UNINTERRUPTIBLE ? ACTIVITY_UNINTERRUPTIBLE
                                                       : ACTIVITY_RUNNABLE;
    turn->woken = turn->next == ACTIVITY_RUNNABLE ? turn->end : NOT_YET;
    charge(thread, turn, event->number);
    schedule->cpu = event->cpu;
    draw_running(builder, thread, turn);
}

/* Spans that end before the next switch must not count stolen time as their own. */
static void tick(const struct builder *builder, struct thread *thread, const struct event *event)
{
    struct schedule *schedule = thread->schedule;
    struct turn *turn = last_turn(schedule);

    if (!turn || turn->end != NOT_YET || turn->inferred || event->time <= turn->begin ||
        turn->begin < whole_from(builder, thread))
        return;
    uint64_t length = event->time - turn->begin;

    /* Where we missed the count at its start, the turn goes by the clock up to here. */
    if (event->number < schedule->runtime)
        schedule->runtime = event->number - earlier(length, event->number);
    if (!was_robbed(length, event->number - schedule->runtime)) {
        turn->kept_pace = length;
        return;
    }
    turn->end = turn->woken = event->time;
    charge(thread, turn, event->number);
    add_turn(schedule, event->time, event->number);
    last_turn(schedule)->ran_before = turn->ran_before + length;
}

/* We missed its leaving. Its CPU time says how long it ran, but not what it did after that. */
static void end_missed(struct thread *thread, struct turn *turn, const struct event *next)
{
    uint64_t before = thread->schedule->runtime;
    uint64_t ran = next->number >= before ? earlier(next->number - before, next->time) : 0;
    uint64_t end = earlier(later(turn->begin + ran, thread->clock), next->time);

    turn->end = turn->woken = later(end, turn->begin);
    turn->next = ACTIVITY_UNKNOWN;
    charge(thread, turn, next->number);
}

static void get_cpu(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct schedule *schedule = thread->schedule;
    struct turn *turn = last_turn(schedule);

    if (turn && turn->inferred && event->number == schedule->runtime) {
        /* Its record was only late, or a marker's clock a little out. */
        turn->inferred = false;
        draw(builder, thread,
             (struct stint){.activity = ACTIVITY_RUNNABLE,
                            .begin = turn->begin,
                            .end = later(turn->begin, event->time)});
        turn->begin = later(turn->begin, event->time);
    } else if (turn && turn->end == NOT_YET) {
        end_missed(thread, turn, event);
        resume(builder, thread, event->time, event->number);
    } else {
        resume(builder, thread, event->time, event->number);
    }
    schedule->cpu = event->cpu;
}

static void wake(struct schedule *schedule, const struct event *event)
{
    struct turn *turn = last_turn(schedule);
    struct text name = {event->name.data, earlier(event->name.size, sizeof schedule->waker_name)};
    char *cursor = schedule->waker_name;

    if (!turn || turn->woken != NOT_YET)
        return;
    if (turn->end != NOT_YET)
        turn->woken = later(event->time, turn->end);
    schedule->waker = (struct waker){event->pid, event->tid, event->cpu, text_copy(&cursor, name)};
    schedule->has_waker = true;
}

static struct reading reading_in(const struct event *event)
{
    bool is_turn = event->kind == EVENT_CARRIED_TURN;

    /* Unknown time counts from the turn, so an earlier reading of it is below zero. */
    return (struct reading){event->sums.cpu, event->sums.blocked, event->sums.switches,
                            is_turn || event->hint != HINT_NO_BEGIN, is_turn ? 0 : -event->number};
}

static void carry_turn(struct schedule *schedule, const struct event *event)
{
    schedule->turn_count = 0;
    add_turn(schedule, event->time, event->number);
    schedule->turns[0].start = reading_in(event);
    schedule->turns[0].inferred = event->hint != HINT_NONE;
    schedule->turns[0].earliest = event->until;
    schedule->turns[0].missed_wake = event->hint == HINT_SLEEPS;
    schedule->cpu = event->cpu;
}

void schedule_apply(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (event->kind == EVENT_OFF_CPU)
        leave_cpu(builder, thread, event);
    else if (event->kind == EVENT_ON_CPU)
        get_cpu(builder, thread, event);
    else if (event->kind == EVENT_TICK)
        tick(builder, thread, event);
    else if (event->kind == EVENT_WAKE)
        wake(thread->schedule, event);
    else if (event->kind == EVENT_CARRIED_TURN)
        carry_turn(thread->schedule, event);
    else if (thread->depth && thread->depth <= thread->schedule->capacity && !thread->overflow)
        thread->schedule->begins[thread->depth - 1] = reading_in(event);
}

static bool make_room(struct builder *builder, struct thread *thread)
{
    struct schedule *schedule = thread->schedule;
    size_t size = thread->capacity * sizeof *schedule->begins;
    struct reading *begins = budget_alloc(builder, thread->process, size);

    if (!begins)
        return false;
    memset(begins, 0, size);
    if (schedule->capacity)
        memcpy(begins, schedule->begins, schedule->capacity * sizeof *begins);
    budget_free(builder, thread->process, schedule->begins);
    schedule->begins = begins;
    schedule->capacity = thread->capacity;
    return true;
}

void schedule_begin_span(struct builder *builder, struct thread *thread)
{
    struct schedule *schedule = thread->schedule;

    if (thread->depth <= schedule->capacity || make_room(builder, thread))
        schedule->begins[thread->depth - 1] = read_at(schedule, thread->clock);
}

bool schedule_end_span(struct builder *builder, struct thread *thread, struct sched_times *times)
{
    struct schedule *schedule = thread->schedule;
    const struct turn *turn = last_turn(schedule);
    uint64_t fired = thread_top(thread)->fired;

    if (thread->depth > schedule->capacity || fired < whole_from(builder, thread))
        return false;
    struct reading begin = schedule->begins[thread->depth - 1];
    struct reading end = read_at(schedule, thread->clock);
    if (turn && turn->inferred && fired < turn->begin && thread->clock >= turn->begin) {
        uint64_t in_doubt = turn->begin - earlier(later(turn->earliest, fired), turn->begin);

        end.unknown += in_doubt;
        end.blocked -= turn->missed_wake ? earlier(in_doubt, end.blocked) : 0;
    }
    *times = times_within(
        thread->clock - fired,
        (struct sched_times){.cpu = later(end.cpu, begin.cpu) - begin.cpu,
                             .blocked = later(end.blocked, begin.blocked) - begin.blocked,
                             .switches = end.switches - begin.switches,
                             .unknown = end.unknown - begin.unknown});
    return begin.known && end.known;
}

void schedule_cut(struct builder *builder, struct thread *thread, uint64_t time, bool exited)
{
    struct schedule *schedule = thread->schedule;
    struct turn *turn = last_turn(schedule);

    if (turn && turn->end == NOT_YET) {
        turn->end = later(time, turn->begin);
        turn->next = exited ? ACTIVITY_EXITED : ACTIVITY_UNKNOWN;
        draw_running(builder, thread, turn);
    } else if (turn) {
        draw_time_off(builder, thread, turn, later(time, turn->end));
    }
    draw_unknown(builder, thread, time);
    schedule->drawn_to = later(schedule->drawn_to, time);
    schedule->turn_count = 0;
}
