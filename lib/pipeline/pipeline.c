#include "lib/pipeline/pipeline.h"

#include "lib/base/units.h"
#include "lib/model/schema.h"
#include "lib/pipeline/holdback.h"
#include "lib/pipeline/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>

#define MAX_HIDDEN 262144 /* threads that -p leaves out; twice the builder's cap */

struct pipeline {
    struct totals totals;
    struct holdback *holdback; /* or NULL */
    struct key_search keys;
    struct builder *builder;
    struct stats *stats;
    struct limit limit;
    size_t allowance; /* events until the limit is asked again */
    const char *stop_reason;
    bool lacks_memory, filters_pids, splits_runs;
    struct sinks taps, sinks;
    struct table hidden;

    struct report report;
    struct event host; /* its kind is EVENT_HOST once there is one */
    struct event_storage host_storage, options_storage, unfired_storage;
    char snapshot_reason[TEXT_MAX_BYTES];
};

/* The pipeline is a sink too, for the parts of the report that are no statistics. */

static void on_band(void *state, const struct band *band)
{
    struct pipeline *pipeline = state;
    struct report *report = &pipeline->report;

    if (band->kind != BAND_BLIND)
        return;
    pipeline->totals.blind_count++;

    char *cursor = report->blind_listed < MAX_LISTED_BLIND
                       ? malloc(band->file.size + band->reason.size + 1)
                       : NULL;
    if (!cursor)
        return;

    struct band *listed = &report->blind[report->blind_listed++];
    *listed = *band;
    listed->file = text_copy(&cursor, band->file.data ? band->file : TEXT(""));
    listed->reason = text_copy(&cursor, band->reason);
}

static void on_instant(void *state, const struct point *point)
{
    struct pipeline *pipeline = state;
    struct snapshots *snapshots = &pipeline->report.snapshots;

    if (!point->is_snapshot || (snapshots->count++ && snapshots->time <= point->time))
        return;
    snapshots->time = point->time;
    snapshots->pid = point->pid;
    snapshots->tid = point->tid;
    snapshots->reason =
        text_copy(&(char *){pipeline->snapshot_reason}, point->arguments->value.string);
}

/* Once the list is full, a death by a signal displaces the latest by an exit status. */
static void on_death(void *state, const struct death *death)
{
    struct deaths *deaths = &((struct pipeline *)state)->report.deaths;
    struct death *listed = deaths->listed;
    size_t at = deaths->listed_count;

    deaths->count++;
    if (at == MAX_LISTED_DEATHS) {
        while (at && WIFSIGNALED(listed[at - 1].wait_status))
            at--;
        if (!at || !WIFSIGNALED(death->wait_status))
            return;
        memmove(listed + at - 1, listed + at, (deaths->listed_count-- - at) * sizeof *listed);
    }
    listed[deaths->listed_count++] = *death;
}

static void take(void *state, const struct event *event);

struct pipeline *pipeline_new(const struct pipeline_setup *setup, uint64_t start)
{
    static const struct sink_ops ops = {.instant = on_instant, .band = on_band, .death = on_death};
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    unsigned needs = setup->needs_only_totals ? NEEDS_ONLY_TOTALS : 0;

    if (!pipeline)
        return NULL;

    struct sinks *sinks = &pipeline->sinks;
    for (size_t i = 0; i < setup->sink_count; i++) {
        sinks->list[sinks->count++] = setup->sinks[i];
        needs |= setup->sinks[i].ops->needs;
    }
    pipeline->totals.start = pipeline->totals.end = later(start, LEAD_IN);
    pipeline->limit = setup->limit;
    pipeline->filters_pids = setup->filter->pid_count;
    pipeline->report.totals = &pipeline->totals;
    pipeline->report.filter = setup->filter;
    pipeline->stats = stats_new(&pipeline->totals, setup->filter, needs);
    sinks->list[sinks->count++] = stats_sink(pipeline->stats);
    sinks->list[sinks->count++] = (struct sink){&ops, pipeline};
    if (key_search_start(&pipeline->keys, setup->filter))
        sinks->list[sinks->count++] = key_search_sink(&pipeline->keys);
    pipeline->builder = builder_new(setup->filter, sinks, &pipeline->totals);

    bool holds_back = setup->filter->where.count && setup->where_delay != WAIT_FOR_NOTHING;
    if (holds_back)
        pipeline->holdback = holdback_new(setup->filter, pipeline->totals.start,
                                          setup->where_delay == WAIT_FOR_RELEASE, take, pipeline);
    if (!pipeline->stats || !pipeline->builder || (holds_back && !pipeline->holdback)) {
        pipeline_free(pipeline);
        return NULL;
    }
    SINKS_SELECT(&pipeline->taps, sinks, event);
    pipeline->splits_runs = pipeline->filters_pids || holds_back;
    for (size_t i = 0; i < pipeline->taps.count; i++)
        pipeline->splits_runs |= !pipeline->taps.list[i].ops->run;
    SINKS_CALL(sinks, start, pipeline->totals.start);
    return pipeline;
}

void pipeline_free(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    holdback_free(pipeline->holdback);
    key_search_free(&pipeline->keys);
    stats_free(pipeline->stats);
    builder_free(pipeline->builder);
    table_free(&pipeline->hidden);
    for (size_t i = 0; i < pipeline->report.blind_listed; i++)
        free((void *)pipeline->report.blind[i].file.data);
    free(pipeline);
}

/* Whether -p leaves the event out. */
NOINLINE static bool is_hidden(struct pipeline *pipeline, const struct event *event)
{
    const struct filter *filter = pipeline->report.filter;
    struct table *hidden = &pipeline->hidden;
    void *thread = table_find(hidden, &event->thread, sizeof event->thread);
    uint32_t pid = event->kind == EVENT_PROCESS_EXIT ? event->process_exit.pid
                   : event->kind == EVENT_BLIND      ? event->blind.pid
                   : event->kind == EVENT_HOLD       ? event->hold.waiter_pid
                   : event->kind == EVENT_DEADLOCK   ? event->deadlock.pid
                   : event_is_resolved(event)        ? event->stack.pid
                                                     : 0;

    if (pid)
        return !filter_keeps_pid(filter, pid);
    if (event->kind == EVENT_THREAD && !thread &&
        !filter_keeps_pid(filter, event->description.pid)) {
        table_get(hidden, MAX_HIDDEN, sizeof(struct table_node), &event->thread,
                  sizeof event->thread);
        return true;
    }
    if (!thread)
        return false;
    if (event->kind == EVENT_THREAD_EXIT)
        table_delete(hidden, thread);
    return true;
}

static void ask_limit(struct pipeline *pipeline, size_t stack_size)
{
    const struct limit *limit = &pipeline->limit;

    pipeline->allowance = limit->check ? 1 : SIZE_MAX;
    if (limit->check && !pipeline->stop_reason)
        pipeline->stop_reason = limit->check(limit->context, builder_backlog(pipeline->builder),
                                             stack_size, &pipeline->allowance);
    if (pipeline->stop_reason)
        pipeline->allowance = 0;
}

/* For an event that has no allowance. A trace that has stopped still takes the events that report
 * its faults. */
NOINLINE static bool may_pass(struct pipeline *pipeline, const struct event *event)
{
    ask_limit(pipeline, event_stack_size(event));
    if (!pipeline->stop_reason) {
        pipeline->allowance--;
        return true;
    }
    return event->kind == EVENT_OPTIONS || event->kind == EVENT_UNFIRED ||
           (event->kind == EVENT_BLIND && event->time < pipeline->totals.end);
}

/* Returns whether the builder needs it too. */
NOINLINE static bool take_metadata(struct pipeline *pipeline, const struct event *event)
{
    struct totals *totals = &pipeline->totals;

    switch (event->kind) {
    case EVENT_GAP:
        totals->lost += event->gap.lost;
        return true;
    case EVENT_SCHED_GAP:
        totals->switches_lost += event->gap.lost;
        return true;
    case EVENT_SAMPLE:
        totals->samples_lost += event->sample.lost;
        return true;
    case EVENT_HOST:
        pipeline->host = event_copy(event, &pipeline->host_storage);
        SINKS_CALL(&pipeline->sinks, host, event->time, &event->host);
        return false;
    case EVENT_OPTIONS:
        pipeline->report.options = event_copy(event, &pipeline->options_storage).options;
        return false;
    case EVENT_UNFIRED:
        pipeline->report.unfired = event_copy(event, &pipeline->unfired_storage).unfired;
        return false;
    case EVENT_SKIPPED:
        totals->events += event->skipped.events + event->skipped.arguments;
        count_capped(totals, CAP_IMPORT, event->skipped.events);
        count_capped(totals, CAP_ARGUMENTS, event->skipped.arguments);
        return false;
    default:
        return true;
    }
}

/* The limit, -p and the taps. Returns whether the event goes on. */
static bool admit(struct pipeline *pipeline, const struct event *event)
{
    if (pipeline->allowance)
        pipeline->allowance--;
    else if (!may_pass(pipeline, event))
        return false;
    if (pipeline->filters_pids && is_hidden(pipeline, event))
        return false;
    SINKS_CALL(&pipeline->taps, event, event);
    return true;
}

static void take(void *state, const struct event *event)
{
    struct pipeline *pipeline = state;
    struct totals *totals = &pipeline->totals;

    if (!admit(pipeline, event))
        return;
    if (event_is_marker(event)) {
        totals->events += event_markers(event);
        totals->truncated += event->shortened;
        totals->end = later(totals->end, event->time);
    } else if (!take_metadata(pipeline, event)) {
        return;
    }
    builder_add(pipeline->builder, event);
}

void pipeline_add(struct pipeline *pipeline, const struct event *event)
{
    if (pipeline->holdback)
        holdback_add(pipeline->holdback, event);
    else
        take(pipeline, event);
}

void pipeline_release(struct pipeline *pipeline, uint64_t time)
{
    if (pipeline->holdback)
        holdback_release_before(pipeline->holdback, time);
}

void pipeline_release_all(struct pipeline *pipeline, uint64_t end)
{
    if (pipeline->holdback && !holdback_finish(pipeline->holdback, end)) {
        pipeline->lacks_memory = true;
        pipeline->stop_reason = STOP_INCOMPLETE;
    }
    holdback_free(pipeline->holdback);
    pipeline->holdback = NULL;
}

uint64_t pipeline_markers(const struct pipeline *pipeline)
{
    return pipeline->totals.events + (pipeline->holdback ? holdback_count(pipeline->holdback) : 0);
}

bool pipeline_has_thread(const struct pipeline *pipeline, uint32_t thread)
{
    return builder_has_thread(
        pipeline->holdback ? holdback_builder(pipeline->holdback) : pipeline->builder, thread);
}

static void add_run(struct pipeline *pipeline, const struct event *event)
{
    struct event part = *event;
    const struct repeat *end = event->run.repeats + event->run.count;

    for (struct run_event *run = &part.run; run->repeats < end; run->repeats += run->count) {
        run->count = earlier((size_t)(end - run->repeats), pipeline->allowance);
        if (pipeline->splits_runs || !run->count) {
            run->count = 1;
            pipeline_add(pipeline, (struct event[]){event_of_repeat(run->repeats, event->thread)});
            continue;
        }
        pipeline->allowance -= run->count;
        pipeline->totals.events += run->count;
        pipeline->totals.end = later(pipeline->totals.end, run->repeats[run->count - 1].time);
        SINKS_CALL(&pipeline->taps, run, &part);
        builder_add_run(pipeline->builder, &part);
    }
}

void pipeline_add_batch(struct pipeline *pipeline, struct batch *batch)
{
    if (batch->has_failed) {
        pipeline->lacks_memory = true;
        pipeline->stop_reason = STOP_INCOMPLETE;
        pipeline->allowance = 0;
    }
    for (const struct event *event = batch->events; batch->count--; event++)
        (event->kind == EVENT_RUN ? add_run : pipeline_add)(pipeline, event);
    batch_clear(batch);
}

const char *pipeline_stop_reason(const struct pipeline *pipeline)
{
    return pipeline->stop_reason;
}

void pipeline_check_limit(struct pipeline *pipeline)
{
    ask_limit(pipeline, 0);
    pipeline->allowance = 0;
}

int pipeline_finish(struct pipeline *pipeline, uint64_t end, const char *stop_reason)
{
    struct totals *totals = &pipeline->totals;
    struct report *report = &pipeline->report;

    pipeline_release_all(pipeline, end);
    totals->end = later(totals->end, pipeline->stop_reason ? 0 : end);
    builder_end_all(pipeline->builder);
    report->stop_reason = pipeline->stop_reason ? pipeline->stop_reason : stop_reason;
    report->deadlocks = builder_deadlocks(pipeline->builder);
    report->unknown_key = key_search_complaint(&pipeline->keys);
    report->unknown_name = key_search_unknown_name(&pipeline->keys);
    report->is_whole = !totals->lost && !totals->capped && !totals->gaps && !totals->blind_count &&
                       !totals->matched_late && strcmp(report->stop_reason, STOP_INCOMPLETE) != 0;
    if (!stats_fill_report(pipeline->stats, report))
        return -ENOMEM;
    SINKS_CALL(&pipeline->sinks, finish, report);
    return pipeline->lacks_memory ? -ENOMEM : 0;
}

int pipeline_run(struct pipeline *pipeline, struct source *source, const struct observer *observer)
{
    struct batch batch = {.takes_runs = true};
    int status = 1;

    while (status > 0 && !pipeline->stop_reason) {
        status = source->next(source, &batch);
        if (status >= 0)
            pipeline_add_batch(pipeline, &batch);
    }
    batch_free(&batch);
    if (status < 0)
        return status;
    return pipeline_finish(pipeline, source->end, source->stop_reason)
               ? observer_out_of_memory(observer)
               : 0;
}

int pipeline_read(const struct pipeline_setup *setup, struct source *source,
                  const struct observer *observer)
{
    struct pipeline *pipeline = pipeline_new(setup, source->start);
    int error =
        pipeline ? pipeline_run(pipeline, source, observer) : observer_out_of_memory(observer);

    pipeline_free(pipeline);
    return error;
}

const struct totals *pipeline_totals(const struct pipeline *pipeline)
{
    return &pipeline->totals;
}

const struct builder *pipeline_builder(const struct pipeline *pipeline)
{
    return pipeline->builder;
}

struct stats *pipeline_stats(const struct pipeline *pipeline)
{
    return pipeline->stats;
}

bool pipeline_checkpoint(const struct pipeline *pipeline, const struct checkpoint_writer *writer)
{
    struct text options = pipeline->report.options;

    if (pipeline->host.kind == EVENT_HOST)
        writer->write(writer->context, &pipeline->host);
    if (options.data)
        writer->write(writer->context, &(struct event){.kind = EVENT_OPTIONS, .options = options});
    return builder_checkpoint(pipeline->builder, writer);
}
