/* One thread's stack of spans: what opening, closing and taking one out do. */
#include "lib/spans/parts.h"

#include <utlist.h>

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
    thread->highest = 0;
    thread->is_fresh = true;
}

/* A scope's end has the site of its begin. */
static struct marker_site *site_of_begin(const struct thread *thread, const struct event *event)
{
    return event->kind == EVENT_END && !event->end.is_scope ? NULL
                                                            : site_of(thread->builder, event);
}

bool stack_push(struct thread *thread, const struct event *event, uint64_t time)
{
    struct process *process = thread->process;
    const struct visit *visit = thread_visit(thread);
    uint64_t overhead = 0;

    if (thread->depth == thread->capacity &&
        (thread->depth == MAX_DEPTH ||
         !budget_grow(process, &thread->frames, &thread->capacity, sizeof *thread->frames)))
        return false;

    struct frame *frame = &thread->frames[thread->depth];
    *frame = (struct frame){.site = site_of_begin(thread, event),
                            .address = event->place.frame,
                            .first_child = UINT64_MAX,
                            .module = event->module,
                            .is_scope = event_is_scope(event)};
    if (!frame_open(process, frame, &event->edge))
        return false;
    if (event->kind == EVENT_BEGIN) {
        frame->origin = event->begin.origin;
        frame->children = event->begin.children;
        overhead = event->begin.overhead;
    } else if (event->kind == EVENT_PAIRED_BEGIN) {
        frame->is_paired = true;
        frame->paired_depth = event->paired_begin.depth;
        frame->children = event->paired_begin.children;
        overhead = event->paired_begin.overhead;
    }
    if (event->edge.readings && event_is_begin(event) &&
        (frame->readings = budget_alloc(process, sizeof *frame->readings)))
        *frame->readings = *event->edge.readings;
    frame->is_paused = event->is_paused;
    frame->owner = owner_hold(visit_open_owner(visit));
    frame->overhead = thread->overhead - overhead;
    frame->begin = thread_tick(thread, time);
    frame->fired = thread->clock = later(thread->clock, time);
    selection_open(thread, frame, thread->depth ? frame - 1 : NULL, event);
    thread->depth++;
    if (thread->schedule)
        schedule_begin_span(thread);
    return true;
}

/* Takes the span's exact length, and leaves it out if it lies outside the time range. */
static void time_span(struct thread *thread, struct frame *frame, struct span *span, uint64_t time)
{
    thread->clock = later(thread->clock, time);
    span->duration = thread->clock - frame->fired;
    frame->is_paused |= !in_range(thread->builder, frame->fired, thread->clock);
}

/* Gives `parent` the time of a span inside it. An incomplete one has only its children's to give.
 */
static void credit_parent(struct thread *thread, struct frame *parent, const struct frame *frame,
                          const struct span *span)
{
    struct visit *visit = thread_visit(thread);
    uint64_t time = span->incomplete ? frame->children : span->duration - span->overhead;
    struct child child = span->incomplete      ? frame->biggest_child
                         : frame_counts(frame) ? (struct child){frame->label, span->duration}
                                               : (struct child){0};

    parent->children += time;
    if (visit && visit->begin <= frame->fired)
        visit->children += time;
    if (frame->owner && frame->owner->open) {
        frame_note_child(&frame->owner->open->frame, child.label, child.duration);
        if (!span->incomplete)
            owner_cover(frame->owner, frame->fired, thread->clock, span->overhead);
    } else {
        frame_note_child(parent, child.label, child.duration);
    }
}

/* Visits that began above this depth are now one level lower. */
static void lower_visits(struct thread *thread, uint32_t depth)
{
    for (uint32_t i = thread->visit_count; i && thread->visits[i - 1].depth >= depth; i--)
        thread->visits[i - 1].depth--;
}

static struct span span_of(const struct thread *thread, const struct frame *frame, uint32_t depth)
{
    return (struct span){.begin = frame->begin,
                         .tid = thread->tid,
                         .thread = thread->serial,
                         .thread_name = &thread->name,
                         .depth = depth,
                         .frames = thread->frames};
}

/* Draws a leaked span only for as long as it was not in doubt, so that it encloses no later one. */
static void cut_short(struct span *span, const struct frame *frame)
{
    span->end = later(frame->suspect_since, frame->begin + 1);
    span->duration = span->end - frame->begin;
    span->incomplete = NO_END;
    span->is_leaked = span->is_cut_short = true;
}

void stack_close_parked(struct thread *thread, uint32_t kept)
{
    struct frame *top = thread_top(thread);

    for (; top->parked && top->parked_count > kept; top->parked_count--) {
        struct parked *parked = top->parked;
        struct span span = span_of(thread, &parked->frame, thread->depth + 1);

        DL_DELETE(top->parked, parked);
        cut_short(&span, &parked->frame);
        parked->frame.is_paused |= !in_range(thread->builder, span.begin, span.end);
        if (frame_close(thread->process, &parked->frame, &span, NULL, span.depth > MAX_DRAWN_DEPTH))
            top->first_child = earlier(top->first_child, span.begin);
        label_release(parked->frame.biggest_child.label);
        budget_free(thread->process, parked);
        top->forgotten++;
    }
}

/* Moves the time at which `outer` may be cut short out of the stretch, which then covers it too. */
static void keep_around(struct thread *thread, struct frame *outer, uint64_t *from)
{
    if (outer->begin < *from && *from < outer->suspect_since) {
        outer->suspect_since = thread_tick(thread, 0);
        *from = outer->begin;
    }
}

/* The top span, which has been in doubt, is ending. No other may be cut short in the middle of it.
 */
static void keep_others_around(struct thread *thread)
{
    uint64_t from = thread_top(thread)->begin;

    for (uint32_t depth = thread->depth; depth && thread->depth - depth < MAX_DRAWN_DEPTH;
         depth--) {
        struct frame *outer = depth > 1 ? &thread->frames[depth - 2] : &thread->unseen;
        struct parked *parked = outer->parked;

        for (uint32_t i = 0; thread->frames[depth - 1].is_revived && i < outer->parked_count; i++) {
            parked = parked->prev;
            keep_around(thread, &parked->frame, &from);
        }
        keep_around(thread, outer, &from);
    }
}

static void close_top(struct thread *thread, uint64_t time, struct span span)
{
    struct frame *frame = thread_top(thread);
    struct measurements measured;
    /* A revived span goes around those that were drawn in the meantime. */
    uint32_t height = frame->is_revived ? thread->height + 1 : span.depth;

    if (frame->parked)
        stack_close_parked(thread, 0);
    if (thread->schedule && thread->schedule->lock_wait.time)
        waits_end_span(thread, frame->serial, !span.incomplete);
    measured.known = 0;
    span.end = thread_tick(thread, time);
    time_span(thread, frame, &span, time);
    span.overhead =
        span.incomplete ? 0 : earlier(thread->overhead - frame->overhead, span.duration);
    if (thread->is_imported)
        measurements_import(thread->process, frame, &span, &measured);
    else if (span.incomplete != NO_BEGIN && thread->schedule &&
             !schedule_end_span(thread, &measured))
        thread->builder->totals->unscheduled += !span.incomplete && frame_counts(frame);
    if (frame->suspect_since && !span.incomplete)
        *habits_of(frame) = (struct habits){.nests = true};
    span.is_leaked |= span.incomplete == NO_END && frame_is_suspect(frame);
    if (span.is_leaked && frame_is_suspect(frame) && frame->repeats > 1) {
        cut_short(&span, frame);
        measured.known = 0;
    }
    if (frame->suspect_since && !span.is_cut_short)
        keep_others_around(thread);
    lower_visits(thread, thread->depth--);

    struct frame *parent = thread_top(thread);
    credit_parent(thread, parent, frame, &span);
    if (thread->depth && (frame->idle || frame->label->is_idle)) {
        parent->idle += frame_idle_time(frame, &span, &measured);
        parent->is_bare = false;
    }

    bool drawn = frame_close(thread->process, frame, &span, &measured, height > MAX_DRAWN_DEPTH);
    label_release(frame->biggest_child.label);
    parent->first_child = earlier(parent->first_child, drawn ? span.begin : frame->first_child);
    if (drawn && height > thread->height)
        thread->height = height;
    *frame = (struct frame){0};
}

void stack_pop(struct thread *thread, uint64_t time, enum incomplete flag,
               const struct measurements *readings)
{
    struct span span = span_of(thread, thread_top(thread), thread->depth);

    span.incomplete = flag;
    span.read_at_end = readings;
    close_top(thread, time, span);
}

void stack_unwind(struct thread *thread, uint32_t depth, uint64_t time)
{
    time -= earlier(thread->depth - depth, time);
    while (thread->depth > depth) {
        struct span span = span_of(thread, thread_top(thread), thread->depth);

        span.incomplete = NO_END;
        span.is_leaked = true;
        close_top(thread, time, span);
    }
}

void stack_remove(struct thread *thread, uint32_t depth, uint64_t time)
{
    struct frame *frame = &thread->frames[depth - 1];
    struct frame *parent = depth > 1 ? frame - 1 : &thread->unseen;
    struct span span = span_of(thread, frame, depth);
    struct schedule *schedule = thread->schedule;

    /* To the sinks it is as if it had ended, and been filtered out. */
    span.name = frame->label->name;
    span.group = frame->label->group;
    span.label = frame->label;
    span.end = later(thread->now, time);
    span.pid = thread->process->pid;
    span.process = &thread->process->names;
    span.incomplete = NO_END;
    span.entered = frame->entered;
    span.owner = frame->owner;
    span.as_owner = frame->as_owner;
    span.is_cut_short = !frame->as_owner;
    span.frame = frame;
    SINKS_CALL(&thread->builder->measuring, measure, &span, false);

    parent->children += frame->children;
    parent->first_child = earlier(parent->first_child, frame->first_child);
    lower_visits(thread, depth);
    for (uint32_t i = depth; i < thread->depth; i++) {
        thread->frames[i - 1] = thread->frames[i];
        if (thread->frames[i - 1].resident)
            thread->frames[i - 1].resident->depth = i;
        if (schedule && i < schedule->capacity)
            schedule->begins[i - 1] = schedule->begins[i];
    }
    thread->frames[--thread->depth] = (struct frame){0};
    thread->lookahead.judged = NULL; /* since it goes by depths */
}

void stack_cut(struct thread *thread, uint64_t time, enum incomplete flag)
{
    visits_cut(thread);
    resident_settle(thread, true);
    while (thread->depth)
        stack_pop(thread, time, flag, NULL);
    stack_close_parked(thread, 0);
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
                        .thread_name = &thread->name,
                        .depth = 1,
                        .incomplete = thread->unseen_flag,
                        .read_at_end = event->edge.readings};
    struct measurements measured = {0};

    if (!frame_open(thread->process, frame, &event->edge)) {
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
        return;
    }
    stack_close_parked(thread, 0);
    frame->site = site_of_begin(thread, event);
    selection_open(thread, frame, NULL, event);

    bool paused = frame->is_paused;
    time_span(thread, frame, &span, event->time);
    if (thread->is_imported)
        measurements_import(thread->process, frame, &span, &measured);
    if (frame_close(thread->process, frame, &span, &measured, thread->height >= MAX_DRAWN_DEPTH)) {
        thread->height++;
        frame->begin--;
    }

    frame->is_paused = paused;
    frame->is_unselected = frame->is_unjudged = false;
    frame->site = NULL;
}

/* The begin lies somewhere inside the top span, so draw only what is certain. */
static void end_stray(struct thread *thread, const struct event *event)
{
    if (!stack_push(thread, event, thread->clock)) {
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
        return;
    }
    arguments_move(thread->process, &thread_top(thread)->arguments, &thread->pending);
    stack_pop(thread, event->time, NO_BEGIN, event->edge.readings);
}

void stack_end_unopened(struct thread *thread, const struct event *event)
{
    if (thread->depth) {
        end_stray(thread, event);
        return;
    }
    if (event->kind == EVENT_PAIRED_END)
        arguments_move(thread->process, &thread->unseen.arguments, &thread->pending);
    end_unseen(thread, event);
}
