/* Spans that are paired within a process by name and by a number or a string. */
#include "lib/spans/state.h"

#define MAX_OPEN 131072
#define KEY_MAX (2 + NAME_MAX_BYTES + TEXT_MAX_BYTES)

static struct text make_key(struct text name, const struct value *value, char *buffer)
{
    struct text number = {(const char *)&value->integer, sizeof value->integer};
    char *end = buffer;

    *end++ = (char)value->type;
    text_copy(&end, name);
    *end++ = 0;
    text_copy(&end, value->type == VALUE_STRING ? value->string : number);
    return (struct text){buffer, (size_t)(end - buffer)};
}

struct argument async_key(const struct open_async *async)
{
    struct text value = {async->key + async->name_size + 2,
                         async->key_size - async->name_size - 2U};
    struct argument argument = string_argument(TEXT("key"), value);

    if (async->key[0] != VALUE_STRING) {
        argument = integer_argument(TEXT("id"), 0);
        memcpy(&argument.value.integer, value.data, sizeof argument.value.integer);
    }
    return argument;
}

void async_forget_latest(struct thread *thread)
{
    if (thread->latest_async)
        thread->latest_async->latest_of = NULL;
    thread->latest_async = NULL;
}

bool async_take_argument(struct thread *thread, const struct event *event)
{
    struct open_async *latest = thread->latest_async;

    /* An argument that was held back for pairing can come after a later async begin. */
    if (!latest || event->is_replayed || event->time < latest->frame.begin)
        return false;
    arguments_set(thread->process, &latest->frame.arguments, event);
    return true;
}

static void close_async(struct process *process, struct open_async *async, uint64_t time,
                        enum incomplete flag)
{
    struct argument key = async_key(async);
    struct span span = {.begin = async->frame.begin,
                        .end = later(time, async->frame.begin + 1),
                        .duration = later(time, async->frame.begin) - async->frame.begin,
                        .tid = async->tid,
                        .incomplete = flag,
                        .key = &key};

    async->frame.is_paused |= !in_range(process->builder, span.begin, span.begin + span.duration);
    frame_close(process, &async->frame, &span, NULL, false);
    if (async->latest_of)
        async_forget_latest(async->latest_of);
    process->builder->backlog -= async->key_size;
    table_remove(&process->async, async);
    budget_free(process, async);
}

static struct open_async *open_async(struct thread *thread, const struct event *event,
                                     const struct async_event *marker, struct text key,
                                     uint64_t begin)
{
    struct process *process = thread->process;
    struct open_async *async = budget_alloc(process, sizeof *async + key.size);

    if (async) {
        *async = (struct open_async){
            .frame = {.begin = begin, .is_paused = event->is_paused, .is_async = true},
            .thread = thread->serial,
            .tid = thread->tid,
            .losses = marker->losses,
            .name_size = (uint16_t)marker->name.size,
            .key_size = (uint16_t)key.size};
        memcpy(async->key, key.data, key.size);
        if (frame_open(process, &async->frame,
                       &(struct span_edge){.name = marker->name, .group = marker->group}) &&
            table_add(&process->async, async, async->key, key.size)) {
            thread->builder->backlog += key.size;
            return async;
        }
        frame_discard(process, &async->frame);
        budget_free(process, async);
    }
    count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
    return NULL;
}

void async_begin(struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;
    char buffer[KEY_MAX];
    struct text key = make_key(event->async.name, &event->async.key, buffer);
    struct open_async *open = table_find(&process->async, key.data, key.size);

    if (open) {
        close_async(process, open, event->time,
                    open->losses == event->async.losses ? NO_END : ACROSS_GAP);
    } else if (table_count(&process->async) >= MAX_OPEN) {
        struct open_async *oldest = table_oldest(&process->async);
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, oldest->frame.arguments.events);
        oldest->frame.arguments.events = 0;
        close_async(process, oldest, event->time, NO_END);
    }
    open = open_async(thread, event, &event->async, key, event->time);
    arguments_move(thread->process, open ? &open->frame.arguments : NULL, &thread->pending);
    if (event->async.is_superseded)
        return;
    async_forget_latest(thread);
    thread->latest_async = open;
    if (open)
        open->latest_of = thread;
}

void async_end(struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;
    char buffer[KEY_MAX];
    struct text key = make_key(event->async.name, &event->async.key, buffer);
    struct open_async *open = table_find(&process->async, key.data, key.size);
    enum incomplete flag = NO_BEGIN;

    if (open) {
        open->frame.arguments.events++;
        flag = open->losses == event->async.losses ? COMPLETE : ACROSS_GAP;
    } else {
        open = open_async(thread, event, &event->async, key, process->born);
    }
    arguments_move(thread->process, open ? &open->frame.arguments : NULL, &thread->pending);
    if (open)
        close_async(process, open, event->time, flag);
}

void async_add_span(struct thread *thread, const struct event *event)
{
    const struct async_span_event *span = &event->async_span;
    char buffer[KEY_MAX];
    struct open_async *open =
        open_async(thread, event, &(struct async_event){.name = span->name, .group = span->group},
                   make_key(span->name, &span->key, buffer), span->begin);

    arguments_move(thread->process, open ? &open->frame.arguments : NULL, &thread->pending);
    if (!open) {
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1); /* for its end */
        return;
    }
    open->frame.arguments.events++;
    close_async(thread->process, open, event->time, span->incomplete);
}

void async_cut(struct process *process, uint64_t time)
{
    TABLE_EACH (&process->async, struct open_async, async)
        close_async(process, async, time, NO_END);
}
