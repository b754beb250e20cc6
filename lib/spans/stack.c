/*
 * One thread's stack of spans.
 *
 * A scope's end closes the innermost scope of the same function, and flags whatever is still open
 * above it. A plain end closes the top span, but never a scope. An end with nothing to close
 * makes a span with no begin.
 */
#include "lib/spans/state.h"

#define MAX_DEPTH 65536

/* Forgets the past: ends from now on may belong to spans that began before `time`. */
void stack_restart(struct thread *thread, uint64_t time, enum incomplete flag)
{
    if (!thread->paired)
        thread->clock = thread->now = later(thread->now, time);
    thread->unseen = (struct frame){
        .begin = later(thread->now, time), .fired = thread->clock, .first_child = UINT64_MAX};
    thread->unseen_flag = flag;
    thread->height = 0;
    thread->fresh = true;
}

static bool make_room(struct builder *builder, struct thread *thread)
{
    if (thread->depth < thread->capacity)
        return true;
    if (thread->depth == MAX_DEPTH)
        return false;
    uint32_t capacity = thread->capacity ? 2 * thread->capacity : 4;
    struct frame *frames = budget_alloc(builder, thread->process, capacity * sizeof *frames);
    if (!frames)
        return false;
    if (thread->depth)
        memcpy(frames, thread->frames, thread->depth * sizeof *frames);
    budget_free(builder, thread->process, thread->frames);
    thread->frames = frames;
    thread->capacity = capacity;
    return true;
}

static bool push(struct builder *builder, struct thread *thread, const struct event *event,
                 uint64_t time)
{
    if (!make_room(builder, thread))
        return false;
    struct frame *frame = &thread->frames[thread->depth];
    *frame = (struct frame){.children = event->hint == HINT_CARRIED ? event->number : 0,
                            .first_child = UINT64_MAX,
                            .origin = event->origin,
                            .module = event->module,
                            .scoped = event->scoped,
                            .exact = event->exact,
                            .paused = event->paused};
    if (!frame_open(builder, thread->process, frame, event))
        return false;
    frame->begin = thread_tick(thread, time);
    frame->fired = thread->clock = later(thread->clock, time);
    thread->depth++;
    if (thread->schedule)
        schedule_begin_span(builder, thread);
    return true;
}

static void announce(struct builder *builder, struct thread *thread)
{
    if (!builder->wants_enter)
        return;
    const struct filter *filter = builder->filter;
    struct frame *frame = thread_top(thread);

    frame->entered = frame_counts(frame) && !filter->min_duration && !filter->from &&
                     frame->fired <= builder->until && thread->depth <= MAX_DRAWN_DEPTH &&
                     (!filter->depth || thread->depth <= filter->depth);
    if (!frame->entered)
        return;
    struct span span = {.name = frame->label->name,
                        .group = frame->label->group,
                        .begin = frame->begin,
                        .pid = thread->process->pid,
                        .tid = thread->tid,
                        .thread = thread->serial,
                        .depth = thread->depth};
    EMIT(builder, enter, &span);
}

/* Takes the span's exact length, and leaves it out if it lies outside the time range. */
static void time_span(const struct builder *builder, struct thread *thread, struct frame *frame,
                      struct span *span, uint64_t time)
{
    thread->clock = later(thread->clock, time);
    span->duration = thread->clock - frame->fired;
    frame->paused |= !in_range(builder, frame->fired, thread->clock);
}

static bool find_times(struct builder *builder, struct thread *thread, struct sched_times *times)
{
    if (thread->schedule)
        return schedule_end_span(builder, thread, times);
    return thread->paired && imported_times(builder, thread, times);
}

static void pop(struct builder *builder, struct thread *thread, uint64_t time, enum incomplete flag)
{
    struct frame *frame = thread_top(thread);
    struct span span = {.begin = frame->begin,
                        .end = thread_tick(thread, time),
                        .tid = thread->tid,
                        .thread = thread->serial,
                        .depth = thread->depth,
                        .stack = thread->frames,
                        .incomplete = flag};
    struct sched_times times;

    time_span(builder, thread, frame, &span, time);
    if (flag != NO_BEGIN && find_times(builder, thread, &times))
        span.sched = &times;
    else if (thread->schedule && !flag && frame_counts(frame))
        builder->totals.unscheduled++;
    thread->depth--;

    struct frame *parent = thread_top(thread);
    /* An incomplete span's length is unknown, so its parent keeps that time as its own. */
    parent->children += flag ? frame->children : span.duration;
    if (flag) /* Its children are the parent's, as they are for self time. */
        note_child(parent, frame->biggest_child.row, frame->biggest_child.duration);
    if (!flag && frame_counts(frame)) {
        note_child(parent, frame->label->row, span.duration);
        recursion_account(builder, thread, frame->label->row, &span);
    }
    bool drawn = frame_close(builder, thread->process, frame, &span, span.depth > MAX_DRAWN_DEPTH);
    parent->first_child = earlier(parent->first_child, drawn ? span.begin : frame->first_child);
    if (drawn && span.depth > thread->height)
        thread->height = span.depth;
}

static void end_top(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (event->has_memory)
        memory_note(builder, thread->process, thread_top(thread), event);
    pop(builder, thread, event->time, flag_of(event));
}

/* Closes the spans above `depth`. */
void stack_unwind(struct builder *builder, struct thread *thread, uint32_t depth, uint64_t time,
                  enum incomplete flag)
{
    while (thread->depth > depth)
        pop(builder, thread, time, flag);
}

void stack_cut(struct builder *builder, struct thread *thread, uint64_t time, enum incomplete flag)
{
    stack_unwind(builder, thread, 0, time, flag);
    /* These were kept for a span that might have begun unseen, but none has ended. */
    *(thread->unseen.paused ? &builder->totals.filtered : &builder->totals.stray_arguments) +=
        thread->unseen.events;
    thread->unseen.events = 0;
    frame_discard(builder, thread->process, &thread->unseen);
    async_forget_latest(thread);
    thread->overflow = 0;
}

/* The span encloses all that the thread has done since the last restart. */
static void end_unseen(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct frame *frame = &thread->unseen;
    struct span span = {.begin = frame->begin - 1,
                        .end = thread_tick(thread, event->time),
                        .tid = thread->tid,
                        .thread = thread->serial,
                        .depth = 1,
                        .incomplete = thread->unseen_flag};

    if (!frame_open(builder, thread->process, frame, event)) {
        count_capped(builder, CAP_OPEN_SPANS, 1);
        return;
    }
    bool paused = frame->paused;
    time_span(builder, thread, frame, &span, event->time);
    if (frame_close(builder, thread->process, frame, &span, thread->height >= MAX_DRAWN_DEPTH)) {
        thread->height++;
        frame->begin--;
    }
    frame->events = 0;
    frame->paused = paused;
}

/* The begin lies somewhere inside the top span, so draw only what is certain. */
static void end_stray(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (!push(builder, thread, event, thread->clock)) {
        count_capped(builder, CAP_OPEN_SPANS, 1);
        return;
    }
    frame_take_held(builder, thread, thread_top(thread));
    pop(builder, thread, event->time, NO_BEGIN);
}

/* Whether the end's own begin may have fired inside `frame`, before its file had probes. */
static bool missed_its_begin(const struct builder *builder, const struct frame *frame,
                             const struct event *event)
{
    return event->module != frame->module && frame->begin < builder->armed_at[event->module];
}

static bool is_own_scope(const struct frame *frame, const struct event *event)
{
    return frame->scoped && !frame->exact && frame->origin == event->origin;
}

/* Returns the depth of the end's own scope, or else of the span that may enclose it, or 0. */
static uint32_t find_scope(const struct builder *builder, const struct thread *thread,
                           const struct event *event)
{
    uint32_t enclosing = 0;

    /* Spans below `enclosing` stay open, so searching them all could be repeated without end. */
    for (uint32_t depth = thread->depth; depth && depth + MAX_DRAWN_DEPTH > enclosing; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (is_own_scope(frame, event))
            return depth;
        if (!enclosing && missed_its_begin(builder, frame, event))
            enclosing = depth;
    }
    return enclosing;
}

static void end_scope(struct builder *builder, struct thread *thread, const struct event *event)
{
    uint32_t depth = find_scope(builder, thread, event);

    stack_unwind(builder, thread, depth, event->time - (thread->depth - depth), NO_END);
    if (depth == 0) {
        end_unseen(builder, thread, event);
    } else if (!is_own_scope(thread_top(thread), event)) {
        end_stray(builder, thread, event);
    } else {
        thread_top(thread)->events++;
        end_top(builder, thread, event);
    }
}

/* Origins rise with depth. Gives 0 if one of our markers' spans around it has closed it. */
static uint32_t find_exact(const struct thread *thread, const struct event *event)
{
    for (uint32_t depth = event->origin ? thread->depth : 0; depth; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (frame->exact && frame->origin && frame->origin <= event->origin)
            return frame->origin == event->origin ? depth : 0;
    }
    return 0;
}

static void end_exact(struct builder *builder, struct thread *thread, const struct event *event)
{
    uint32_t depth = find_exact(thread, event);

    if (depth && depth < thread->depth && event->extra) {
        /* The spans above may have begun since it was abandoned, so it waits for their ends. */
        thread->frames[depth - 1].origin = 0;
    } else if (depth) {
        stack_unwind(builder, thread, depth, event->time - (thread->depth - depth), NO_END);
        if (event->hint)
            thread_top(thread)->events += !event->extra;
        else
            frame_amend(builder, thread->process, thread_top(thread), event);
        frame_take_held(builder, thread, thread_top(thread));
        end_top(builder, thread, event);
    } else if (!event->extra && thread->depth) {
        end_stray(builder, thread, event);
    } else if (!event->extra) {
        frame_take_held(builder, thread, &thread->unseen);
        end_unseen(builder, thread, event);
    }
    frame_drop_held(builder, thread);
}

/* A plain end reaches its own function's span through those of specs, which lack their ends. */
static void skip_exact(struct builder *builder, struct thread *thread, const struct event *event)
{
    uint32_t depth = thread->depth;

    while (depth && depth + MAX_DRAWN_DEPTH > thread->depth && thread->frames[depth - 1].exact)
        depth--;
    if (depth && !thread->frames[depth - 1].scoped &&
        thread->frames[depth - 1].origin == event->origin)
        stack_unwind(builder, thread, depth, event->time - (thread->depth - depth), NO_END);
}

static void end_plain(struct builder *builder, struct thread *thread, const struct event *event)
{
    skip_exact(builder, thread, event);
    struct frame *top = thread_top(thread);

    if (thread->depth == 0) {
        end_unseen(builder, thread, event);
    } else if (top->scoped || missed_its_begin(builder, top, event)) {
        end_stray(builder, thread, event);
    } else {
        frame_amend(builder, thread->process, top, event);
        end_top(builder, thread, event);
    }
}

/* Above a cap only the nesting is followed, so that the spans below still pair. */
static void overflow(struct builder *builder, struct thread *thread, const struct event *event)
{
    thread->overflow += event->kind == EVENT_BEGIN;
    thread->overflow -= event->kind == EVENT_END;
    count_capped(builder, CAP_OPEN_SPANS, !event->extra);
}

void stack_apply(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (event->kind >= EVENT_THREAD) {
        (event->kind == EVENT_WAIT ? waits_place : schedule_apply)(builder, thread, event);
        return;
    }
    if (thread->schedule)
        schedule_see_marker(builder, thread, event);
    if (thread->fresh) {
        /* A pause that came later finds those spans open, and lets them finish. */
        thread->unseen.paused =
            event->paused && thread->process->paused_since <= thread->unseen.begin;
        thread->fresh = false;
    }
    if (thread->overflow) {
        overflow(builder, thread, event);
        return;
    }
    while (event->exact && event->hint != HINT_CARRIED && thread_top(thread)->exact &&
           !thread_top(thread)->origin)
        pop(builder, thread, event->time, NO_END);
    switch (event->kind) {
    case EVENT_BEGIN:
        if (push(builder, thread, event, event->time))
            announce(builder, thread);
        else
            overflow(builder, thread, event);
        break;
    case EVENT_END:
        (event->exact ? end_exact : event->scoped ? end_scope : end_plain)(builder, thread, event);
        break;
    case EVENT_ARGUMENT:
        if (event->hint == HINT_FOR_NEXT)
            frame_hold_argument(builder, thread, event);
        else if (thread->depth || !async_take_argument(builder, thread, event))
            frame_set_argument(builder, thread->process, thread_top(thread), event);
        break;
    case EVENT_FLOW_OUT:
    case EVENT_FLOW_IN:
        flows_add(builder, thread, event);
        break;
    default:
        points_instant(builder, thread, event);
    }
}
