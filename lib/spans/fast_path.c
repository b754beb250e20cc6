/*
 * The commonest markers: the begin and the matching end of a span that has only a name. This does
 * what stack.c and frame.c would, in about half the time, or else declines.
 */
#include "lib/spans/state.h"

/* Copying this is quicker than clearing a frame. */
static const struct frame blank = {.first_child = UINT64_MAX, .arguments.events = 1};

static struct label *find_label(struct builder *builder, const struct event *event)
{
    __auto_type cached =
        &builder->labels_by_token[event->token % COUNT_OF(builder->labels_by_token)];

    if (event->token && cached->token == event->token)
        return cached->label;

    struct label *label = label_find(builder, event->edge.name, event->edge.group, false);
    if (label) {
        cached->token = event->token;
        cached->label = label;
    }
    return label;
}

static bool begin(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (event->edge.text.size || event->begin.children || thread->depth == thread->capacity)
        return false;

    struct label *label = find_label(builder, event);
    if (!label)
        return false;
    thread->clock = later(thread->clock, event->time);

    struct frame *frame = &thread->frames[thread->depth++];
    *frame = blank;
    frame->label = label_hold(label);
    frame->begin = thread_tick(thread, event->time);
    frame->fired = thread->clock;
    frame->origin = event->begin.origin;
    frame->module = event->module;
    frame->is_scope = event->begin.is_scope;
    builder->backlog += label->backlog;
    return true;
}

static bool is_bare(const struct frame *frame)
{
    return !((uintptr_t)frame->text | (uintptr_t)frame->arguments.first | (uintptr_t)frame->flows |
             (uintptr_t)frame->readings | frame->label_bytes | frame->is_paused |
             frame->is_paired) &&
           frame->label->is_kept;
}

/* A plain end with strings replaces the begin's, whereas a scope's only repeats them. */
static bool closes(const struct frame *frame, const struct event *event)
{
    const struct end_event *end = &event->end;

    return frame->origin == end->origin && frame->module == event->module &&
           frame->is_scope == end->is_scope &&
           (end->is_scope ||
            (!end->edge.name.data && !end->edge.group.data && !end->edge.text.data));
}

static void draw(struct builder *builder, struct thread *thread, const struct frame *frame,
                 const struct span *span)
{
    struct frame *parent = thread_top(thread);

    if (filter_thins(builder->filter, span)) {
        builder->totals->filtered += frame->arguments.events + 1;
        parent->first_child = earlier(parent->first_child, frame->first_child);
        return;
    }
    SINKS_CALL(&builder->drawing, span, span);
    parent->first_child = earlier(parent->first_child, span->begin);
    thread->height = (uint32_t)later(thread->height, span->depth);
}

static bool end(struct builder *builder, struct thread *thread, const struct event *event)
{
    const struct frame *frame = thread_top(thread);

    if (thread->depth == 0 || thread->depth > MAX_DRAWN_DEPTH || !closes(frame, event) ||
        !is_bare(frame))
        return false;

    /* Only these members ever change, so the rest need not be cleared for each span. */
    struct span *span = &builder->bare_span;
    thread->clock = later(thread->clock, event->time);
    span->label = frame->label;
    span->name = frame->label->name;
    span->group = frame->label->group;
    span->begin = frame->begin;
    span->end = thread_tick(thread, event->time);
    span->duration = thread->clock - frame->fired;
    span->self = span->duration - frame->children;
    span->biggest_child = frame->biggest_child;
    span->pid = thread->process->pid;
    span->process_name = &thread->process->name;
    span->tid = thread->tid;
    span->thread = thread->serial;
    span->frames = thread->frames;
    span->depth = thread->depth--;

    thread_top(thread)->children += span->duration;
    frame_note_child(thread_top(thread), frame->label, span->duration);
    SINKS_CALL(&builder->measuring, measure, span, true);
    draw(builder, thread, frame, span);
    builder->backlog -= frame->label->backlog;
    frame->label->references--;
    label_release(frame->biggest_child.label);
    return true;
}

bool fast_path_add(struct builder *builder, struct thread *thread, const struct event *event)
{
    /* Few branches, since nearly every marker passes them all. */
    if ((event->kind != EVENT_BEGIN && event->kind != EVENT_END) ||
        (!builder->allows_fast_path | event->is_paused | thread->is_fresh) ||
        (thread->overflow | (uintptr_t)event->edge.readings | (uintptr_t)thread->lookahead.first |
         (uintptr_t)thread->schedule))
        return false;
    return event->kind == EVENT_BEGIN ? begin(builder, thread, event) : end(builder, thread, event);
}
