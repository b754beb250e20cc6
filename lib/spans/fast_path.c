/*
 * The commonest markers: the begin and the matching end of a span that has only a name. This does
 * what pairing.c and the files below it would, several times as fast, or else declines.
 */
#include "lib/spans/parts.h"

#define MAX_SEARCH 16

/* Fails for a begin that has more than a name, or whose label is not at hand. */
NOINLINE static bool look_up(struct builder *builder, const struct event *event,
                             struct known_begin *known)
{
    const struct begin_event *begin = &event->begin;
    struct label *label = label_find(builder, begin->edge.name, begin->edge.group, false);

    if (!label || !label->is_kept || label->is_idle || begin->edge.text.size ||
        begin->edge.readings || event->is_paused || event->is_replayed || event->place.anchor ||
        begin->children)
        return false;
    *known = (struct known_begin){event->token, label, site_of(builder, event)};
    return true;
}

/* Whether leaks.c and suspension.c would find nothing to do. */
static bool is_clear_below(const struct thread *thread, const struct known_begin *known,
                           uint64_t address)
{
    const struct frame *frame = thread->frames + thread->depth;

    if (known->site &&
        frames_are_far(thread->depth ? frame[-1].address : thread->searched_at, address))
        return false;
    for (uint32_t left = (uint32_t)earlier(thread->depth, MAX_SEARCH); left; left--) {
        if ((--frame)->address > address && frame->site)
            break;
        if (frame->site ? frame->site == known->site
                        : frame->address == address && !frame->is_scope &&
                              text_equal(frame->label->name, known->label->name))
            return false;
        if (frame->address < address && frame->site && (frame->is_scope || frame->site->partner) &&
            !frame->suspect_since)
            return false;
        if (frame_is_passed(frame, known->site, address) && !frame->suspect_since)
            return false;
        if (frame->is_scope && frame->address >= address)
            break;
    }
    return true;
}

static bool begin(struct builder *builder, struct thread *thread, const struct repeat *repeat)
{
    const struct event *like = repeat->like;
    struct known_begin *known =
        &builder->known_begins[like->token % COUNT_OF(builder->known_begins)];

    if (((!like->token || known->token != like->token) && !look_up(builder, like, known)) ||
        thread->depth == thread->capacity || !is_clear_below(thread, known, repeat->frame))
        return false;
    if (like->cost)
        thread_charge(thread, repeat->time, like->cost);
    thread->clock = later(thread->clock, repeat->time);
    thread->highest = later(thread->highest, known->site ? repeat->frame : 0);

    struct frame *frame = &thread->frames[thread->depth++];
    frame->label = known->label;
    frame->site = known->site;
    frame->address = repeat->frame;
    frame->begin = thread_tick(thread, repeat->time);
    frame->fired = thread->clock;
    frame->overhead = thread->overhead;
    frame->children = 0;
    frame->first_child = UINT64_MAX;
    frame->serial = ++builder->last_serial;
    frame->biggest_child = (struct child){0};
    frame->origin = like->begin.origin;
    frame->module = like->module;
    frame->is_scope = like->begin.is_scope;
    frame->is_bare = true;
    frame->arguments.events = 1;
    frame->label->references++;
    builder->backlog += frame->label->backlog;
    return true;
}

/* A plain end with strings replaces the begin's, whereas a scope's only repeats them. */
static bool closes(const struct thread *thread, const struct repeat *repeat)
{
    const struct frame *frame = &thread->frames[thread->depth - 1];
    const struct event *like = repeat->like;
    const struct end_event *end = &like->end;

    if (!frame->is_bare || frame->module != like->module || frame->is_scope != end->is_scope ||
        like->is_paused || ((uintptr_t)end->edge.readings | like->place.anchor))
        return false;
    if (!end->is_scope && (end->edge.name.data || end->edge.group.data || end->edge.text.data))
        return false;
    if (!frame->site)
        return frame->origin == end->origin && !like->place.site;
    if (frame->address != repeat->frame || !like->place.site)
        return false;
    if (end->is_scope)
        return frame->site->number == like->place.site;
    return site_has_own_end(frame->site, like->place.site) &&
           (thread->depth == 1 || frame_shields(frame - 1, repeat->frame) || frame[-1].is_trusted ||
            !frame[-1].site ||
            (frame[-1].site->line != frame->site->line &&
             !site_has_own_end(frame[-1].site, like->place.site)));
}

static void draw(struct builder *builder, struct thread *thread, struct frame *parent,
                 const struct frame *frame, const struct span *span)
{
    if (filter_thins(builder->filter, span)) {
        builder->totals->filtered += frame->arguments.events + 1;
        parent->first_child = earlier(parent->first_child, frame->first_child);
        return;
    }
    SINKS_CALL(&builder->drawing, span, span);
    parent->first_child = earlier(parent->first_child, span->begin);
    thread->height = (uint32_t)later(thread->height, span->depth);
}

NOINLINE static void describe(struct builder *builder, struct span *span)
{
    selection_describe(builder, span);
}

static bool end(struct builder *builder, struct thread *thread, const struct repeat *repeat)
{
    if (thread->depth - 1 >= MAX_DRAWN_DEPTH || !closes(thread, repeat))
        return false;

    const struct frame *frame = &thread->frames[thread->depth - 1];
    /* Only these members ever change, so the rest need not be cleared for each span. */
    struct span *span = &builder->bare_span;
    if (repeat->like->cost)
        thread_charge(thread, repeat->time, repeat->like->cost);
    thread->clock = later(thread->clock, repeat->time);
    span->label = frame->label;
    span->name = frame->label->name;
    span->group = frame->label->group;
    span->location = frame->site ? frame->site->location : text_of(NULL);
    span->begin = frame->begin;
    span->end = thread_tick(thread, repeat->time);
    span->duration = thread->clock - frame->fired;
    span->overhead = earlier(thread->overhead - frame->overhead, span->duration);
    span->self = span->duration - earlier(span->overhead + frame->children, span->duration);
    span->biggest_child = frame->biggest_child;
    span->frame = frame;
    span->serial = frame->serial;
    span->depth = thread->depth--;
    if (builder->has_keys)
        describe(builder, span);

    struct frame *parent = thread_top(thread);
    parent->children += span->duration - span->overhead;
    frame_note_child(parent, frame->label, span->duration);
    SINKS_CALL(&builder->measuring, measure, span, true);
    draw(builder, thread, parent, frame, span);
    builder->backlog -= frame->label->backlog;
    frame->label->references--;
    label_release(frame->biggest_child.label);
    return true;
}

__attribute__((flatten)) size_t fast_path_add(struct thread *thread, const struct repeat *repeats,
                                              size_t count)
{
    struct builder *builder = thread->builder;
    struct span *span = &builder->bare_span;
    const struct repeat *repeat = repeats;

    if (!builder->allows_fast_path || thread->is_fresh || thread->process->has_fibers ||
        (thread->overflow | thread->visit_count | (uintptr_t)thread->lookahead.first |
         (uintptr_t)thread->schedule | (uintptr_t)thread->process->residents))
        return 0;
    span->pid = thread->process->pid;
    span->process = &thread->process->names;
    span->tid = thread->tid;
    span->thread_name = &thread->name;
    span->thread = thread->serial;
    span->frames = thread->frames;
    while (repeat < repeats + count &&
           (repeat->like->kind == EVENT_BEGIN
                ? begin(builder, thread, repeat)
                : repeat->like->kind == EVENT_END && end(builder, thread, repeat)))
        repeat++;
    return (size_t)(repeat - repeats);
}
