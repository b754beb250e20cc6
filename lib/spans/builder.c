/* Routes each event to the file that handles its kind. */
#include "lib/spans/state.h"

#include <stdlib.h>

/* A thread's marker rate is measured over this many, so that a short burst does not count. */
#define STRETCH_EVENTS 20000

static uint64_t offset_time(uint64_t start, uint64_t offset)
{
    return start + earlier(offset, UINT64_MAX - start);
}

struct builder *builder_new(const struct filter *filter, const struct sinks *sinks,
                            struct totals *totals)
{
    struct builder *builder = calloc(1, sizeof *builder);

    if (!builder)
        return NULL;
    builder->filter = filter;
    builder->totals = totals;
    builder->sinks = *sinks;
    SINKS_SELECT(&builder->measuring, sinks, measure);
    SINKS_SELECT(&builder->drawing, sinks, span);
    for (size_t i = 0; i < sinks->count; i++)
        builder->wants_enter |= sinks->list[i].ops->enter != NULL;
    builder->allows_fast_path = !builder->wants_enter && !filter->from && !filter->until;
    builder->from = filter->from ? offset_time(totals->start, filter->from) : 0;
    builder->until = filter->until ? offset_time(totals->start, filter->until) : UINT64_MAX;
    return builder;
}

static void measure_rate(struct totals *totals, struct thread *thread, const struct event *event)
{
    if (thread->stretch_events++ == 0)
        thread->stretch_begin = event->time;
    if (thread->stretch_events < STRETCH_EVENTS)
        return;

    uint64_t rate = STRETCH_EVENTS * SECOND / later(event->time - thread->stretch_begin, 1);
    if (rate > totals->busiest.rate) {
        totals->busiest.rate = rate;
        totals->busiest.pid = thread->process->pid;
        totals->busiest.tid = thread->tid;
        totals->busiest.module = event->module;
        totals->busiest.is_usdt = thread->stretch_usdt > STRETCH_EVENTS / 2;
    }
    thread->stretch_events = thread->stretch_usdt = 0;
}

/* An argument takes the same way as its owner, so that neither overtakes the other. */
static void add_argument(struct thread *thread, const struct event *event)
{
    enum argument_owner owner = event->argument.owner;

    if (owner == OWNER_NEXT_MARKER)
        lookahead_settle(thread, false);
    if (owner == OWNER_NEXT_MARKER || owner == OWNER_NEXT_ASYNC)
        arguments_set(thread->process, &thread->pending, event);
    else
        lookahead_add(thread, event);
}

/* Markers that depend on the thread's stack go through the lookahead, and the rest pass it by. */
NOINLINE static void add_marker(struct thread *thread, const struct event *event)
{
    thread->stretch_usdt += event->is_usdt && !event->is_derived;
    if (event_readings(event) && !event->is_paused &&
        in_range(thread->builder, event->time, event->time))
        measurements_plot(thread->process, event);
    switch (event->kind) {
    case EVENT_UNKNOWN:
    case EVENT_DROPPED:
        count_capped(thread->builder->totals,
                     event->kind == EVENT_DROPPED ? CAP_OPEN_SPANS : CAP_VALUES, 1);
        break;
    case EVENT_ARGUMENT:
        add_argument(thread, event);
        break;
    case EVENT_ASYNC_BEGIN:
        async_begin(thread, event);
        break;
    case EVENT_ASYNC_END:
        async_end(thread, event);
        break;
    case EVENT_ASYNC_SPAN:
        async_add_span(thread, event);
        break;
    case EVENT_MAKE_ASYNC:
        lookahead_settle(thread, false);
        stack_make_async(thread, event);
        break;
    case EVENT_THREAD_NAME:
        tasks_name_thread(thread, event->thread_name);
        break;
    case EVENT_COUNTER:
        points_counter(thread, event);
        break;
    case EVENT_PAUSE:
    case EVENT_RESUME:
        tasks_pause(thread->process, event->time, event->kind == EVENT_PAUSE);
        break;
    default:
        lookahead_add(thread, event);
    }
}

static void add_blind(struct builder *builder, const struct event *event)
{
    const struct blind_event *blind = &event->blind;
    uint64_t begin = later(event->time, builder->totals->start);
    struct band band = {.kind = blind->is_before_window ? BAND_BEFORE_WINDOW : BAND_BLIND,
                        .begin = begin,
                        .end = later(blind->until, begin + 1),
                        .pid = blind->pid,
                        .tid = blind->pid,
                        .file = blind->file,
                        .reason = blind->reason};

    if (event->module)
        builder->armed_at[event->module] = blind->until ? blind->until : UINT64_MAX;
    if (blind->until && in_range(builder, band.begin, band.end))
        EMIT(builder, band, &band);
}

static void add_thread_metadata(struct thread *thread, const struct event *event)
{
    if (event->kind == EVENT_GAP)
        tasks_gap(thread, event);
    else if (event->kind == EVENT_EXEC)
        tasks_exec(thread, event->time);
    else if (event->kind == EVENT_THREAD_EXIT)
        tasks_end_thread(thread, event->time, !event->thread_exit.is_inferred);
    else if (thread->schedule && event->kind == EVENT_SCHED_GAP)
        schedule_lose(thread, event->gap.until);
    else if (thread->schedule)
        lookahead_add(thread, event);
}

/* `thread` may be NULL. */
NOINLINE static void add_metadata(struct builder *builder, struct thread *thread,
                                  const struct event *event)
{
    if (event->kind == EVENT_GAP)
        flows_forget(builder);
    if (event->kind == EVENT_THREAD)
        tasks_describe(builder, event);
    else if (event->kind == EVENT_PROCESS_EXIT)
        tasks_end_process(builder, event);
    else if (event->kind == EVENT_BLIND)
        add_blind(builder, event);
    else if (event->kind == EVENT_STACK || event->kind == EVENT_STACK_PENDING)
        waits_add_stack(builder, event);
    else if (event->kind == EVENT_SCHED_GAP && !event->thread)
        builder->switches_whole_from = later(builder->switches_whole_from, event->gap.until + 1);
    else if (thread)
        add_thread_metadata(thread, event);
}

void builder_add(struct builder *builder, const struct event *event)
{
    struct thread *thread = builder->recent_thread;

    if (!thread || thread->serial != event->thread)
        thread = builder->recent_thread = thread_find(builder, event->thread);
    if (!event_is_marker(event)) {
        add_metadata(builder, thread, event);
        return;
    }
    if (!thread) {
        count_capped(builder->totals, CAP_THREADS, event_markers(event));
        return;
    }
    if (!event->is_derived)
        measure_rate(builder->totals, thread, event);
    if (!fast_path_add(builder, thread, event))
        add_marker(thread, event);
}

void builder_end_all(struct builder *builder)
{
    uint64_t end = builder->totals->end;

    TABLE_EACH (&builder->threads, struct thread, thread)
        tasks_end_thread(thread, end, false);
    TABLE_EACH (&builder->processes, struct process, process)
        tasks_end_process(builder,
                          &(struct event){.time = end, .process_exit.process = process->serial});
    flows_forget(builder);
    waits_settle(builder);
}

uint64_t builder_backlog(const struct builder *builder)
{
    return builder->backlog;
}

void builder_free(struct builder *builder)
{
    if (!builder)
        return;
    builder->sinks.count = builder->measuring.count = builder->drawing.count = 0;
    builder_end_all(builder);
    table_free(&builder->labels);
    table_free(&builder->call_stacks);
    free(builder);
}
