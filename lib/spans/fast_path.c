/*
 * A short cut for the commonest markers: the begin and the matching end of a span that has only a
 * name. It does what stack.c and frame.c would, in about half the time, or else declines.
 */
#include "lib/spans/state.h"

/* Copying this is quicker than clearing a frame. */
static const struct frame blank = {.first_child = UINT64_MAX, .events = 1};

static struct label *find_label(struct builder *builder, const struct event *event)
{
    struct label *label = event->memo ? *event->memo : NULL;

    if (label)
        return label;
    label = label_recent(builder, event->name, event->group);
    if (label && event->memo && (label->is_memoised || builder->memoised_labels < MAX_MEMOISED)) {
        builder->memoised_labels += !label->is_memoised;
        label->is_memoised = true;
        *event->memo = label;
    }
    return label;
}

static bool begin(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (event->text.size || event->hint || thread->depth == thread->capacity)
        return false;
    struct label *label = find_label(builder, event);
    if (!label)
        return false;
    thread->clock = later(thread->clock, event->time);
    struct frame *frame = &thread->frames[thread->depth++];
    *frame = blank;
    frame->label = label;
    frame->begin = thread_tick(thread, event->time);
    frame->fired = thread->clock;
    frame->origin = event->origin;
    frame->module = event->module;
    frame->scoped = event->scoped;
    builder->backlog += label_backlog(label);
    return true;
}

static bool is_bare(const struct frame *frame)
{
    return !frame->text && !frame->arguments && !frame->flows && !frame->memory && !frame->paused &&
           frame->label->kept && !frame->label->pooled;
}

/* A plain end with strings replaces fields, whereas a scope's only repeats them. */
static bool closes(const struct frame *frame, const struct event *event)
{
    return frame->origin == event->origin && frame->module == event->module &&
           frame->scoped == event->scoped && !event->hint &&
           (event->scoped || (!event->name.data && !event->group.data && !event->text.data));
}

static void draw(struct builder *builder, struct thread *thread, const struct frame *frame,
                 struct span *span)
{
    struct frame *parent = thread_top(thread);

    if (filter_thins(builder->filter, span)) {
        builder->totals.filtered += frame->events + 1;
        parent->first_child = earlier(parent->first_child, frame->first_child);
        return;
    }
    if (builder->wants_span) {
        span->name = frame->label->name;
        span->group = frame->label->group;
        EMIT(builder, span, span);
    }
    parent->first_child = earlier(parent->first_child, span->begin);
    thread->height = (uint32_t)later(thread->height, span->depth);
}

static bool end(struct builder *builder, struct thread *thread, const struct event *event)
{
    const struct frame *frame = thread_top(thread);

    if (thread->depth == 0 || thread->depth > MAX_DRAWN_DEPTH || !closes(frame, event) ||
        !is_bare(frame))
        return false;
    /* Only these fields ever change, so the rest need not be cleared for each span. */
    struct span *span = &builder->bare_span;
    thread->clock = later(thread->clock, event->time);
    span->begin = frame->begin;
    span->end = thread_tick(thread, event->time);
    span->duration = thread->clock - frame->fired;
    span->self = span->duration - frame->children;
    span->biggest_child = frame->biggest_child;
    span->pid = thread->process->pid;
    span->tid = thread->tid;
    span->thread = thread->serial;
    span->depth = thread->depth--;

    struct row *row = frame->label->row;
    thread_top(thread)->children += span->duration;
    note_child(thread_top(thread), row, span->duration);
    span->row = row;
    recursion_account(builder, thread, row, span);
    labels_count(builder, row, span);
    draw(builder, thread, frame, span);
    builder->backlog -= label_backlog(frame->label);
    return true;
}

bool express_add(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (!builder->allows_express || event->paused || event->has_memory || event->exact ||
        thread->fresh || thread->overflow || thread->lookahead.first || thread->schedule)
        return false;
    if (event->kind == EVENT_BEGIN)
        return begin(builder, thread, event);
    return event->kind == EVENT_END && end(builder, thread, event);
}
