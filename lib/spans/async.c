/* Spans that are paired within a process by name and by a number or a string. */
#include "lib/spans/state.h"

#define MAX_OPEN 131072
#define KEY_MAX (2 + NAME_MAX_BYTES + TEXT_MAX_BYTES)

static struct text make_key(const struct event *event, char *buffer)
{
    struct text number = {(const char *)&event->number, sizeof event->number};
    char *end = buffer;

    *end++ = (char)event->type;
    text_copy(&end, event->name);
    *end++ = 0;
    text_copy(&end, event->type == VALUE_STRING ? event->text : number);
    return (struct text){buffer, (size_t)(end - buffer)};
}

struct argument async_key(const struct async *async)
{
    struct text value = {async->key + async->name_size + 2,
                         async->key_size - async->name_size - 2U};
    struct argument argument = {.type = VALUE_STRING, .key = TEXT("key"), .string = value};

    if (async->key[0] != VALUE_STRING) {
        argument = (struct argument){.type = VALUE_INT, .key = TEXT("id")};
        memcpy(&argument.integer, value.data, sizeof argument.integer);
    }
    return argument;
}

void async_forget_latest(struct thread *thread)
{
    if (thread->latest_async)
        thread->latest_async->latest_of = NULL;
    thread->latest_async = NULL;
}

bool async_take_argument(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct async *latest = thread->latest_async;

    /* An argument that was held back for pairing can come after a later async begin. */
    if (!latest || event->hint == HINT_CARRIED || event->time < latest->frame.begin)
        return false;
    frame_set_argument(builder, thread->process, &latest->frame, event);
    return true;
}

static void close_async(struct builder *builder, struct process *process, struct async *async,
                        uint64_t time, enum incomplete flag)
{
    struct argument key = async_key(async);
    struct span span = {.begin = async->frame.begin,
                        .end = later(time, async->frame.begin + 1),
                        .duration = later(time, async->frame.begin) - async->frame.begin,
                        .tid = async->tid,
                        .incomplete = flag,
                        .key = &key};

    async->frame.paused |= !in_range(builder, span.begin, span.begin + span.duration);
    frame_close(builder, process, &async->frame, &span, false);
    if (async->latest_of)
        async_forget_latest(async->latest_of);
    builder->backlog -= async->key_size;
    table_remove(&process->async, async);
    budget_free(builder, process, async);
}

static struct async *open_async(struct builder *builder, struct thread *thread,
                                const struct event *event, struct text key, uint64_t begin)
{
    struct process *process = thread->process;
    struct async *async = budget_alloc(builder, process, sizeof *async + key.size);

    if (async) {
        *async =
            (struct async){.frame = {.begin = begin, .paused = event->paused, .is_async = true},
                           .thread = thread->serial,
                           .tid = thread->tid,
                           .losses = event->losses,
                           .name_size = (uint16_t)event->name.size,
                           .key_size = (uint16_t)key.size};
        memcpy(async->key, key.data, key.size);
        if (frame_open(builder, process, &async->frame,
                       &(struct event){.name = event->name, .group = event->group}) &&
            table_add(&process->async, async, async->key, key.size)) {
            builder->backlog += key.size;
            return async;
        }
        frame_discard(builder, process, &async->frame);
        budget_free(builder, process, async);
    }
    count_capped(builder, CAP_OPEN_SPANS, 1);
    return NULL;
}

void async_begin(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;
    char buffer[KEY_MAX];
    struct text key = make_key(event, buffer);
    struct async *open = table_find(&process->async, key.data, key.size);

    if (open) {
        close_async(builder, process, open, event->time,
                    open->losses == event->losses ? NO_END : ACROSS_GAP);
    } else if (table_count(&process->async) >= MAX_OPEN) {
        struct async *oldest = table_oldest(&process->async);
        count_capped(builder, CAP_OPEN_SPANS, oldest->frame.events);
        oldest->frame.events = 0;
        close_async(builder, process, oldest, event->time, NO_END);
    }
    open = open_async(builder, thread, event, key, event->time);
    frame_take_held(builder, thread, open ? &open->frame : NULL);
    if (event->hint == HINT_CARRIED)
        return;
    async_forget_latest(thread);
    thread->latest_async = open;
    if (open)
        open->latest_of = thread;
}

void async_end(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;
    char buffer[KEY_MAX];
    struct text key = make_key(event, buffer);
    struct async *open = table_find(&process->async, key.data, key.size);
    enum incomplete flag = NO_BEGIN;

    if (open) {
        open->frame.events++;
        flag = open->losses == event->losses ? flag_of(event) : ACROSS_GAP;
    } else {
        open = open_async(builder, thread, event, key, process->born);
    }
    frame_take_held(builder, thread, open ? &open->frame : NULL);
    if (open)
        close_async(builder, process, open, event->time, flag);
}

void async_cut(struct builder *builder, struct process *process, uint64_t time)
{
    TABLE_EACH (&process->async, struct async, async)
        close_async(builder, process, async, time, NO_END);
}
