/* Routes each event to the part that handles it, and makes the final report. */
#include "lib/spans/state.h"

#include <errno.h>

/* A thread's marker rate is measured over this many, so that a short burst does not count. */
#define STRETCH_EVENTS 20000

static uint64_t offset_time(uint64_t start, uint64_t offset)
{
    return start + earlier(offset, UINT64_MAX - start);
}

struct builder *builder_new(const struct filter *filter, const struct sink *sinks,
                            size_t sink_count, uint64_t start)
{
    struct builder *builder = calloc(1, sizeof *builder);

    if (!builder)
        return NULL;
    builder->filter = filter;
    builder->sinks = sinks;
    builder->sink_count = sink_count;
    for (size_t i = 0; i < sink_count; i++) {
        builder->wants_enter |= sinks[i].ops->enter != NULL;
        builder->wants_event |= sinks[i].ops->event != NULL;
        builder->wants_measure |= sinks[i].ops->measure != NULL;
        builder->wants_span |= sinks[i].ops->span != NULL;
    }
    builder->allows_express =
        !builder->wants_enter && !builder->wants_measure && !filter->from && !filter->until;
    builder->totals.start = builder->totals.end = later(start, LEAD_IN);
    builder->from = filter->from ? offset_time(builder->totals.start, filter->from) : 0;
    builder->until = filter->until ? offset_time(builder->totals.start, filter->until) : UINT64_MAX;
    builder->pooled[0] = (struct row){.name = TEXT("(other names)"), .group = OWN_GROUP};
    builder->pooled[1] = builder->pooled[0];
    builder->pooled[1].is_async = builder->pooled[1].has_namesake = true;
    EMIT(builder, start, builder->totals.start);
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

/* Kept out of builder_add(), which most events leave by the short cut. */
__attribute__((noinline)) static void add_marker(struct builder *builder, struct thread *thread,
                                                 const struct event *event)
{
    thread->stretch_usdt += event->exact && !event->extra;
    if (event->has_memory && !event->paused && in_range(builder, event->time, event->time))
        memory_plot(builder, thread->process, event);
    if (event->scoped && !event->exact && injected_add(builder, thread, event))
        return;
    switch (event->kind) {
    case EVENT_UNKNOWN:
        count_capped(builder, event->exact ? CAP_OPEN_SPANS : CAP_VALUES, 1);
        break;
    case EVENT_ASYNC_BEGIN:
        async_begin(builder, thread, event);
        break;
    case EVENT_ASYNC_END:
        async_end(builder, thread, event);
        break;
    case EVENT_COUNTER:
        points_counter(builder, thread, event);
        break;
    case EVENT_PAUSE:
    case EVENT_RESUME:
        tasks_pause(builder, thread->process, event->time, event->kind == EVENT_PAUSE);
        break;
    default:
        /* The arguments of an async marker must not wait, since it does not. */
        if (event->kind == EVENT_ARGUMENT && event->exact && !event->scoped)
            frame_hold_argument(builder, thread, event);
        else
            lookahead_add(builder, thread, event);
    }
}

static void list_blind(struct builder *builder, struct band band)
{
    char *cursor = builder->blind_listed < MAX_LISTED_BLIND
                       ? malloc(band.file.size + band.reason.size + 1)
                       : NULL;

    if (!cursor)
        return;
    band.file = text_copy(&cursor, band.file.data ? band.file : TEXT(""));
    band.reason = text_copy(&cursor, band.reason);
    builder->blind[builder->blind_listed++] = band;
}

static void add_blind(struct builder *builder, const struct event *event)
{
    uint64_t begin = later(event->time, builder->totals.start);
    struct band band = {.kind = event->hint == HINT_CARRIED ? BAND_BEFORE_WINDOW : BAND_BLIND,
                        .begin = begin,
                        .end = later(event->until, begin + 1),
                        .pid = event->pid,
                        .tid = event->pid,
                        .file = event->name,
                        .reason = event->text};

    if (event->module)
        builder->armed_at[event->module] = event->until ? event->until : UINT64_MAX;
    if (!event->until || !in_range(builder, band.begin, band.end))
        return;
    if (band.kind == BAND_BLIND) {
        builder->totals.blind_count++;
        list_blind(builder, band);
    }
    EMIT(builder, band, &band);
}

static void note_unfired(struct unfired *unfired, const struct event *event)
{
    char *cursor = unfired->list;

    unfired->size = text_copy(&cursor, event->text).size;
    unfired->unlisted = event->number;
}

static void note_skipped(struct builder *builder, const struct event *event)
{
    builder->totals.events += event->number;
    count_capped(builder, event->kind == EVENT_SKIPPED ? CAP_IMPORT : CAP_ARGUMENTS, event->number);
}

static void add_scheduler_news(struct builder *builder, struct thread *thread,
                               const struct event *event)
{
    if (event->kind == EVENT_SWITCH_GAP) {
        builder->totals.switches_lost += event->number;
        if (!event->thread)
            builder->switches_whole_from = later(builder->switches_whole_from, event->until + 1);
        else if (thread && thread->schedule)
            schedule_lose(thread, event->until);
    } else if (event->kind == EVENT_STACK) {
        waits_add_stack(builder, event);
    } else if (thread && thread->schedule) {
        lookahead_add(builder, thread, event);
    }
}

__attribute__((noinline)) static void add_news(struct builder *builder, struct thread *thread,
                                               const struct event *event)
{
    if (event->kind == EVENT_GAP) {
        builder->totals.lost += event->number;
        flows_forget(builder);
    } else if (event->kind == EVENT_HOST) {
        EMIT(builder, host, event);
    } else if (event->kind == EVENT_PROCESS_EXIT && event->number) {
        tasks_note_death(builder, event);
    }
    if (event->kind >= EVENT_OFF_CPU && event->kind <= EVENT_CARRIED_SUMS)
        add_scheduler_news(builder, thread, event);
    else if (event->kind == EVENT_THREAD)
        tasks_describe(builder, event);
    else if (event->kind == EVENT_BLIND)
        add_blind(builder, event);
    else if (event->kind == EVENT_UNFIRED)
        note_unfired(&builder->unfired, event);
    else if (event->kind == EVENT_OPTIONS)
        builder->options = text_copy(&(char *){builder->options_text}, event->text);
    else if (event->kind == EVENT_SKIPPED || event->kind == EVENT_SKIPPED_ARGUMENTS)
        note_skipped(builder, event);
    else if (event->kind == EVENT_PROCESS_EXIT)
        tasks_end_process(builder, event->process, event->time);
    else if (thread && event->kind == EVENT_GAP)
        tasks_gap(builder, thread, event);
    else if (thread && event->kind == EVENT_EXEC)
        tasks_exec(builder, thread, event->time);
    else if (thread && event->kind == EVENT_THREAD_EXIT)
        tasks_end_thread(builder, thread, event->time, event->hint != HINT_NO_END);
}

__attribute__((flatten)) void builder_add(struct builder *builder, const struct event *event)
{
    struct thread *thread = tasks_find(builder, event->thread);

    if (builder->reason_to_stop && !builder->stop_reason)
        builder->stop_reason = builder->reason_to_stop(builder->stop_context, builder->backlog);
    if (builder->stop_reason)
        return;
    if (builder->filter->pid_count && tasks_hidden(builder, thread, event))
        return;
    if (builder->wants_event)
        EMIT(builder, event, event);
    if (event->kind >= EVENT_THREAD) {
        add_news(builder, thread, event);
        return;
    }
    builder->totals.events += !event->extra;
    builder->totals.truncated += event->cut;
    builder->totals.end = later(builder->totals.end, event->time);
    if (!thread) {
        count_capped(builder, CAP_THREADS, !event->extra);
        return;
    }
    if (!event->extra)
        measure_rate(&builder->totals, thread, event);
    if (!express_add(builder, thread, event))
        add_marker(builder, thread, event);
}

static void end_all_tasks(struct builder *builder)
{
    TABLE_EACH (&builder->threads, struct thread, thread)
        tasks_end_thread(builder, thread, builder->totals.end, false);
    TABLE_EACH (&builder->processes, struct process, process)
        tasks_end_process(builder, process->serial, builder->totals.end);
    flows_forget(builder);
    waits_settle(builder);
}

static bool is_whole(const struct totals *totals, const char *stop_reason)
{
    return !totals->lost && !totals->capped && !totals->gaps && !totals->blind_count &&
           !text_equal(text_of(stop_reason), TEXT(STOP_INCOMPLETE));
}

int builder_finish(struct builder *builder, uint64_t end, const char *stop_reason)
{
    if (builder->stop_reason) {
        stop_reason = builder->stop_reason;
        end = 0;
    }
    builder->totals.end = later(builder->totals.end, end);
    end_all_tasks(builder);

    struct slow_span slowest[2 * MAX_SLOWEST];
    const struct wait_site *sites[MAX_SLOWEST];
    struct report report = {.totals = &builder->totals,
                            .stop_reason = stop_reason,
                            .is_whole = is_whole(&builder->totals, stop_reason),
                            .options = builder->options,
                            .filter = builder->filter,
                            .slowest = slowest,
                            .slowest_count =
                                slowest_merge(&builder->slowest[0], &builder->slowest[1], slowest),
                            .blind = builder->blind,
                            .blind_listed = builder->blind_listed,
                            .wait_sites = sites,
                            .wait_site_count = waits_rank(builder, sites),
                            .unfired = &builder->unfired,
                            .snapshots = &builder->snapshots,
                            .deaths = &builder->deaths};
    const struct row **rows = labels_sorted_rows(builder, &report.row_count);
    if (!rows)
        return -ENOMEM;
    report.rows = rows;
    EMIT(builder, finish, &report);
    free(rows);
    return 0;
}

const struct totals *builder_totals(const struct builder *builder)
{
    return &builder->totals;
}

uint64_t builder_backlog(const struct builder *builder)
{
    return builder->backlog;
}

void builder_limit(struct builder *builder,
                   const char *(*reason_to_stop)(void *context, uint64_t backlog), void *context)
{
    builder->reason_to_stop = reason_to_stop;
    builder->stop_context = context;
}

bool builder_stopped(const struct builder *builder)
{
    return builder->stop_reason != NULL;
}

void builder_free(struct builder *builder)
{
    if (!builder)
        return;
    builder->sink_count = 0;
    end_all_tasks(builder);
    table_free(&builder->wait_sites);
    for (size_t i = 0; i < COUNT_OF(builder->slowest); i++)
        slowest_free(&builder->slowest[i]);
    labels_free(builder);
    for (size_t i = 0; i < builder->blind_listed; i++)
        free((void *)builder->blind[i].file.data);
    free(builder);
}
