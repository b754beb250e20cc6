#include "lib/spans/parts.h"

#define MAX_HELD_OPEN 64

uint64_t span_ancestor_begin(const struct span *span, uint32_t depth)
{
    return span->frames[depth - 1].begin;
}

uint32_t span_begin_number(const struct span *span)
{
    return span->frame->begin_number;
}

struct lineage span_lineage(const struct span *span)
{
    const struct span_owner *own = span->as_owner;

    if (own)
        return (struct lineage){own->id, own->parent_id, .root = own->root_id};
    if (!span->depth)
        return (struct lineage){0};

    struct span_id id = {span->begin, span->tid, span->serial};
    if (!span->frames)
        return (struct lineage){.own = id, .root = id};

    struct lineage lineage = frame_lineage(span->frame, span->frames, span->depth, id);
    lineage.flows_in = flows_arriving(span->frame);
    lineage.flows_out = span->frame->flow_count - lineage.flows_in;
    return lineage;
}

bool builder_has_thread(const struct builder *builder, uint32_t thread)
{
    return thread_find(builder, thread) != NULL;
}

static bool describe(struct open_span *span, const struct frame *frame, uint64_t now)
{
    span->name = frame->label->name;
    span->group = frame->label->group;
    span->text = frame->text ? frame->text->value.string : text_of(NULL);
    span->arguments = frame->arguments.first;
    span->begin = frame->begin;
    span->age = later(now, frame->begin) - frame->begin;
    return !frame->is_paused && frame->label->is_kept && !frame_is_suspect(frame);
}

/* Finds the outermost of the begins that are held back and have no end. Returns how many. */
static size_t find_held_open(const struct thread *thread, const struct event *open[MAX_HELD_OPEN])
{
    size_t depth = 0;

    for (const struct held_event *held = thread->lookahead.first; held; held = held->next) {
        if (event_is_begin(&held->event) && depth++ < MAX_HELD_OPEN)
            open[depth - 1] = &held->event;
        else if (event_is_end(&held->event) && depth)
            depth--;
    }
    return earlier(depth, MAX_HELD_OPEN);
}

static bool describe_held(struct open_span *span, const struct filter *filter,
                          const struct event *begin, uint64_t now)
{
    span->name = begin->edge.name.data ? begin->edge.name : UNKNOWN_NAME;
    span->group = begin->edge.group.size ? begin->edge.group : DEFAULT_GROUP;
    span->text = begin->edge.text;
    span->arguments = NULL;
    span->begin = begin->time;
    span->age = later(now, begin->time) - begin->time;
    span->is_idle = filter_is_idle(filter, span->name, span->group);
    span->idle = span->is_idle ? span->age : 0;
    return !begin->is_paused && filter_keeps(filter, span->name, span->group);
}

static void each_on_stack(const struct thread *thread, uint64_t now,
                          void (*visit)(void *context, const struct open_span *span), void *context)
{
    const struct frame *top = thread_top((struct thread *)thread);
    struct open_span span = {.pid = thread->process->pid,
                             .tid = thread->tid,
                             .thread = thread->serial,
                             .is_on_stack = true,
                             .is_idle = thread->depth && top->label->is_idle};
    /* Any of the events that are held back may have ended a span. */
    const struct held_event *held = thread->lookahead.first;
    uint64_t sure_until = held ? earlier(now, held->event.time) : now;
    uint64_t idle = 0;
    bool is_selected = false;

    for (uint32_t i = 0; i < thread->depth; i++)
        idle += thread->frames[i].idle;
    if (span.is_idle)
        idle += later(sure_until, top->begin + top->children) - top->begin - top->children;
    for (uint32_t i = 0; i < thread->depth; idle -= thread->frames[i++].idle) {
        is_selected = is_selected || selection_covers(thread, i + 1, sure_until);
        if (!describe(&span, &thread->frames[i], sure_until) || !is_selected)
            continue;
        span.idle = earlier(idle, span.age);
        visit(context, &span);
    }

    const struct event *open[MAX_HELD_OPEN];
    is_selected |= !thread->builder->selects;
    for (size_t i = 0, count = find_held_open(thread, open); i < count; i++) {
        is_selected |= open[i]->match == MATCH_YES;
        if (describe_held(&span, thread->builder->filter, open[i], now) && is_selected)
            visit(context, &span);
    }
}

void builder_each_open(const struct builder *builder, uint64_t now,
                       void (*visit)(void *context, const struct open_span *span), void *context)
{
    TABLE_EACH (&builder->threads, struct thread, thread)
        each_on_stack(thread, now, visit, context);
    TABLE_EACH (&builder->processes, struct process, process) {
        TABLE_EACH (&process->async, struct open_async, async) {
            struct argument key = async->frame.is_async ? async_key(async) : (struct argument){0};
            struct open_span span = {.key = async->frame.is_async ? &key : NULL,
                                     .pid = process->pid,
                                     .tid = async->tid,
                                     .is_idle = async->frame.label->is_idle};

            if (builder_has_thread(builder, async->thread))
                span.thread = async->thread;
            /* Until a fiber has been seen to go on, a longjmp is as likely to have left it. */
            if (!async->frame.is_async && !frame_is_anchored(&async->frame) &&
                !process->has_resumed)
                continue;
            if (async->lacks_begin || !describe(&span, &async->frame, now) ||
                (builder->selects && !selection_covers_async(process, async, now)))
                continue;
            span.idle = span.is_idle ? span.age : 0;
            visit(context, &span);
        }
    }
}
