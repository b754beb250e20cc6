/* Turns the builder's state back into events, from which a trace can start in the middle. */
#include "lib/spans/inspect.h"
#include "lib/spans/state.h"

static bool has_room(const struct restater *restater)
{
    return !restater->is_full(restater->context);
}

static void tell(const struct restater *restater, struct event event)
{
    restater->take(restater->context, &event);
}

static struct event with_value(struct event event, const struct argument *argument)
{
    event.type = argument->type;
    event.number = (uint64_t)argument->integer; /* or the bits of a double */
    event.text = argument->string;
    return event;
}

static void tell_arguments(const struct restater *restater, const struct frame *frame,
                           struct event event)
{
    event.kind = EVENT_ARGUMENT;
    event.extra = frame->exact;
    for (const struct argument *argument = frame->arguments; argument && has_room(restater);
         argument = argument->next) {
        event.name = argument->key;
        tell(restater, with_value(event, argument));
    }
}

static struct event news_of(const struct process *process, uint32_t thread, uint32_t tid)
{
    return (struct event){.kind = EVENT_THREAD,
                          .paused = process->paused_since && process->paused_since <= process->born,
                          .thread = thread,
                          .time = process->born,
                          .group = {process->name.data, process->name.size},
                          .process = process->serial,
                          .pid = process->pid,
                          .tid = tid};
}

/* The inverse of opening a frame: what a begin leaves there must come out again here. */
static struct event begin_of(const struct frame *frame, uint32_t thread)
{
    return (struct event){.kind = EVENT_BEGIN,
                          .scoped = frame->scoped,
                          .paused = frame->paused,
                          .exact = frame->exact,
                          .has_memory = frame->memory != NULL,
                          .module = frame->module,
                          .thread = thread,
                          .origin = frame->origin,
                          .time = frame->fired,
                          .number = frame->children,
                          .name = frame->label->name,
                          .group = frame->label->group,
                          .text = frame->text ? frame->text->string : text_of(NULL),
                          .memory = frame->memory ? frame->memory[0] : (struct memory_use){0},
                          .hint = HINT_CARRIED};
}

static void tell_turn(const struct restater *restater, const struct thread *thread)
{
    struct event events[MAX_TURN_EVENTS];
    size_t count = schedule_restate(thread, events);

    for (size_t i = 0; i < count; i++)
        tell(restater, events[i]);
}

static void tell_stack(const struct restater *restater, const struct thread *thread)
{
    struct event about = {.thread = thread->serial,
                          .time = thread->unseen.begin,
                          .paused = thread->unseen.paused,
                          .hint = HINT_CARRIED};

    tell_arguments(restater, &thread->unseen, about);
    for (uint32_t i = 0; i < thread->depth && has_room(restater); i++) {
        tell(restater, begin_of(&thread->frames[i], thread->serial));
        if (thread->schedule)
            tell(restater, schedule_restate_span(thread, i));
        about.time = thread->frames[i].fired;
        tell_arguments(restater, &thread->frames[i], about);
    }
    about.hint = HINT_FOR_NEXT;
    if (thread->next)
        tell_arguments(restater, thread->next, about);
    about.hint = HINT_NONE;
    for (const struct held *held = thread->lookahead.first; held && has_room(restater);
         held = held->next)
        tell(restater, held->event);
    about.time = about.until = thread->now;
    /* With a part of the stack missing, later ends would close the wrong spans. */
    if (!has_room(restater) || thread->overflow) {
        about.kind = EVENT_GAP;
        tell(restater, about);
    }
}

static void tell_async(const struct builder *builder, const struct restater *restater,
                       const struct process *process, const struct async *async)
{
    const struct label *label = async->frame.label;
    struct argument key = async_key(async);
    struct event event = {.paused = async->frame.paused,
                          .thread = async->thread,
                          .time = async->frame.begin,
                          .hint = HINT_FOR_NEXT};

    if (!builder_has_thread(builder, async->thread))
        tell(restater, news_of(process, async->thread, async->tid));
    tell_arguments(restater, &async->frame, event);
    event.kind = EVENT_ASYNC_BEGIN;
    event.hint = async->latest_of ? HINT_NONE : HINT_CARRIED;
    event.losses = async->losses;
    event.name = async->name_size == label->name.size ? label->name : text_of(NULL);
    event.group = label->group;
    tell(restater, with_value(event, &key));
}

/* A thread that has exited comes back for as long as it takes to begin its async spans. */
static void tell_process(const struct builder *builder, const struct restater *restater,
                         const struct process *process)
{
    TABLE_EACH (&process->async, struct async, async) {
        if (has_room(restater))
            tell_async(builder, restater, process, async);
    }
    TABLE_EACH (&process->async, struct async, async) {
        if (!builder_has_thread(builder, async->thread) && has_room(restater))
            tell(restater, (struct event){.kind = EVENT_THREAD_EXIT,
                                          .thread = async->thread,
                                          .time = async->frame.begin});
    }
    if (process->exited && has_room(restater))
        tell(restater, (struct event){.kind = EVENT_PROCESS_EXIT,
                                      .time = builder->totals.end,
                                      .process = process->serial});
}

static void tell_threads(const struct builder *builder, const struct restater *restater)
{
    struct table paused = {0};

    TABLE_EACH (&builder->threads, struct thread, thread) {
        const struct process *process = thread->process;
        struct event news = news_of(process, thread->serial, thread->tid);

        if (!has_room(restater))
            break;
        news.time = thread->unseen.begin;
        news.name = (struct text){thread->name.data, thread->name.size};
        news.scoped = thread->named;
        news.hint = thread->schedule ? HINT_SCHEDULED : HINT_NONE;
        news.cpu = thread->schedule ? schedule_cpu(thread) : 0;
        tell(restater, news);
        if (thread->schedule)
            tell_turn(restater, thread);
        if (!process->paused_since || news.paused ||
            table_find(&paused, &process->serial, sizeof process->serial))
            continue;
        struct table_node *node = malloc(sizeof *node);
        if (node && !table_add(&paused, node, &process->serial, sizeof process->serial))
            free(node);
        tell(restater, (struct event){.kind = EVENT_PAUSE,
                                      .thread = thread->serial,
                                      .time = process->paused_since});
    }
    table_free(&paused);
}

/* When a file got its probes decides whether one of its ends can close an older span. */
static void tell_late_files(const struct builder *builder, const struct restater *restater)
{
    for (uint16_t module = 1; module < MAX_MODULES; module++) {
        uint64_t armed_at = builder->armed_at[module];

        if (armed_at && has_room(restater))
            tell(restater, (struct event){.kind = EVENT_BLIND,
                                          .module = module,
                                          .time = armed_at == UINT64_MAX ? 0 : armed_at - 1,
                                          .until = armed_at == UINT64_MAX ? 0 : armed_at,
                                          .text = TEXT("a file got its probes late")});
    }
}

static void tell_stacks(const struct builder *builder, const struct restater *restater,
                        bool with_backlog)
{
    TABLE_EACH (&builder->threads, struct thread, thread) {
        if (with_backlog == (thread->next || thread->lookahead.first) && has_room(restater))
            tell_stack(restater, thread);
    }
}

bool builder_restate(const struct builder *builder, const struct restater *restater)
{
    if (builder->options.data)
        tell(restater, (struct event){.kind = EVENT_OPTIONS, .text = builder->options});
    if (builder->switches_whole_from)
        tell(restater, (struct event){.kind = EVENT_SWITCH_GAP,
                                      .time = builder->switches_whole_from - 1,
                                      .until = builder->switches_whole_from - 1});
    tell_threads(builder, restater);
    tell_late_files(builder, restater);
    tell_stacks(builder, restater, false);
    TABLE_EACH (&builder->processes, struct process, process)
        tell_process(builder, restater, process);
    /* What these hold back would mix with the arguments of async spans. */
    tell_stacks(builder, restater, true);
    waits_restate(builder, restater);
    return has_room(restater);
}
