/*
 * Finds a missing plain end.
 *
 * Suppose f() begins a span, calls g(), which begins another, and then f() ends one. Either g()
 * returned early and skipped its end, or g() is a helper that leaves spans open on purpose. Only
 * later events tell, so the thread's events are held until they do:
 *
 * - Plain nesting is right if it empties the stack, or if it alone brings f()'s span, or one below,
 *   to an end from its own function.
 * - An end is missing if the scope around it or the thread ends.
 * - An end is missing too if a span that plain nesting leaves open begins again in the same frame.
 *   Where frames are not known, that may be recursion. It then counts only once no more evidence
 *   can be had, or if g() has skipped an end before, which spares a faulty loop the wait.
 *
 * The same doubt arises within one function, if earlier calls or the source text pair the end with
 * an outer begin. If they do not tell, and an end proves to be missing, both spans are flagged.
 */
#include "lib/model/schema.h"
#include "lib/spans/parts.h"

#define MAX_HELD 4096
#define MAX_SEARCH 16

enum end_verdict {
    UNDECIDED,
    NESTED,
    END_MISSING,
    UNKNOWABLE
};

/* Of two spans that suit an end equally, whether the outer is the likelier to be its own. */
static bool is_likelier(const struct frame *outer, const struct frame *inner)
{
    if (inner->address && frame_is_suspect(inner) && inner->repeats > 1 && !outer->suspect_since)
        return true;
    return outer->site && inner->site && outer->site->number > inner->site->number &&
           outer->site->line != inner->site->line;
}

/*
 * Whether both come from one marker with two names, as in a wrapper. Frames then say little, since
 * a tail call of the wrapper that ends a span has the frame of the caller's caller.
 */
static bool share_a_wrapper(const struct frame *one, const struct frame *other)
{
    return one->site && one->site == other->site && one->label != other->label;
}

/* Whether neither the source nor earlier ends tell if the end is for the top span or `next`. */
static bool is_even(const struct frame *top, const struct frame *next, const struct event *event)
{
    if (share_a_wrapper(top, next) && top->address != next->address)
        return true;
    if (!event->place.site || !top->site || !next->site || next->site == top->site ||
        top->is_scope || next->is_scope || next->suspect_since)
        return false;

    enum fit own = leaks_fit(top, event), other = leaks_fit(next, event);
    /* The ends on one line share a site. */
    if (next->site->line == top->site->line)
        return own >= FIT_FOLLOWS && other >= FIT_FOLLOWS;
    return own == other && (own == FIT_KNOWN || (own == FIT_FOLLOWS && !is_likelier(next, top)));
}

/* The depth of the span around the top one, past those that the same begin has left open. */
static uint32_t find_next(const struct thread *thread)
{
    const struct frame *top = &thread->frames[thread->depth - 1];
    uint32_t depth = thread->depth - 1;

    while (depth > 1 && thread->depth - depth < MAX_SEARCH &&
           thread->frames[depth - 1].site == top->site &&
           thread->frames[depth - 1].address == top->address)
        depth--;
    return depth;
}

/* Returns the depth of a span below the top one that the end may be for, or 0. */
static uint32_t doubtful_owner(const struct thread *thread, const struct event *event)
{
    enum fit best = FIT_NONE;
    uint32_t owner = 0;

    if (event->kind != EVENT_END || event->end.is_scope || thread->overflow || thread->depth < 2)
        return 0;

    const struct frame *top = &thread->frames[thread->depth - 1];
    if (event->place.site && suspension_concerns(thread, event))
        return 0;
    for (uint32_t depth = thread->depth; depth && thread->depth - depth < MAX_SEARCH; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];
        enum fit fit = leaks_fit(frame, event);

        if (frame_shields(frame, event->place.site ? event->place.frame : UINT64_MAX))
            break;
        if (fit > best ||
            (fit == FIT_FOLLOWS && fit == best && is_likelier(frame, &thread->frames[owner - 1]))) {
            best = fit;
            owner = depth;
        }
    }
    if (owner == thread->depth) {
        owner = find_next(thread);
        if (share_a_wrapper(top, &thread->frames[owner - 1]) ||
            !is_even(top, &thread->frames[owner - 1], event))
            return 0;
    }
    if (!owner || thread->frames[owner - 1].is_trusted)
        return 0;
    return event->place.site && top->site && top->site->trusted_end == event->place.site &&
                   !is_even(top, &thread->frames[owner - 1], event)
               ? 0
               : owner;
}

/* A wrapper's begin fires again for each span inside, so only the same name is a repeat there. */
static bool begins_again(const struct frame *frame, const struct frame *top,
                         const struct event *event)
{
    return frame_is_repeated(frame, event) &&
           (text_equal(frame->label->name, event->edge.name) ||
            (frame->site != top->site && top->site && top->site->partner));
}

static enum end_verdict weigh_begin(struct thread *thread, const struct event *event)
{
    struct lookahead *ahead = &thread->lookahead;
    bool is_outermost = event->kind == EVENT_BEGIN && !ahead->nested && !ahead->repeated;
    uint32_t top = is_outermost ? (uint32_t)earlier(ahead->depth, ahead->owner) : 0;

    for (uint32_t depth = top; depth && top - depth < MAX_SEARCH; depth--)
        ahead->repeated |= (depth == ahead->owner || !ahead->is_even ||
                            !thread->frames[depth - 1].suspect_since) &&
                           begins_again(&thread->frames[depth - 1], thread_top(thread), event);
    if (is_outermost && ahead->is_even && !ahead->repeated &&
        frame_is_repeated(thread_top(thread), event))
        return NESTED;
    /* Recursion would have another frame. */
    if (ahead->repeated &&
        ((is_outermost && event->place.frame) || habits_of(thread_top(thread))->leaks))
        return END_MISSING;
    /* A loop has gone round with nothing left over. */
    if (is_outermost && event->place.site && ahead->depth + 1 == ahead->owner &&
        frame_is_repeated(&thread->frames[ahead->depth], event))
        return NESTED;
    ahead->nested++;
    ahead->scopes += event_is_scope(event);
    return UNDECIDED;
}

/* How the end suits the span that it would close if the doubtful ones had no end. */
static enum fit fit_if_missing(const struct thread *thread, const struct event *event)
{
    const struct lookahead *ahead = &thread->lookahead;
    uint32_t skipped = thread->depth - ahead->owner;
    const struct frame *closed =
        ahead->depth < skipped ? NULL : &thread->frames[ahead->depth - skipped];

    return closed && !closed->is_scope ? leaks_fit(closed, event) : FIT_NONE;
}

static enum end_verdict weigh_end(struct thread *thread, const struct event *event)
{
    struct lookahead *ahead = &thread->lookahead;

    if (event_is_scope(event) && ahead->scopes == 0)
        return END_MISSING;
    if (ahead->nested) {
        ahead->nested--;
        ahead->scopes -= event_is_scope(event);
        return UNDECIDED;
    }
    const struct frame *closed = &thread->frames[--ahead->depth];
    if (ahead->depth < ahead->owner && leaks_fit(closed, event) > fit_if_missing(thread, event))
        return NESTED;
    /* That end is left for a span from before the trace, so the count proves nothing. */
    if (ahead->depth == 0 && thread->process->has_past && event->place.site &&
        leaks_fit(closed, event) == FIT_NONE && thread_top(thread)->site &&
        thread_top(thread)->site->own_ends[0])
        return END_MISSING;
    return ahead->depth == 0 || closed[-1].is_scope ? NESTED : UNDECIDED;
}

/* Weighs the events behind the first, taking up where the last call stopped. */
static enum end_verdict judge(struct thread *thread, uint32_t owner)
{
    struct lookahead *ahead = &thread->lookahead;
    enum end_verdict verdict = UNDECIDED;

    if (!ahead->judged) {
        ahead->judged = ahead->first;
        ahead->owner = owner;
        ahead->is_even =
            is_even(thread_top(thread), &thread->frames[owner - 1], &ahead->first->event);
        ahead->depth = thread->depth - 1;
        ahead->nested = ahead->scopes = 0;
        ahead->repeated = false;
    }
    while (verdict == UNDECIDED && ahead->judged->next) {
        ahead->judged = ahead->judged->next;
        if (event_is_begin(&ahead->judged->event))
            verdict = weigh_begin(thread, &ahead->judged->event);
        else if (event_is_end(&ahead->judged->event))
            verdict = weigh_end(thread, &ahead->judged->event);
    }
    return verdict;
}

static void apply(struct thread *thread, const struct event *event, uint32_t owner,
                  enum end_verdict verdict)
{
    struct frame *top = thread_top(thread);
    bool is_even = owner && thread->lookahead.is_even;

    if (verdict == UNKNOWABLE || (verdict == END_MISSING && is_even)) {
        top->arguments.events++;
        stack_pop(thread, event->time, NO_END, NULL);
        return;
    }
    if (verdict == END_MISSING) {
        habits_of(top)->leaks = true;
        stack_unwind(thread, owner, event->time);
    } else if (owner && top->site && !is_even) {
        top->site->trusted_end = event->place.site;
    } else if (owner && !is_even) {
        thread->frames[owner - 1].is_trusted = true;
    }
    pairing_apply(thread, event);
}

/* Once no more events will come, or with `fallback` UNDECIDED, once no more can be held. */
static enum end_verdict give_up(struct thread *thread, enum end_verdict fallback)
{
    const struct marker_site *site = thread_top(thread)->site;

    if (thread->lookahead.is_even && fallback != END_MISSING) {
        thread->frames[thread->lookahead.owner - 1].is_trusted =
            true; /* or each end would wait as long */
        return NESTED;
    }
    if (fallback != UNDECIDED)
        return fallback;
    /* A span that has an end of its own is not a helper's. */
    return site && site->partner ? UNKNOWABLE : NESTED;
}

/* Applies held events in order, with `fallback` for an end that the rest does not decide. */
static void release(struct thread *thread, enum end_verdict fallback)
{
    struct lookahead *ahead = &thread->lookahead;

    while (ahead->first) {
        struct held_event *held = ahead->first;

        if (!ahead->judged)
            leaks_unwind_scopes(thread, &held->event);

        uint32_t owner = doubtful_owner(thread, &held->event);
        enum end_verdict verdict = owner ? judge(thread, owner) : NESTED;

        if (verdict == UNDECIDED && fallback == UNDECIDED && ahead->count < MAX_HELD)
            return;
        if (verdict == UNDECIDED)
            verdict = ahead->repeated ? END_MISSING : give_up(thread, fallback);
        ahead->first = held->next;
        ahead->judged = NULL;
        ahead->count -= event_is_marker(&held->event);
        apply(thread, &held->event, owner, verdict);
        budget_free(thread->process, held);
    }
}

static bool hold(struct thread *thread, const struct event *event)
{
    struct lookahead *ahead = &thread->lookahead;
    struct held_event *held =
        budget_alloc(thread->process, sizeof *held + event_storage_size(event));

    if (!held)
        return false;
    *held = (struct held_event){.event = event_copy(event, held + 1)};
    *(ahead->first ? &ahead->last->next : &ahead->first) = held;
    ahead->last = held;
    /* The scheduler's events are held too, to stay in order, but must not hasten a verdict. */
    ahead->count += event_is_marker(event);
    return true;
}

void lookahead_add(struct thread *thread, const struct event *event)
{
    if (!thread->lookahead.first)
        leaks_unwind_scopes(thread, event);
    if (!thread->lookahead.first && !doubtful_owner(thread, event)) {
        pairing_apply(thread, event);
    } else if (hold(thread, event)) {
        release(thread, UNDECIDED);
    } else {
        release(thread, NESTED);
        pairing_apply(thread, event);
    }
}

void lookahead_settle(struct thread *thread, bool thread_ended)
{
    release(thread, thread_ended ? END_MISSING : UNKNOWABLE);
}
