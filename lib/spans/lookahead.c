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
 * - If a span that plain nesting leaves open begins again, that is either a loop around a missing
 *   end or recursion. It counts as the former only once no more evidence can be had, or if g() has
 *   skipped an end before, which spares a faulty loop the wait on every iteration.
 */
#include "lib/model/schema.h"
#include "lib/spans/state.h"

#define MAX_HELD 4096
#define MAX_SEARCH 16

enum end_verdict {
    UNDECIDED,
    NESTED,
    END_MISSING,
    UNKNOWABLE
};

/* Returns the depth of the span that the end's own function began, if that is not the top one. */
static uint32_t doubtful_owner(const struct thread *thread, const struct event *event)
{
    if (event->kind != EVENT_END || event->end.is_scope || !event->end.origin || thread->overflow)
        return 0;
    for (uint32_t depth = thread->depth; depth && thread->depth - depth < MAX_SEARCH; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (frame->is_scope)
            return 0;
        if (frame->origin == event->end.origin)
            return depth == thread->depth || frame->is_trusted ? 0 : depth;
    }
    return 0;
}

/* For the function that began the top span. */
static uint64_t culprit_bit(struct thread *thread)
{
    return UINT64_C(1) << (thread_top(thread)->origin * UINT32_C(0x9e3779b1) >> 26);
}

static enum end_verdict weigh_begin(struct thread *thread, const struct event *event)
{
    struct lookahead *ahead = &thread->lookahead;
    uint32_t top =
        ahead->nested || ahead->repeated ? 0 : (uint32_t)earlier(ahead->depth, ahead->owner);

    for (uint32_t depth = top; depth && top - depth < MAX_SEARCH; depth--) {
        const struct frame *frame = &thread->frames[depth - 1];

        if (event->kind == EVENT_BEGIN && !frame->is_scope &&
            frame->origin == event->begin.origin &&
            text_equal(frame->label->name, event->edge.name))
            ahead->repeated = true;
    }
    ahead->nested++;
    ahead->scopes += event_is_scope(event);
    return ahead->repeated && (ahead->culprits & culprit_bit(thread)) ? END_MISSING : UNDECIDED;
}

/* Whether the end suits the span that it would close if the doubtful ones had no end. */
static bool suits_missing_end(const struct thread *thread, const struct event *event)
{
    const struct lookahead *ahead = &thread->lookahead;
    uint32_t skipped = thread->depth - ahead->owner;

    if (ahead->depth < skipped)
        return false;
    const struct frame *closed = &thread->frames[ahead->depth - skipped];
    return !closed->is_scope && closed->origin == event->end.origin;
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
    if (ahead->depth < ahead->owner && closed->origin == event->end.origin &&
        !suits_missing_end(thread, event))
        return NESTED;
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
    if (verdict == UNKNOWABLE) {
        thread_top(thread)->arguments.events++;
        stack_unwind(thread, thread->depth - 1, event->time, NO_END);
        return;
    }
    if (verdict == END_MISSING) {
        thread->lookahead.culprits |= culprit_bit(thread);
        stack_unwind(thread, owner, event->time - (thread->depth - owner), NO_END);
    } else if (owner) {
        thread->frames[owner - 1].is_trusted = true;
    }
    stack_apply(thread, event);
}

/* Applies held events in order, with `fallback` for an end that the rest does not decide. */
static void release(struct thread *thread, enum end_verdict fallback)
{
    struct lookahead *ahead = &thread->lookahead;

    while (ahead->first) {
        struct held_event *held = ahead->first;
        uint32_t owner = doubtful_owner(thread, &held->event);
        enum end_verdict verdict = owner ? judge(thread, owner) : NESTED;

        if (verdict == UNDECIDED && fallback == UNDECIDED && ahead->count < MAX_HELD)
            return;
        if (verdict == UNDECIDED)
            verdict = ahead->repeated ? END_MISSING : fallback == UNDECIDED ? NESTED : fallback;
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
    if (!thread->lookahead.first && !doubtful_owner(thread, event)) {
        stack_apply(thread, event);
    } else if (hold(thread, event)) {
        release(thread, UNDECIDED);
    } else {
        release(thread, NESTED);
        stack_apply(thread, event);
    }
}

void lookahead_settle(struct thread *thread, bool thread_ended)
{
    release(thread, thread_ended ? END_MISSING : UNKNOWABLE);
}
