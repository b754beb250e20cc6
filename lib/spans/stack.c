/*
 * One thread's stack of spans.
 *
 * A scope's end closes the innermost scope of the same function, and flags whatever is still open
 * above it. A plain end closes the top span, but never a scope. An end with nothing to close
 * makes a span with no begin. A paired end closes the span that its source names, or none.
 */
#include "lib/spans/state.h"

#define MAX_DEPTH 65536

/* Forgets the past: ends from now on may belong to spans that began before `time`. */
void stack_restart(struct thread *thread, uint64_t time, enum incomplete flag)
{
    if (!thread->is_imported)
        thread->clock = thread->now = later(thread->now, time);
    thread->unseen = (struct frame){
        .begin = later(thread->now, time), .fired = thread->clock, .first_child = UINT64_MAX};
    thread->unseen_flag = flag;
    thread->height = 0;
    thread->is_fresh = true;
}

static bool grow_stack(struct thread *thread)
{
    if (thread->depth < thread->capacity)
        return true;
    if (thread->depth == MAX_DEPTH)
        return false;
    uint32_t capacity = thread->capacity ? 2 * thread->capacity : 4;
    struct frame *frames = budget_alloc(thread->process, capacity * sizeof *frames);
    if (!frames)
        return false;
    if (thread->depth)
        memcpy(frames, thread->frames, thread->depth * sizeof *frames);
    budget_free(thread->process, thread->frames);
    thread->frames = frames;
    thread->capacity = capacity;
    return true;
}

static bool push(struct thread *thread, const struct event *event, uint64_t time)
{
    if (!grow_stack(thread))
        return false;
    struct frame *frame = &thread->frames[thread->depth];
    *frame = (struct frame){.first_child = UINT64_MAX,
                            .module = event->module,
                            .is_scope = event_is_scope(event),
                            .is_paused = event->is_paused};
    if (!frame_open(thread->process, frame, &event->edge))
        return false;
    if (event->kind == EVENT_BEGIN) {
        frame->origin = event->begin.origin;
        frame->children = event->begin.children;
    } else if (event->kind == EVENT_PAIRED_BEGIN) {
        frame->is_paired = true;
        frame->paired_depth = event->paired_begin.depth;
        frame->children = event->paired_begin.children;
    }
    if (event->edge.readings && event_is_begin(event) &&
        (frame->readings = budget_alloc(thread->process, sizeof *frame->readings)))
        *frame->readings = *event->edge.readings;
    frame->begin = thread_tick(thread, time);
    frame->fired = thread->clock = later(thread->clock, time);
    thread->depth++;
    if (thread->schedule)
        schedule_begin_span(thread);
    return true;
}

static void announce(struct thread *thread)
{
    struct builder *builder = thread->builder;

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
static void time_span(struct thread *thread, struct frame *frame, struct span *span, uint64_t time)
{
    thread->clock = later(thread->clock, time);
    span->duration = thread->clock - frame->fired;
    frame->is_paused |= !in_range(thread->builder, frame->fired, thread->clock);
}

/* `readings` are those at its end, or NULL. */
static void pop(struct thread *thread, uint64_t time, enum incomplete flag,
                const struct measurements *readings)
{
    struct frame *frame = thread_top(thread);
    struct span span = {.begin = frame->begin,
                        .end = thread_tick(thread, time),
                        .tid = thread->tid,
                        .thread = thread->serial,
                        .depth = thread->depth,
                        .incomplete = flag,
                        .read_at_end = readings,
                        .frames = thread->frames};
    struct measurements measured;

    measured.known = 0;
    time_span(thread, frame, &span, time);
    if (flag != NO_BEGIN && thread->schedule) {
        if (!schedule_end_span(thread, &measured))
            thread->builder->totals->unscheduled += !flag && frame_counts(frame);
    } else if (flag != NO_BEGIN && thread->is_imported) {
        measurements_import(thread, &measured);
    }
    thread->depth--;

    /* An incomplete span's length is unknown, so its children count as its parent's. */
    struct frame *parent = thread_top(thread);
    parent->children += flag ? frame->children : span.duration;
    if (flag)
        frame_note_child(parent, frame->biggest_child.label, frame->biggest_child.duration);
    else if (frame_counts(frame))
        frame_note_child(parent, frame->label, span.duration);

    bool drawn =
        frame_close(thread->process, frame, &span, &measured, span.depth > MAX_DRAWN_DEPTH);
    label_release(frame->biggest_child.label);
    parent->first_child = earlier(parent->first_child, drawn ? span.begin : frame->first_child);
    if (drawn && span.depth > thread->height)
        thread->height = span.depth;
}

void stack_unwind(struct thread *thread, uint32_t depth, uint64_t time, enum incomplete flag)
{
    while (thread->depth > depth)
        pop(thread, time, flag, NULL);
}

void stack_cut(struct thread *thread, uint64_t time, enum incomplete flag)
{
    stack_unwind(thread, 0, time, flag);
    /* These were kept for a span that might have begun unseen, but none has ended. */
    *(thread->unseen.is_paused ? &thread->builder->totals->filtered
                               : &thread->builder->totals->stray_arguments) +=
        thread->unseen.arguments.events;
    label_release(thread->unseen.biggest_child.label);
    thread->unseen.biggest_child = (struct child){0};
    frame_discard(thread->process, &thread->unseen);
    async_forget_latest(thread);
    thread->overflow = 0;
}

/* The span encloses all that the thread has done since the last restart. */
static void end_unseen(struct thread *thread, const struct event *event)
{
    struct frame *frame = &thread->unseen;
    struct span span = {.begin = frame->begin - 1,
                        .end = thread_tick(thread, event->time),
                        .tid = thread->tid,
                        .thread = thread->serial,
                        .depth = 1,
                        .incomplete = thread->unseen_flag,
                        .read_at_end = event->edge.readings};
    struct measurements measured = {0};

    if (!frame_open(thread->process, frame, &event->edge)) {
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
        return;
    }
    bool paused = frame->is_paused;
    time_span(thread, frame, &span, event->time);
    if (frame_close(thread->process, frame, &span, &measured, thread->height >= MAX_DRAWN_DEPTH)) {
        thread->height++;
        frame->begin--;
    }

    frame->is_paused = paused;
}

/* The begin lies somewhere inside the top span, so draw only what is certain. */
static void end_stray(struct thread *thread, const struct event *event)
{
    if (!push(thread, event, thread->clock)) {
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
        return;
    }
    arguments_move(thread->process, &thread_top(thread)->arguments, &thread->pending);
    pop(thread, event->time, NO_BEGIN, event->edge.readings);
}

/* Whether the end's own begin may have fired inside `frame`, before its file had probes. */
static bool missed_its_begin(const struct builder *builder, const struct frame *frame,
                             const struct event *event)
{
    return event->module != frame->module && frame->begin < builder->armed_at[event->module];
}

static bool is_own_scope(const struct frame *frame, const struct event *event)
{
    return frame->is_scope && !frame->is_paired && frame->origin == event->end.origin;
}

/* Returns the depth of the end's own scope, or else of the span that may enclose it, or 0. */
static uint32_t find_scope(const struct thread *thread, const struct event *event)
{
    uint32_t enclosing = 0;

    /* Spans below `enclosing` stay open, so searching them all could be repeated without end. */
    for (uint32_t depth = thread->depth; depth && depth + MAX_DRAWN_DEPTH > enclosing; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (is_own_scope(frame, event))
            return depth;
        if (!enclosing && missed_its_begin(thread->builder, frame, event))
            enclosing = depth;
    }
    return enclosing;
}

static void end_scope(struct thread *thread, const struct event *event)
{
    uint32_t depth = find_scope(thread, event);

    stack_unwind(thread, depth, event->time - (thread->depth - depth), NO_END);
    if (depth == 0) {
        end_unseen(thread, event);
    } else if (!is_own_scope(thread_top(thread), event)) {
        end_stray(thread, event);
    } else {
        thread_top(thread)->arguments.events++;
        pop(thread, event->time, COMPLETE, event->edge.readings);
    }
}

/* Where the source's span is among ours, or 0 if the end of a marker's span around it closed it. */
static uint32_t find_paired(const struct thread *thread, uint32_t paired_depth)
{
    for (uint32_t depth = paired_depth ? thread->depth : 0; depth; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (frame->paired_depth && frame->paired_depth <= paired_depth)
            return frame->paired_depth == paired_depth ? depth : 0;
    }
    return 0;
}

/* A derived end is its source's finding that the span was abandoned, at some time before. */
static void end_paired(struct thread *thread, const struct event *event)
{
    const struct paired_end_event *end = &event->paired_end;
    uint32_t depth = find_paired(thread, end->depth);

    if (depth && depth < thread->depth && event->is_derived) {
        /* The markers' spans above it may have begun since, so it waits for their ends. */
        thread->frames[depth - 1].paired_depth = 0;
    } else if (depth) {
        stack_unwind(thread, depth, event->time - (thread->depth - depth), NO_END);
        if (end->keeps_name)
            thread_top(thread)->arguments.events += !event->is_derived;
        else
            frame_amend(thread->process, thread_top(thread), &end->edge);
        arguments_move(thread->process, &thread_top(thread)->arguments, &thread->pending);
        pop(thread, event->time, end->incomplete, end->edge.readings);
    } else if (!event->is_derived && thread->depth) {
        end_stray(thread, event);
    } else if (!event->is_derived) {
        arguments_move(thread->process, &thread->unseen.arguments, &thread->pending);
        end_unseen(thread, event);
    }
    arguments_move(thread->process, NULL, &thread->pending);
}

/* A plain end reaches its own function's span through paired ones, which then lack their ends. */
static void skip_paired(struct thread *thread, const struct event *event)
{
    uint32_t depth = thread->depth;

    while (depth && depth + MAX_DRAWN_DEPTH > thread->depth && thread->frames[depth - 1].is_paired)
        depth--;
    if (depth && !thread->frames[depth - 1].is_scope &&
        thread->frames[depth - 1].origin == event->end.origin)
        stack_unwind(thread, depth, event->time - (thread->depth - depth), NO_END);
}

static void end_plain(struct thread *thread, const struct event *event)
{
    skip_paired(thread, event);
    struct frame *top = thread_top(thread);

    if (thread->depth == 0) {
        end_unseen(thread, event);
    } else if (top->is_scope || missed_its_begin(thread->builder, top, event)) {
        end_stray(thread, event);
    } else {
        frame_amend(thread->process, top, &event->edge);
        pop(thread, event->time, COMPLETE, event->edge.readings);
    }
}

/* Above a cap only the nesting is followed, so that the spans below still pair. */
static void overflow(struct thread *thread, const struct event *event)
{
    thread->overflow += event_is_begin(event);
    thread->overflow -= event_is_end(event);
    count_capped(thread->builder->totals, CAP_OPEN_SPANS, !event->is_derived);
}

static void add_argument(struct thread *thread, const struct event *event)
{
    if (event->argument.owner != OWNER_OPEN_SPAN)
        arguments_set(thread->process, &thread->pending, event);
    else if (thread->depth || !async_take_argument(thread, event))
        arguments_set(thread->process, &thread_top(thread)->arguments, event);
}

void stack_apply(struct thread *thread, const struct event *event)
{
    if (!event_is_marker(event)) {
        (event->kind == EVENT_WAIT ? waits_place : schedule_apply)(thread, event);
        return;
    }
    if (thread->schedule)
        schedule_see_marker(thread, event);
    if (thread->is_fresh) {
        /* A pause that came later finds those spans open, and lets them finish. */
        thread->unseen.is_paused =
            event->is_paused && thread->process->paused_since <= thread->unseen.begin;
        thread->is_fresh = false;
    }
    if (thread->overflow) {
        overflow(thread, event);
        return;
    }
    /* Abandoned spans that were waiting for the ends of those above them. */
    while (event->is_usdt && !event->is_replayed && thread_top(thread)->is_paired &&
           !thread_top(thread)->paired_depth)
        pop(thread, event->time, NO_END, NULL);
    switch (event->kind) {
    case EVENT_BEGIN:
    case EVENT_PAIRED_BEGIN:
        if (push(thread, event, event->time))
            announce(thread);
        else
            overflow(thread, event);
        break;
    case EVENT_END:
        (event->end.is_scope ? end_scope : end_plain)(thread, event);
        break;
    case EVENT_PAIRED_END:
        end_paired(thread, event);
        break;
    case EVENT_SILENT:
        break;
    case EVENT_ARGUMENT:
        add_argument(thread, event);
        break;
    case EVENT_FLOW_OUT:
    case EVENT_FLOW_IN:
        flows_add(thread, event);
        break;
    default:
        points_instant(thread, event);
    }
}

static uint32_t find_innermost_scope(const struct thread *thread, uint16_t module)
{
    for (uint32_t depth = thread->depth; depth && depth + MAX_DRAWN_DEPTH > thread->depth;
         depth--) {
        if (thread->frames[depth - 1].is_scope && thread->frames[depth - 1].module == module)
            return depth;
    }
    return 0;
}

/*
 * An injected library's innermost span is about to outlive its parent, so it goes on as an async
 * span. To the stack it is as if it had been filtered out.
 */
void stack_make_async(struct thread *thread, const struct event *event)
{
    uint32_t depth = find_innermost_scope(thread, event->module);
    struct event begin = *event;

    if (thread->overflow) {
        thread->overflow--;
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
        return;
    }
    if (!depth)
        return; /* Its end will say that it has no begin. */

    struct frame *frame = &thread->frames[depth - 1];
    arguments_move(thread->process, NULL, &thread->pending);
    arguments_move(thread->process, &thread->pending, &frame->arguments);
    begin.time = frame->fired;
    begin.is_paused = frame->is_paused;
    frame->is_paused = true;
    stack_unwind(thread, depth - 1, event->time, NO_END);
    async_begin(thread, &begin);
}
