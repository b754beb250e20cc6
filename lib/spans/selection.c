/*
 * Which spans --where keeps: those that match, and all that is inside them.
 *
 * Whether a span matches is known only at its end, after the spans inside it. So the pipeline holds
 * events back, and gives each begin its verdict; see lib/pipeline/holdback.c. Where it cannot wait,
 * a begin is unjudged, and its span is asked again whenever something inside it ends.
 */
#include "lib/spans/parts.h"

static bool is_chosen(const struct thread *thread, const struct frame *frame)
{
    const struct table *chosen = thread->builder->filter->chosen;
    struct span_start start = {frame->begin, thread->process->pid, thread->tid};

    return chosen && table_find(chosen, &start, sizeof start);
}

static bool selects_children(const struct frame *frame)
{
    return !frame->is_unselected && !(frame->is_selected_leak && frame_is_suspect(frame));
}

void selection_open(struct thread *thread, struct frame *frame, const struct frame *parent,
                    const struct event *event)
{
    const struct builder *builder = thread->builder;
    const struct span_owner *owner = frame->owner;

    if (!builder->selects) {
        frame->begin_number = event->begin_number;
        return;
    }
    enum where_match match = builder->filter->where.count ? event->match
                             : is_chosen(thread, frame)   ? MATCH_YES
                                                          : MATCH_NO;
    if ((parent && selects_children(parent)) || (owner && !owner->is_unselected))
        match = MATCH_YES;
    frame->is_unjudged = match == MATCH_UNJUDGED;
    frame->is_unselected = frame->is_unjudged || match == MATCH_NO;
    frame->is_selected_leak = match == MATCH_LEAKED;
    frame->is_in_doubt = frame->is_unjudged || (parent && parent->is_in_doubt) ||
                         (owner && owner->open && owner->open->frame.is_in_doubt);
    thread->was_selected |= !frame->is_unselected;
}

void selection_inherit(struct frame *frame)
{
    const struct span_owner *owner = frame->owner;

    if (!owner->is_unselected)
        frame->is_unselected = frame->is_unjudged = frame->is_selected_leak = false;
    frame->is_in_doubt |= owner->open && owner->open->frame.is_in_doubt;
}

static const struct label *parent_of(const struct frame *frame, const struct frame *frames,
                                     uint32_t depth)
{
    if (frame->owner)
        return frame->owner->label;
    return frames && depth > 1 ? frames[depth - 2].label : NULL;
}

void selection_describe(struct builder *builder, struct span *span)
{
    span->parent = parent_of(span->frame, span->frames, span->depth);
    span->split = &builder->filter->by;
    span->values = split_values(span->split, span, builder->values);
}

/* `span` has what the frame does not know. */
static bool matches_so_far(const struct process *process, const struct frame *frame,
                           struct span span, uint64_t now)
{
    if (!frame->is_unjudged)
        return selects_children(frame);
    span.name = frame->label->name;
    span.text = frame->text ? frame->text->value.string : text_of(NULL);
    span.arguments = frame->arguments.first;
    span.duration = later(now, frame->fired) - frame->fired;
    span.pid = process->pid;
    span.process = &process->names;
    return !frame_is_suspect(frame) &&
           conditions_hold(&process->builder->filter->where, &span, true);
}

static bool owner_is_covered(const struct process *process, const struct span_owner *owner,
                             uint64_t now)
{
    if (!owner)
        return false;
    return owner->open ? selection_covers_async(process, owner->open, now) : !owner->is_unselected;
}

bool selection_covers_async(const struct process *process, const struct open_async *async,
                            uint64_t now)
{
    const struct frame *frame = &async->frame;
    const struct thread *thread = thread_find(process->builder, async->thread);
    struct argument key = frame->is_async ? async_key(async) : (struct argument){0};
    struct span span = {.tid = async->tid,
                        .key = frame->is_async ? &key : NULL,
                        .thread_name = thread ? &thread->name : NULL,
                        .parent = parent_of(frame, NULL, 0)};

    return matches_so_far(process, frame, span, now) ||
           (frame->as_owner && owner_is_covered(process, frame->as_owner->parent, now));
}

bool selection_covers(const struct thread *thread, uint32_t depth, uint64_t now)
{
    if (!thread->builder->selects)
        return true;
    for (uint32_t at = depth; at && depth - at < MAX_DRAWN_DEPTH; at--) {
        const struct frame *frame = &thread->frames[at - 1];
        struct span span = {.tid = thread->tid,
                            .thread_name = &thread->name,
                            .parent = parent_of(frame, thread->frames, at)};

        if (matches_so_far(thread->process, frame, span, now) ||
            owner_is_covered(thread->process, frame->owner, now))
            return true;
    }
    const struct visit *visit =
        depth == thread->depth ? thread_visit((struct thread *)thread) : NULL;
    return visit && owner_is_covered(thread->process, visit->owner, now);
}

void selection_close(struct process *process, struct frame *frame, const struct span *span)
{
    struct builder *builder = process->builder;
    struct thread *thread = span->frames ? thread_find(builder, span->thread) : NULL;
    uint32_t below = thread ? (uint32_t)earlier(span->depth - 1, thread->depth) : 0;

    if ((frame->is_unjudged && conditions_hold(&builder->filter->where, span, false)) ||
        owner_is_covered(process, frame->owner, span->end) ||
        (below && selection_covers(thread, below, span->end))) {
        builder->totals->matched_late += frame->lost_child;
        frame->is_unselected = false;
        return;
    }
    /* Only an unjudged span can yet turn out to have needed this one. */
    for (uint32_t at = below; at && below - at < MAX_DRAWN_DEPTH; at--) {
        if (thread->frames[at - 1].is_unjudged) {
            thread->frames[at - 1].lost_child = true;
            break;
        }
    }
    if (frame->owner && frame->owner->open && frame->owner->open->frame.is_unjudged)
        frame->owner->open->frame.lost_child = true;
}
