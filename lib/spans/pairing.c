/*
 * Decides which span each marker of a thread belongs to.
 *
 * A scope's end closes the scope of the same site and frame, or for a marker with no site the
 * innermost of the same function, and flags whatever has leaked inside it. A plain end closes the
 * top span, but never a scope; lookahead.c has by then dealt with any doubt. A paired end closes
 * the span that its source names. An end with nothing to close makes a span with no begin.
 */
#include "lib/spans/parts.h"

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

/* Whether the end's own begin may have fired inside `frame`, before its file had probes. */
static bool missed_its_begin(const struct builder *builder, const struct frame *frame,
                             const struct event *event)
{
    return event->module != frame->module && frame->begin < builder->armed_at[event->module];
}

static bool is_own_scope(const struct frame *frame, const struct event *event)
{
    if (!frame->is_scope || frame->is_paired || frame->module != event->module)
        return false;
    if (!frame->site)
        return frame->origin == event->end.origin;
    return frame->site->number == event->place.site &&
           (frame_is_anchored(frame)
                ? frame->resident->address == event->place.anchor
                : frame->address == event->place.frame && !event->place.anchor);
}

/* Whether the span, being in a call that has not returned, must be around the end's own. */
static bool may_enclose(const struct thread *thread, const struct frame *frame,
                        const struct event *event)
{
    if (missed_its_begin(thread->builder, frame, event))
        return true;
    return event->place.site && (event->place.anchor || frame->address >= event->place.frame);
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
        if (!enclosing && may_enclose(thread, frame, event))
            enclosing = depth;
    }
    return enclosing;
}

static void end_scope(struct thread *thread, const struct event *event)
{
    const struct parked *parked = thread_top(thread)->parked;

    if (parked && is_own_scope(&parked->prev->frame, event))
        leaks_revive(thread);

    uint32_t depth = find_scope(thread, event);
    bool is_open = depth && is_own_scope(&thread->frames[depth - 1], event);

    if ((!is_open || event->place.anchor) && suspension_end(thread, event))
        return;
    /* gcc runs a scope's end even after a goto past its begin. */
    if (!is_open && event->place.site && !thread->process->has_past &&
        !thread->builder->armed_at[event->module]) {
        thread->builder->totals->stray_ends++;
        return;
    }
    suspension_unwind(thread, depth, event);
    if (is_open) {
        /* A function that entered an async span inside the scope has skipped its leave. */
        for (const struct visit *visit;
             (visit = thread_visit(thread)) && visit->site && visit->address < event->place.frame;)
            visits_leave(thread, 0, false);
        thread_top(thread)->arguments.events++;
        stack_pop(thread, event->time, COMPLETE, event->edge.readings);
    } else {
        stack_end_unopened(thread, event);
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
        stack_unwind(thread, depth, event->time);
        if (end->keeps_name)
            thread_top(thread)->arguments.events += !event->is_derived;
        else
            frame_amend(thread->process, thread_top(thread), &end->edge);
        arguments_move(thread->process, &thread_top(thread)->arguments, &thread->pending);
        /* A source flags what it finds abandoned by a derived end. */
        if (event->is_derived && end->incomplete == NO_END)
            stack_unwind(thread, depth - 1, event->time + 1);
        else
            stack_pop(thread, event->time, end->incomplete, end->edge.readings);
    } else if (!event->is_derived) {
        stack_end_unopened(thread, event);
    }
    arguments_move(thread->process, NULL, &thread->pending);
}

/* A plain end reaches its own function's span through paired ones, which then lack their ends. */
static void skip_paired(struct thread *thread, const struct event *event)
{
    uint32_t depth = thread->depth;

    while (depth && depth + MAX_DRAWN_DEPTH > thread->depth && thread->frames[depth - 1].is_paired)
        depth--;

    const struct frame *frame = depth ? &thread->frames[depth - 1] : NULL;
    if (frame && !frame->is_scope &&
        (frame->site || event->place.site ? leaks_fit(frame, event) != FIT_NONE
                                          : frame->origin == event->end.origin))
        stack_unwind(thread, depth, event->time);
}

static void end_plain(struct thread *thread, const struct event *event)
{
    if (suspension_end(thread, event))
        return;
    suspension_follow(thread, event);
    skip_paired(thread, event);

    bool may_close = leaks_see_end(thread, event);
    struct frame *top = thread_top(thread);
    /* A coroutine cannot end a span of the function that resumed it. */
    if (!may_close || !thread->depth || top->is_scope ||
        missed_its_begin(thread->builder, top, event) ||
        (event->place.anchor && !frame_is_anchored(top) && top->address > event->place.frame)) {
        stack_end_unopened(thread, event);
        return;
    }
    if (top->site && event->place.site && top->address == event->place.frame &&
        !site_has_own_end(top->site, event->place.site)) {
        memmove(top->site->own_ends + 1, top->site->own_ends,
                sizeof top->site->own_ends - sizeof(uint32_t));
        top->site->own_ends[0] = event->place.site;
    }
    frame_amend(thread->process, top, &event->edge);
    stack_pop(thread, event->time, COMPLETE, event->edge.readings);
}

/* Above a cap only the nesting is followed, so that the spans below still pair. */
static void overflow(struct thread *thread, const struct event *event)
{
    thread->overflow += event_is_begin(event);
    thread->overflow -= event_is_end(event);
    count_capped(thread->builder->totals, CAP_OPEN_SPANS, !event->is_derived);
}

static void begin(struct thread *thread, const struct event *event)
{
    if (event->kind == EVENT_BEGIN && !event->begin.is_suspended)
        leaks_see_begin(thread, event);
    if (!stack_push(thread, event, event->time)) {
        overflow(thread, event);
        return;
    }
    suspension_see_push(thread, event);
    if (event->kind != EVENT_BEGIN || !event->begin.is_suspended)
        announce(thread);
}

/* The open span that the thread is directly inside, or NULL. */
static struct frame *find_innermost(struct thread *thread, const struct event *event)
{
    const struct visit *visit = thread_visit(thread);

    if (visit)
        return visit_open_owner(visit) ? &visit->owner->open->frame : NULL;

    uint32_t depth = leaks_live_depth(thread, event);
    return depth ? &thread->frames[depth - 1] : &thread->unseen;
}

static void add_argument(struct thread *thread, const struct event *event)
{
    struct frame *frame = find_innermost(thread, event);

    if (event->argument.owner != OWNER_OPEN_SPAN) {
        arguments_set(thread->process, &thread->pending, event);
    } else if (!frame) {
        thread->builder->totals->stray_arguments += !event->is_derived;
    } else if (frame_is_anchored(frame) && !event->place.anchor && !event->is_replayed &&
               thread->process->anchored > 1) {
        /* Another coroutine may have been resumed unseen, and called this. The next marker tells.
         */
        if (thread->doubted != frame->resident)
            resident_settle(thread, true);
        if (frame->resident->doubter && frame->resident->doubter != thread)
            resident_settle(frame->resident->doubter, false);
        thread->doubted = frame->resident;
        frame->resident->doubter = thread;
        arguments_set(thread->process, &frame->resident->doubtful, event);
    } else if (frame != &thread->unseen || !async_take_argument(thread, event)) {
        frame->is_bare = false;
        arguments_set(thread->process, &frame->arguments, event);
    }
    if (thread->is_imported && thread->depth && text_equal(event->argument.key, OWNER_KEY))
        async_import_owner(thread->process, thread_top(thread));
}

static void apply_marker(struct thread *thread, const struct event *event)
{
    if (thread->schedule)
        schedule_see_marker(thread, event);
    if (event->cost && event->is_replayed)
        thread->last_cost = event->cost;
    else if (event->cost)
        thread_charge(thread, event->time, event->cost);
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
        stack_unwind(thread, thread->depth - 1, event->time + 1);
    if (!event_is_end(event) && event->kind != EVENT_SILENT) {
        suspension_follow(thread, event);
        thread_top(thread)->is_bare &= event_is_begin(event);
    }
    switch (event->kind) {
    case EVENT_BEGIN:
    case EVENT_PAIRED_BEGIN:
        begin(thread, event);
        break;
    case EVENT_END:
        (event->end.is_scope ? end_scope : end_plain)(thread, event);
        break;
    case EVENT_PAIRED_END:
        end_paired(thread, event);
        break;
    case EVENT_ASYNC_ENTER:
        async_enter(thread, event);
        break;
    case EVENT_ASYNC_LEAVE:
        async_leave(thread, event);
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
    if (event->place.site)
        thread->highest = later(thread->highest, event->place.frame);
}

void pairing_apply(struct thread *thread, const struct event *event)
{
    if (event_is_marker(event))
        apply_marker(thread, event);
    else if (event->kind == EVENT_WAIT)
        waits_place(thread, event);
    else if (event->kind == EVENT_SAMPLE)
        waits_place_sample(thread, event);
    else
        schedule_apply(thread, event);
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
 * A module's innermost span is about to outlive its parent, so it goes on as an async span, under
 * its own name if the event has none. To the stack it is as if it had been filtered out.
 */
void pairing_make_async(struct thread *thread, const struct event *event)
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
    struct label *label = label_hold(frame->label);

    if (!begin.async.name.data) {
        begin.async.name = label->name;
        begin.async.group = label->group;
    }
    arguments_move(thread->process, NULL, &thread->pending);
    arguments_move(thread->process, &thread->pending, &frame->arguments);
    begin.time = frame->fired;
    begin.is_paused = frame->is_paused;
    frame->is_paused = true;
    while (thread->depth >= depth)
        stack_pop(thread, event->time, NO_END, NULL);
    async_begin(thread, &begin);
    label_release(label);
}
