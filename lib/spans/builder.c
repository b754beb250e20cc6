/* Routes each event to the file that handles its kind. */
#include "lib/spans/parts.h"

#include <stdlib.h>

static uint64_t offset_time(uint64_t start, uint64_t offset)
{
    return start + earlier(offset, UINT64_MAX - start);
}

struct builder *builder_new(const struct filter *filter, const struct sinks *sinks,
                            struct totals *totals)
{
    struct builder *builder = calloc(1, sizeof *builder);
    bool judges = false;

    if (!builder)
        return NULL;
    builder->filter = filter;
    builder->totals = totals;
    builder->sinks = *sinks;
    SINKS_SELECT(&builder->measuring, sinks, measure);
    SINKS_SELECT(&builder->drawing, sinks, span);
    for (size_t i = 0; i < sinks->count; i++) {
        builder->wants_enter |= sinks->list[i].ops->enter != NULL;
        builder->wants_visits |= sinks->list[i].ops->visit != NULL;
        judges |= sinks->list[i].ops->needs & NEEDS_BEGIN_NUMBERS;
    }
    builder->selects = filter->where.count || filter->chosen;
    builder->has_keys = filter->where.count || filter->by.count || judges;
    builder->allows_fast_path =
        !builder->wants_enter && !filter->from && !filter->until && !builder->selects && !judges;
    builder->from = filter->from ? offset_time(totals->start, filter->from) : 0;
    builder->until = filter->until ? offset_time(totals->start, filter->until) : UINT64_MAX;
    return builder;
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

static bool passes_lookahead(const struct event *event)
{
    return event->kind == EVENT_ASYNC_BEGIN || event->kind == EVENT_ASYNC_END ||
           event->kind == EVENT_COUNTER;
}

/* Markers that depend on the thread's stack go through the lookahead, and the rest pass it by. */
NOINLINE static void add_marker(struct thread *thread, const struct event *event)
{
    /* Those that go through the lookahead are charged when their turn comes. */
    if (event->cost && !event->is_replayed && passes_lookahead(event) && !thread->lookahead.first)
        thread_charge(thread, event->time, event->cost);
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
        pairing_make_async(thread, event);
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
    else if (event->kind == EVENT_CGROUP)
        tasks_set_cgroup(thread, event->cgroup);
    else if (event->kind == EVENT_EXEC)
        tasks_exec(thread, event->time);
    else if (event->kind == EVENT_THREAD_EXIT)
        tasks_end_thread(thread, event->time, !event->thread_exit.is_inferred);
    else if (thread->schedule && event->kind == EVENT_SCHED_GAP)
        schedule_lose(thread, event->gap.until);
    else if (thread->schedule || event->kind == EVENT_SAMPLE)
        lookahead_add(thread, event);
}

/* `thread` may be NULL. */
NOINLINE static void add_metadata(struct builder *builder, struct thread *thread,
                                  const struct event *event)
{
    if (event->kind == EVENT_GAP)
        flows_forget(builder);
    if (event->kind == EVENT_THREAD_EXIT && event->thread_exit.is_inferred)
        builder->untraced_at = later(builder->untraced_at, event->time);
    if (event->kind == EVENT_PROCESS_EXIT)
        sites_sweep(builder);
    if (event->kind == EVENT_THREAD)
        tasks_describe(builder, event);
    else if (event->kind == EVENT_PROCESS_EXIT)
        tasks_end_process(builder, event);
    else if (event->kind == EVENT_BLIND)
        add_blind(builder, event);
    else if (event->kind == EVENT_STACK || event->kind == EVENT_STACK_PENDING)
        waits_add_stack(builder, event);
    else if (event->kind == EVENT_HOLD)
        waits_add_hold(builder, event);
    else if (event->kind == EVENT_DEADLOCK)
        deadlocks_add(builder, event);
    else if (event->kind == EVENT_SCHED_GAP && !event->thread)
        builder->switches_whole_from = later(builder->switches_whole_from, event->gap.until + 1);
    else if (thread)
        add_thread_metadata(thread, event);
}

static struct thread *find_thread(struct builder *builder, uint32_t serial)
{
    if (!builder->recent_thread || builder->recent_thread->serial != serial)
        builder->recent_thread = thread_find(builder, serial);
    return builder->recent_thread;
}

/* A marker can be under way while its process ceases to be a target. */
NOINLINE static void add_threadless(struct builder *builder, const struct event *event)
{
    if (event->time < builder->untraced_at && table_count(&builder->threads) < MAX_TASKS &&
        !builder->totals->capped_by[CAP_THREADS])
        builder->totals->filtered += event_markers(event);
    else
        count_capped(builder->totals, CAP_THREADS, event_markers(event));
}

void builder_add(struct builder *builder, const struct event *event)
{
    struct thread *thread = find_thread(builder, event->thread);

    if (!event_is_marker(event))
        add_metadata(builder, thread, event);
    else if (!thread)
        add_threadless(builder, event);
    else if (event->kind > EVENT_END ||
             !fast_path_add(thread, &(struct repeat){event, event->time, event->place.frame}, 1))
        add_marker(thread, event);
}

void builder_add_run(struct builder *builder, const struct event *event)
{
    struct thread *thread = find_thread(builder, event->thread);
    const struct repeat *next = event->run.repeats, *end = next + event->run.count;

    if (!thread)
        count_capped(builder->totals, CAP_THREADS, event->run.count);
    while (thread && (next += fast_path_add(thread, next, (size_t)(end - next))) < end)
        add_marker(thread, (struct event[]){event_of_repeat(next++, event->thread)});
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
    table_free(&builder->sites);
    table_free(&builder->locations);
    table_free(&builder->given_names);
    table_free(&builder->call_stacks);
    deadlocks_clear(&builder->deadlocks);
    free(builder);
}
