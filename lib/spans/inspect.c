#include "lib/spans/inspect.h"

#include "lib/spans/state.h"

#define MAX_HELD_OPEN 64

bool builder_has_thread(const struct builder *builder, uint32_t thread)
{
    return table_find(&builder->threads, &thread, sizeof thread) != NULL;
}

static bool describe(struct open_span *span, const struct frame *frame, uint64_t now)
{
    span->name = frame->label->name;
    span->group = frame->label->group;
    span->begin = frame->begin;
    span->age = later(now, frame->begin) - frame->begin;
    return frame_counts(frame);
}

/* Finds the outermost of the begins that are held back and have no end. Returns how many. */
static size_t find_held_open(const struct thread *thread, const struct event *open[MAX_HELD_OPEN])
{
    size_t depth = 0;

    for (const struct held *held = thread->lookahead.first; held; held = held->next) {
        if (held->event.kind == EVENT_BEGIN && depth++ < MAX_HELD_OPEN)
            open[depth - 1] = &held->event;
        else if (held->event.kind == EVENT_END && depth)
            depth--;
    }
    return earlier(depth, MAX_HELD_OPEN);
}

static bool describe_held(struct open_span *span, const struct filter *filter,
                          const struct event *begin, uint64_t now)
{
    span->name = begin->name.data ? begin->name : UNKNOWN_NAME;
    span->group = begin->group.size ? begin->group : DEFAULT_GROUP;
    span->begin = begin->time;
    span->age = later(now, begin->time) - begin->time;
    return !begin->paused && filter_keeps(filter, span->name, span->group);
}

void builder_each_open(const struct builder *builder, uint64_t now,
                       void (*visit)(void *context, const struct open_span *span), void *context)
{
    TABLE_EACH (&builder->threads, struct thread, thread) {
        struct open_span span = {
            .pid = thread->process->pid, .tid = thread->tid, .thread = thread->serial};
        /* Any of the events that are held back may have ended a span. */
        const struct held *held = thread->lookahead.first;
        uint64_t sure_until = held ? earlier(now, held->event.time) : now;

        for (uint32_t i = 0; i < thread->depth; i++) {
            if (describe(&span, &thread->frames[i], sure_until))
                visit(context, &span);
        }
        const struct event *open[MAX_HELD_OPEN];
        for (size_t i = 0, count = find_held_open(thread, open); i < count; i++) {
            if (describe_held(&span, builder->filter, open[i], now))
                visit(context, &span);
        }
    }
    TABLE_EACH (&builder->processes, struct process, process) {
        TABLE_EACH (&process->async, struct async, async) {
            struct open_span span = {.pid = process->pid, .tid = async->tid};

            if (builder_has_thread(builder, async->thread))
                span.thread = async->thread;
            if (describe(&span, &async->frame, now))
                visit(context, &span);
        }
    }
}

struct text builder_process_name(const struct builder *builder, uint32_t pid)
{
    const struct process *found = builder->recent ? builder->recent->process : NULL;

    if (!found || found->pid != pid) {
        found = table_oldest(&builder->processes);
        while (found && found->pid != pid)
            found = table_next(found);
    }
    return found ? (struct text){found->name.data, found->name.size} : text_of(NULL);
}
