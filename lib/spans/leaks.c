/*
 * Keeps spans whose end was skipped from hiding later ones.
 *
 *     void handle(void) { TRACEBPF_BEGIN("request"); if (failed()) return; TRACEBPF_END(); }
 *
 * After the early return, the same begin fires again in the same frame. So does the begin of a
 * loop that opens several spans on purpose, and only an end that does come tells the two apart.
 *
 * - A span is a suspect once its begin repeats, or once its function has returned without the end
 *   that it has in the source. A suspect fires no trigger.
 * - A suspect that is repeated again and again is parked: it leaves the stack, so that later spans
 *   are not inside it. It is flagged when its parent ends, or put back if its own end comes.
 * - Each site remembers how its suspects turned out.
 */
#include "lib/spans/parts.h"

#include <utlist.h>

#define MAX_SEARCH 16
#define REPEATS_TO_PARK 8
#define DEPTH_TO_PARK (MAX_DRAWN_DEPTH - MAX_SEARCH)
#define MAX_PARKED 256 /* above one span; older ones are flagged, and only their number is kept */

enum fit leaks_fit(const struct frame *frame, const struct event *end)
{
    if (!frame->site || !end->place.site)
        return end->end.origin && frame->origin == end->end.origin ? FIT_FOLLOWS : FIT_NONE;
    if (frame->address != end->place.frame)
        return FIT_NONE;
    if (site_has_own_end(frame->site, end->place.site))
        return FIT_KNOWN;
    if (!frame_precedes(frame, end))
        return FIT_FRAME;
    return frame->site->partner == end->place.site ? FIT_PARTNER : FIT_FOLLOWS;
}

/* Whether it has an end of its own in the source, and so is not a helper's. */
static bool expects_own_end(const struct frame *frame)
{
    return frame->site && (frame->is_scope || frame->site->partner) && !frame_is_anchored(frame);
}

/* Those above `depth`, from the top down, so that they would nest if cut short there. */
static void suspect(struct thread *thread, uint32_t depth, uint64_t time, bool is_repeat)
{
    time -= earlier(thread->depth - depth, time);
    for (uint32_t i = thread->depth; i > depth; i--) {
        struct frame *frame = &thread->frames[i - 1];

        if (!frame->suspect_since)
            frame->suspect_since = thread_tick(thread, time);
        frame->repeats += is_repeat;
        frame->is_bare = false;
    }
}

static bool is_time_to_park(const struct thread *thread, const struct frame *frame)
{
    const struct habits *habits = habits_of(frame);
    /* Otherwise a repeat may be recursion, as in an interpreter that calls the marker library. */
    bool is_same_call = frame->address && (frame->site || frame->origin);

    if (thread->depth >= DEPTH_TO_PARK &&
        (frame->address || (frame->repeats > 1 && !habits->nests)))
        return true;
    return (habits->leaks && frame->address) ||
           (is_same_call && !frame->is_scope && !habits->nests &&
            frame->repeats >= REPEATS_TO_PARK);
}

/* Parks the suspects at the top of the stack. */
static void park(struct thread *thread, uint64_t time)
{
    struct parked *list = NULL, *parked;
    uint32_t count = 0, forgotten = 0;

    while (thread->depth && thread_top(thread)->suspect_since &&
           (parked = budget_alloc(thread->process, sizeof *parked))) {
        struct frame *top = thread_top(thread);
        const struct schedule *schedule = thread->schedule;

        stack_close_parked(thread, 0);
        forgotten += top->forgotten;
        flows_detach(thread, top);
        if (top->resident)
            resident_remove(thread->process, top);
        *parked = (struct parked){.frame = *top};
        if (schedule && thread->depth <= schedule->capacity)
            parked->counts = schedule->begins[thread->depth - 1];
        parked->frame.entered = false;
        parked->frame.forgotten = 0;
        stack_remove(thread, thread->depth, time);
        DL_PREPEND(list, parked);
        count++;
    }

    struct frame *parent = thread_top(thread);
    DL_FOREACH(list, parked)
    parked->others = parent->children - parked->frame.children;
    DL_CONCAT(parent->parked, list);
    parent->parked_count += count;
    parent->forgotten += forgotten;
    parent->is_bare = false;
    stack_close_parked(thread, MAX_PARKED);
}

void leaks_see_begin(struct thread *thread, const struct event *event)
{
    const struct place *place = &event->place;
    const struct marker_site *site = site_of(thread->builder, event);
    uint32_t returned = thread->depth; /* the spans above this are of calls that have returned */

    for (uint32_t depth = thread->depth;
         !place->anchor && depth && thread->depth - depth < MAX_SEARCH; depth--) {
        struct frame *frame = &thread->frames[depth - 1];
        bool has_returned = place->site && frame->site && frame->address < place->frame;

        if (frame->site && frame->address > place->frame)
            break;
        if (frame_is_repeated(frame, event)) {
            suspect(thread, depth - 1, event->time, true);
            if (!is_time_to_park(thread, frame))
                return;
            habits_of(frame)->leaks = !habits_of(frame)->nests;
            park(thread, event->time);
            return;
        }
        if (returned == depth && expects_own_end(frame) &&
            (has_returned || frame_is_passed(frame, site, place->frame)))
            returned--;
        if (frame->is_scope && !has_returned)
            break;
    }
    suspect(thread, returned, event->time, false);
}

uint32_t leaks_live_depth(const struct thread *thread, const struct event *event)
{
    uint32_t depth = thread->depth;

    for (; event->place.site && depth && thread->depth - depth < MAX_DRAWN_DEPTH; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (!frame->site || frame->resident || frame->address >= event->place.frame ||
            frame->site->habits.nests || !(frame->is_scope || frame->site->own_ends[0]))
            break;
    }
    return depth;
}

void leaks_revive(struct thread *thread)
{
    struct frame *parent = thread_top(thread);
    struct parked *parked = parent->parked->prev;
    struct schedule *schedule = thread->schedule;

    DL_DELETE(parent->parked, parked);
    parent->parked_count--;
    parked->frame.children = parent->children - earlier(parked->others, parent->children);
    parent->children -= parked->frame.children;
    parked->frame.is_revived = true;
    /* The stack has been this deep before, so it has the space. */
    thread->frames[thread->depth++] = parked->frame;
    if (schedule && thread->depth <= schedule->capacity)
        schedule->begins[thread->depth - 1] = parked->counts;
    budget_free(thread->process, parked);
}

/*
 * An end from higher on the stack than any marker so far is in a call that began before the trace.
 * It may close a span of that call, so a callee's that has an end of its own must not take it.
 */
static void unwind_callees(struct thread *thread, const struct event *end)
{
    uint32_t depth = thread->depth;

    if (!end->place.site || !thread->process->has_past || end->place.frame <= thread->highest)
        return;
    while (depth && expects_own_end(&thread->frames[depth - 1]))
        depth--;
    stack_unwind(thread, depth, end->time);
}

void leaks_unwind_scopes(struct thread *thread, const struct event *end)
{
    uint32_t kept = thread->depth;

    if (end->kind != EVENT_END || end->end.is_scope || !end->place.site || thread->overflow)
        return;
    for (uint32_t depth = kept; depth && kept - depth < MAX_SEARCH; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (!frame->site || frame->resident || frame->address >= end->place.frame ||
            frames_are_far(frame->address, end->place.frame))
            break;
        kept = frame->is_scope ? depth - 1 : kept;
    }
    stack_unwind(thread, kept, end->time);
}

bool leaks_see_end(struct thread *thread, const struct event *event)
{
    unwind_callees(thread, event);

    struct frame *top = thread_top(thread);
    enum fit own = thread->depth && !top->is_scope ? leaks_fit(top, event) : FIT_NONE;
    if (!top->parked) {
        bool is_taken = top->forgotten && own < (top->site ? FIT_PARTNER : FIT_FOLLOWS);

        top->forgotten -= is_taken;
        return !is_taken;
    }

    const struct frame *last = &top->parked->prev->frame;
    enum fit parked = last->is_scope ? FIT_NONE : leaks_fit(last, event);
    /* A helper's span is closed by its caller, whose own span the end therefore suits too. */
    bool is_helpers = last->site && !last->is_scope && !last->site->partner;
    if ((own > parked && !is_helpers) || last->is_scope)
        return true;
    if (own &&
        (own == parked || (top->site && last->site && top->site->line == last->site->line))) {
        /* It may be for either, so neither can be shown as complete. */
        stack_close_parked(thread, 0);
        top->forgotten = 0;
        top->suspect_since =
            top->suspect_since ? top->suspect_since : thread_tick(thread, event->time);
        return false;
    }
    leaks_revive(thread);
    return true;
}
