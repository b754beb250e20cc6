/*
 * Spans of coroutines and fibers, which stay open while their thread does other work.
 *
 * Such a span starts on its thread's stack like any other. It is suspended once a marker shows
 * that the thread has left it: it then goes on as if it were async, but counts under the same name.
 * A later marker from inside it, on any thread, starts a visit to it.
 *
 * - A marker in a coroutine has an anchor in the coroutine's state, just above those of the spans
 *   that it is inside. The thread has left a coroutine once a marker's frame is no deeper.
 * - A fiber has a stack of its own, so a marker is in the nearest span above its frame. Since
 *   frames can be large, it takes a marker far from the top span, and near another, to show that.
 */
#include "lib/spans/parts.h"

#define MAX_SEARCH 16
#define MAX_STACK MIB
#define MAX_COROUTINE (64 * KIB)

static bool is_just_above(const struct frame *frame, uint64_t address)
{
    return frame->site && !frame_is_anchored(frame) && frame->address - address < FAR_FRAME;
}

/* From now on every span of the process is a resident. */
static void expect_fibers(struct process *process)
{
    for (struct thread *thread = process->threads; thread && !process->has_fibers;
         thread = thread->next) {
        for (uint32_t depth = 1; depth <= thread->depth; depth++) {
            if (thread->frames[depth - 1].site && !thread->frames[depth - 1].resident)
                resident_add(thread, depth, 0);
        }
    }
    process->has_fibers = true;
}

static bool is_inside(const struct frame *inner, const struct frame *outer)
{
    if (frame_is_anchored(inner) != frame_is_anchored(outer))
        return false;
    if (!frame_is_anchored(inner))
        return is_just_above(outer, inner->address);
    return inner->resident->address - outer->resident->address < MAX_COROUTINE && inner->site &&
           outer->site && inner->site->number > outer->site->number;
}

/* Makes it an owner, which marks it for suspend_marked(). Mark outer spans first. */
static void mark(struct thread *thread, uint32_t depth)
{
    struct frame *frame = &thread->frames[depth - 1];

    if (!frame->resident || frame->as_owner)
        return;

    struct lineage lineage = frame_lineage(
        frame, thread->frames, depth, (struct span_id){frame->begin, thread->tid, frame->serial});
    if (depth > 1 && !frame->owner && frame[-1].as_owner && is_inside(frame, frame - 1))
        frame->owner = owner_hold(frame[-1].as_owner);
    owner_make(thread->process, frame, &lineage, NULL);
}

static void suspend_marked(struct thread *thread, uint32_t from, uint64_t time)
{
    for (uint32_t depth = thread->depth; depth >= from && depth; depth--) {
        struct frame *frame = &thread->frames[depth - 1];

        if (!frame->as_owner)
            continue;
        if (depth == thread->depth)
            stack_close_parked(thread, 0);
        flows_detach(thread, frame);

        struct open_async *suspended = frame->parked ? NULL : async_adopt(thread, frame);
        if (!suspended) {
            owner_release(thread->process, frame->as_owner);
            frame->as_owner = NULL;
            continue;
        }
        suspended->frame.entered = false;
        suspended->frame.suspect_since = 0;
        frame->resident->thread = NULL;
        frame->resident->suspended = suspended;
        stack_remove(thread, depth, time);
    }
}

/* Suspends it, and those of its coroutine or fiber that are around it, on whichever thread. */
static void suspend(struct resident *resident, uint64_t time)
{
    struct thread *thread = resident->thread;
    uint32_t first = resident->depth;

    if (!thread)
        return;
    while (first > 1 && is_inside(&thread->frames[first - 1], &thread->frames[first - 2]))
        first--;
    for (uint32_t depth = first; depth <= resident->depth; depth++)
        mark(thread, depth);
    suspend_marked(thread, first, time);
}

/* The span that a marker with an anchor is directly inside, or NULL. */
static struct resident *find_in_coroutine(struct thread *thread, const struct event *event,
                                          bool wants_plain)
{
    struct marker_site *site = site_of(thread->builder, event);
    struct resident *found = resident_before(thread->process, event->place.anchor, 0);

    while (found && wants_plain && resident_frame(found)->is_scope &&
           event->place.anchor - found->address < MAX_COROUTINE)
        found = resident_before(thread->process, found->address, found->serial);

    uint64_t distance = found ? event->place.anchor - found->address : UINT64_MAX;
    if (!site || distance >= MAX_COROUTINE || !found->is_anchored ||
        !frame_precedes(resident_frame(found), event) || resident_frame(found)->site == site)
        return NULL;
    /* The span of a neighbour in memory is more than twice as far away as one of its own. */
    if (site->anchor_distance && distance / 2 >= site->anchor_distance && thread->process->has_past)
        return NULL;
    site->anchor_distance =
        site->anchor_distance ? earlier(site->anchor_distance, distance) : distance;
    return found;
}

/* The depth of a span just above the frame, or 0. */
static uint32_t find_near(const struct thread *thread, uint64_t address)
{
    for (uint32_t depth = thread->depth; depth && thread->depth - depth < MAX_DRAWN_DEPTH;
         depth--) {
        if (is_just_above(&thread->frames[depth - 1], address))
            return depth;
    }
    return 0;
}

/* A plain span some way down the stack may be a helper's, unless it is another of the same kind. */
static bool is_sign_of_fibers(const struct frame *top, const struct frame *near)
{
    return top->site && !frame_is_anchored(top) &&
           (top->is_scope || top->site == near->site || near->address - top->address >= MAX_STACK);
}

/* For a marker that is far from the top span: looks for its own on this thread, and on others. */
static void look_for_fibers(struct thread *thread, const struct event *event, bool is_urgent)
{
    struct process *process = thread->process;
    const struct frame *top = thread_top(thread);
    uint64_t address = event->place.frame;
    uint32_t near = find_near(thread, address);
    bool is_found = near && is_sign_of_fibers(top, &thread->frames[near - 1]);

    if (event->kind == EVENT_BEGIN && top->site && top->address < address)
        is_found |= top->module == event->module && top->site->number == event->place.site;
    if (!near && !is_found && (is_urgent || frames_are_far(thread->searched_at, address))) {
        thread->searched_at = address;
        for (struct thread *other = process->threads; other && !is_found; other = other->next)
            is_found = other != thread && find_near(other, address);
    }
    if (is_found)
        expect_fibers(process);
}

/* The innermost span on the stack of the marker's fiber, or NULL. */
static struct resident *find_in_fiber(const struct thread *thread, const struct event *event)
{
    struct resident *found = resident_from(thread->process, event->place.frame);
    /* A begin may be the first on its stack, and must not be taken for a child in the next. */
    uint64_t reach = event->kind == EVENT_ARGUMENT ? MAX_STACK : FAR_FRAME;

    if (!found || found->is_anchored || found->address - event->place.frame >= reach)
        return NULL;
    return resident_before(thread->process, found->address, UINT64_MAX);
}

/* Whether the thread is no longer in the span, given a marker inside `home`, which may be NULL. */
static bool has_left(const struct frame *frame, const struct resident *home,
                     const struct event *event)
{
    const struct place *place = &event->place;

    if (!frame->resident)
        return false;
    if (frame->resident->is_anchored && home && home->is_anchored &&
        home->thread == frame->resident->thread)
        return true; /* Without tail calls, a coroutine that is resumed may run deeper than it. */
    if (frame->resident->is_anchored)
        return frame->address < place->frame || (frame->address == place->frame && place->anchor);
    if (place->anchor || !frames_are_far(frame->address, place->frame))
        return false;
    return home || frame->address < place->frame ||
           (frame->module == event->module && frame->site->number == place->site);
}

static void leave_others(struct thread *thread, const struct resident *home,
                         const struct event *event)
{
    const struct place *place = &event->place;
    uint32_t kept = thread->depth;
    uint32_t floor = home && home->thread == thread ? home->depth : 0;

    while (kept > floor && has_left(&thread->frames[kept - 1], home, event))
        kept--;
    for (uint32_t depth = kept + 1; depth <= thread->depth; depth++)
        mark(thread, depth);
    suspend_marked(thread, kept + 1, event->time);

    for (const struct visit *visit; (visit = thread_visit(thread)) && visit->is_inferred;) {
        const struct open_async *open = visit->owner->open;
        bool stays = open && (home ? home->suspended == open
                              : frame_is_anchored(&open->frame)
                                  ? visit->address > place->frame ||
                                        (visit->address == place->frame && !place->anchor)
                                  : open->frame.address - place->frame < MAX_STACK &&
                                        open->frame.site->number != place->site);

        if (stays)
            break;
        visits_leave(thread, 0, false);
    }
}

static void resume(struct thread *thread, struct resident *home, const struct event *event)
{
    struct visit *visit = thread_visit(thread);

    if (home->thread != thread)
        suspend(home, event->time);
    if (home->thread) {
        resident_frame(home)->address = home->is_anchored && home->thread == thread
                                            ? event->place.frame
                                            : resident_frame(home)->address;
        return;
    }
    if (visit && visit->owner == home->suspended->frame.as_owner)
        return;
    visit = visits_enter(thread, home->suspended->frame.as_owner, event);
    if (visit)
        visit->is_inferred = true;
}

static bool is_far_from_top(const struct thread *thread, const struct event *event)
{
    return !thread->depth ||
           frames_are_far(thread->frames[thread->depth - 1].address, event->place.frame);
}

void suspension_follow(struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;
    struct resident *home = NULL;

    if (!event->place.site || event->is_replayed)
        return;
    if (!event->place.anchor && !process->has_fibers && is_far_from_top(thread, event))
        look_for_fibers(thread, event, false);
    if (!process->residents && !thread->visit_count)
        return;
    if (event->place.anchor)
        home = find_in_coroutine(thread, event, false);
    else if (process->has_fibers)
        home = find_in_fiber(thread, event);
    if (event->place.anchor)
        resident_settle(thread, home ? home == thread->doubted : event->kind == EVENT_BEGIN);
    /* The last span to begin at this very place was left for good, as by longjmp. */
    if (home && event->kind == EVENT_BEGIN && home->suspended &&
        home->address == event->place.frame &&
        home->suspended->frame.site->number == event->place.site)
        home = NULL;
    leave_others(thread, home, event);
    if (home)
        resume(thread, home, event);
}

void suspension_see_push(struct thread *thread, const struct event *event)
{
    struct frame *top = thread_top(thread);
    bool is_suspended = event->kind == EVENT_BEGIN && event->begin.is_suspended;

    if (is_suspended && top->site && !event->place.anchor)
        expect_fibers(thread->process);
    if (top->site && !top->resident && (event->place.anchor || thread->process->has_fibers))
        resident_add(thread, thread->depth, event->place.anchor);
    if (!is_suspended || !top->resident)
        return;
    /* A checkpoint gives it after the spans that began later on this thread. */
    top->begin = top->fired = event->time;
    arguments_move(thread->process, &top->arguments, &thread->pending);
    mark(thread, thread->depth);
    suspend_marked(thread, thread->depth, event->time);
}

bool suspension_concerns(const struct thread *thread, const struct event *end)
{
    uint32_t near = is_far_from_top(thread, end) ? find_near(thread, end->place.frame) : 0;

    return end->place.anchor || (thread->process->has_fibers && is_far_from_top(thread, end)) ||
           (thread->depth && frame_is_anchored(&thread->frames[thread->depth - 1])) ||
           (near &&
            is_sign_of_fibers(&thread->frames[thread->depth - 1], &thread->frames[near - 1]));
}

/* Of the spans at the end's own address, the last one that had begun by then. */
static struct resident *find_ended(struct thread *thread, const struct event *event)
{
    uint64_t address = event->place.anchor ? event->place.anchor : event->place.frame;
    struct resident *found = resident_before(thread->process, address, UINT64_MAX);

    if (event->place.anchor && !event->end.is_scope)
        return find_in_coroutine(thread, event, true);
    for (int i = 0; found && found->address == address && i < MAX_SEARCH; i++) {
        const struct frame *frame = resident_frame(found);

        if (frame->is_scope == event->end.is_scope && frame->fired <= event->time &&
            (frame->is_scope
                 ? frame->module == event->module && frame->site->number == event->place.site
                 : leaks_fit(frame, event) >= FIT_FOLLOWS))
            return found;
        found = resident_before(thread->process, address, found->serial);
    }
    return NULL;
}

bool suspension_end(struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;

    if (!event->place.site)
        return false;
    if (!event->place.anchor && !process->has_fibers && is_far_from_top(thread, event))
        look_for_fibers(thread, event, event->end.is_scope);

    struct resident *found = process->residents ? find_ended(thread, event) : NULL;
    if (found && found->is_anchored)
        resident_settle(thread, found == thread->doubted);
    if (!found ||
        (found->thread == thread && (found->depth == thread->depth || !found->is_anchored)))
        return false;
    suspend(found, event->time);
    if (!found->suspended)
        return false;

    struct frame *frame = &found->suspended->frame;
    process->has_resumed |= !found->is_anchored;
    if (frame->is_scope)
        frame->arguments.events++;
    else
        frame_amend(process, frame, &event->edge);
    async_close(process, found->suspended, event->time,
                found->suspended->losses ? ACROSS_GAP : COMPLETE);
    for (const struct visit *visit;
         (visit = thread_visit(thread)) && visit->is_inferred && !visit->owner->open;)
        visits_leave(thread, 0, false);
    return true;
}

void suspension_unwind(struct thread *thread, uint32_t depth, const struct event *end)
{
    for (uint32_t above = depth + 1; end->place.site && above <= thread->depth; above++) {
        const struct frame *frame = &thread->frames[above - 1];
        bool is_elsewhere = frame->site && frames_are_far(frame->address, end->place.frame);

        if (is_elsewhere && frame->is_scope && !frame_is_anchored(frame))
            expect_fibers(thread->process);
        if (frame_is_anchored(frame) || is_elsewhere)
            mark(thread, above);
    }
    suspend_marked(thread, depth + 1, end->time);
    stack_unwind(thread, depth, end->time);
}

void suspension_leave_coroutines(struct thread *thread, uint64_t time)
{
    for (uint32_t depth = 1; depth <= thread->depth; depth++) {
        if (frame_is_anchored(&thread->frames[depth - 1]))
            mark(thread, depth);
    }
    suspend_marked(thread, 1, time);
}
