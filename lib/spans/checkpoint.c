/* Turns the builder's state back into events, from which a trace can start in the middle. */
#include "lib/spans/parts.h"

#include <stdlib.h>

static bool is_full(const struct checkpoint_writer *writer)
{
    return writer->is_full(writer->context);
}

static void emit(const struct checkpoint_writer *writer, struct event event)
{
    writer->write(writer->context, &event);
}

/* `event` has the header for them. */
static void emit_arguments(const struct checkpoint_writer *writer, const struct argument_list *list,
                           struct event event, enum argument_owner owner)
{
    event.kind = EVENT_ARGUMENT;
    for (const struct argument *argument = list->first; argument && !is_full(writer);
         argument = argument->next) {
        event.argument = (struct argument_event){argument->key, argument->value, owner};
        emit(writer, event);
    }
}

static struct event description_of(const struct process *process, uint32_t thread, uint32_t tid)
{
    return EVENT(EVENT_THREAD, thread, process->born,
                 .is_paused = process->paused_since && process->paused_since <= process->born,
                 .description = {.process_name = task_name_text(&process->names.name),
                                 .process = process->serial,
                                 .pid = process->pid,
                                 .tid = tid});
}

static struct place place_of(const struct frame *frame)
{
    const struct marker_site *site = frame->site ? frame->site : &(struct marker_site){0};

    return (struct place){site->location, frame->address,
                          frame_is_anchored(frame) ? frame->resident->address : 0, site->number,
                          .partner = site->partner};
}

/* The inverse of opening a frame: what a begin leaves there must come out again here. */
static struct event begin_of(const struct frame *frame, uint32_t thread, uint64_t overhead)
{
    struct span_edge edge = {frame->label->name, frame->label->group,
                             frame->text ? frame->text->value.string : text_of(NULL),
                             frame->readings};
    struct event event = EVENT(frame->is_paired ? EVENT_PAIRED_BEGIN : EVENT_BEGIN, thread,
                               frame->fired, .module = frame->module, .place = place_of(frame),
                               .is_paused = frame->is_paused, .is_replayed = true);

    if (frame->is_paired)
        event.paired_begin =
            (struct paired_begin_event){edge, frame->children, overhead, frame->paired_depth};
    else
        event.begin = (struct begin_event){
            edge,          frame->children, overhead,
            frame->origin, frame->is_scope, frame->resident && frame->resident->suspended};
    return event;
}

static struct async_event async_of(const struct open_async *async)
{
    const struct label *label = async->frame.label;

    return (struct async_event){.name = async->name_size == label->name.size ? label->name
                                                                             : text_of(NULL),
                                .group = label->group,
                                .key = async_key(async).value,
                                .children = async->frame.children,
                                .losses = async->losses,
                                .is_superseded = !async->latest_of,
                                .was_entered = async->was_entered};
}

/* An owner that is not open enters no span, but still needs its leave. */
static void emit_enter(const struct checkpoint_writer *writer, const struct span_owner *owner,
                       uint32_t thread, uint64_t time)
{
    struct event event = EVENT(EVENT_ASYNC_ENTER, thread, time, .is_replayed = true);

    if (owner && owner->open && owner->open->frame.is_async)
        event.async = async_of(owner->open);
    emit(writer, event);
}

/* Writes the thread's visits that began at this depth. */
static void emit_visits(const struct checkpoint_writer *writer, const struct thread *thread,
                        uint32_t depth)
{
    for (uint32_t i = 0; i < thread->visit_count && !is_full(writer); i++) {
        const struct visit *visit = &thread->visits[i];

        if (visit->depth == depth && !visit->is_inferred)
            emit_enter(writer, visit->owner, thread->serial, visit->begin);
    }
}

static struct sched_sums sums_of(struct sched_counts counts)
{
    return (struct sched_sums){counts.cpu, counts.blocked, counts.switches};
}

/* The inverse of schedule.c, for the thread's last time slice and what has followed it. */
static void emit_slice(const struct checkpoint_writer *writer, const struct thread *thread)
{
    struct schedule *schedule = thread->schedule;
    const struct time_slice *slice = last_slice(schedule);

    if (!slice)
        return;

    uint64_t cpu_time =
        slice->charged <= schedule->runtime ? schedule->runtime - slice->charged : NOT_YET;
    struct event wake =
        EVENT(EVENT_WAKE, thread->serial, slice->woken == NOT_YET ? slice->begin : slice->woken,
              .waker = schedule->waker);
    emit(writer, EVENT(EVENT_SLICE_CHECKPOINT, thread->serial, slice->begin,
                       .slice_checkpoint = {.sums = sums_of(slice->start),
                                            .cpu_time = cpu_time,
                                            .earliest = slice->inferred ? slice->earliest : 0,
                                            .cpu = schedule->cpu,
                                            .is_inferred = slice->inferred,
                                            .missed_wake = slice->inferred && slice->missed_wake}));
    if (slice->kept_pace)
        emit(writer, EVENT(EVENT_TICK, thread->serial, slice->begin + slice->kept_pace,
                           .tick.cpu_time = cpu_time + slice->kept_pace));
    if (schedule->has_waker && slice->woken == NOT_YET)
        emit(writer, wake);
    if (slice->end != NOT_YET)
        emit(writer, EVENT(EVENT_OFF_CPU, thread->serial, slice->end,
                           .cpu_switch = {schedule->runtime, schedule->cpu, slice->next}));
    if (schedule->has_waker && slice->woken != NOT_YET)
        emit(writer, wake);
}

/* `begin` holds the thread's counts at the span's begin. */
static struct event span_checkpoint_of(const struct thread *thread, const struct frame *frame,
                                       struct sched_counts begin)
{
    const struct time_slice *slice = last_slice(thread->schedule);

    return EVENT(EVENT_SPAN_CHECKPOINT, thread->serial, frame->fired,
                 .span_checkpoint = {
                     .sums = sums_of(begin),
                     .unknown = slice && begin.known ? slice->start.unknown - begin.unknown : 0,
                     .is_known = begin.known});
}

static void emit_open_span(const struct checkpoint_writer *writer, const struct thread *thread,
                           const struct frame *frame, struct sched_counts counts)
{
    struct event begin = begin_of(frame, thread->serial, thread->overhead - frame->overhead);
    struct event header = {.thread = thread->serial,
                           .time = frame->fired,
                           .is_paused = thread->unseen.is_paused,
                           .is_derived = frame->is_paired,
                           .is_replayed = true};

    begin.cost = (uint32_t)thread->last_cost;
    emit(writer, begin);
    if (thread->schedule)
        emit(writer, span_checkpoint_of(thread, frame, counts));
    emit_arguments(writer, &frame->arguments, header, OWNER_OPEN_SPAN);
}

/* They go back on the stack, since their ends may yet come. The parent has their children. */
static void emit_parked(const struct checkpoint_writer *writer, const struct thread *thread,
                        const struct frame *parent)
{
    for (const struct parked *parked = parent->parked; parked && !is_full(writer);
         parked = parked->next) {
        struct frame frame = parked->frame;

        frame.children = 0;
        emit_open_span(writer, thread, &frame, parked->counts);
    }
}

static void emit_stack(const struct checkpoint_writer *writer, const struct thread *thread)
{
    struct event header = {.thread = thread->serial,
                           .time = thread->unseen.begin,
                           .is_paused = thread->unseen.is_paused,
                           .is_replayed = true};

    emit_arguments(writer, &thread->unseen.arguments, header, OWNER_OPEN_SPAN);
    emit_parked(writer, thread, &thread->unseen);
    for (uint32_t i = 0; i < thread->depth && !is_full(writer); i++) {
        const struct schedule *schedule = thread->schedule;

        emit_visits(writer, thread, i);
        emit_open_span(writer, thread, &thread->frames[i],
                       schedule && i < schedule->capacity ? schedule->begins[i]
                                                          : (struct sched_counts){0});
        emit_parked(writer, thread, &thread->frames[i]);
        header.time = thread->frames[i].fired;
    }
    emit_visits(writer, thread, thread->depth);
    emit_arguments(writer, &thread->pending, header, OWNER_NEXT_END_OR_INSTANT);
    for (const struct held_event *held = thread->lookahead.first; held && !is_full(writer);
         held = held->next)
        emit(writer, held->event);
    /* With a part of the stack missing, later ends would close the wrong spans. */
    if (is_full(writer) || thread->overflow)
        emit(writer, EVENT(EVENT_GAP, thread->serial, thread->now, .gap.until = thread->now));
}

static void emit_async(const struct builder *builder, const struct checkpoint_writer *writer,
                       const struct process *process, const struct open_async *async)
{
    const struct span_owner *owner = async->frame.owner;
    struct event event = {.is_paused = async->frame.is_paused,
                          .thread = async->thread,
                          .time = async->frame.begin,
                          .is_replayed = true};

    if (!thread_find(builder, async->thread))
        emit(writer, description_of(process, async->thread, async->tid));
    emit_arguments(writer, &async->frame.arguments, event, OWNER_NEXT_ASYNC);
    if (!async->frame.is_async) {
        emit(writer, begin_of(&async->frame, async->thread, async->frame.overhead));
        return;
    }
    if (owner)
        emit_enter(writer, owner, async->thread, event.time);
    event.kind = EVENT_ASYNC_BEGIN;
    event.async = async_of(async);
    event.place = place_of(&async->frame);
    event.module = async->frame.site ? async->frame.site->module : 0;
    emit(writer, event);
    if (owner)
        emit(writer, EVENT(EVENT_ASYNC_LEAVE, async->thread, event.time, .is_replayed = true));
}

/* A thread that has exited comes back for as long as it takes to begin its async spans. */
static void emit_process(const struct builder *builder, const struct checkpoint_writer *writer,
                         const struct process *process)
{
    TABLE_EACH (&process->async, struct open_async, async) {
        if (!is_full(writer) && !async->lacks_begin)
            emit_async(builder, writer, process, async);
    }
    TABLE_EACH (&process->async, struct open_async, async) {
        if (!thread_find(builder, async->thread) && !is_full(writer))
            emit(writer, EVENT(EVENT_THREAD_EXIT, async->thread, async->frame.begin));
    }
    if (process->exited && !is_full(writer))
        emit(writer, EVENT(EVENT_PROCESS_EXIT, 0, builder->totals->end,
                           .process_exit.process = process->serial));
}

static void emit_threads(const struct builder *builder, const struct checkpoint_writer *writer)
{
    struct table paused = {0}; /* the processes whose pause has been written */

    TABLE_EACH (&builder->threads, struct thread, thread) {
        const struct process *process = thread->process;
        struct event event = description_of(process, thread->serial, thread->tid);

        if (is_full(writer))
            break;
        event.time = thread->unseen.begin;
        event.description.name = task_name_text(&thread->name);
        event.description.is_unmarked = !thread->is_marked;
        event.description.is_named = thread->is_named;
        event.description.has_sched = thread->schedule;
        event.description.cpu = thread->schedule ? thread->schedule->cpu : 0;
        emit(writer, event);
        if (process->names.cgroup.data && thread == process->threads)
            emit(writer,
                 EVENT(EVENT_CGROUP, thread->serial, event.time, .cgroup = process->names.cgroup));
        if (thread->schedule)
            emit_slice(writer, thread);
        if (!process->paused_since || event.is_paused ||
            table_find(&paused, &process->serial, sizeof process->serial))
            continue;
        table_add_new(&paused, sizeof(struct table_node), &process->serial, sizeof process->serial);
        emit(writer, EVENT(EVENT_PAUSE, thread->serial, process->paused_since));
    }
    table_free(&paused);
}

/* When a file got its probes decides whether one of its ends can close an older span. */
static void emit_late_files(const struct builder *builder, const struct checkpoint_writer *writer)
{
    for (uint16_t module = 1; module < MAX_MODULES; module++) {
        uint64_t armed_at = builder->armed_at[module];
        bool is_armed = armed_at != UINT64_MAX;

        if (armed_at && !is_full(writer))
            emit(writer, EVENT(EVENT_BLIND, 0, is_armed ? armed_at - 1 : 0, .module = module,
                               .blind = {.reason = TEXT("a file got its probes late"),
                                         .until = is_armed ? armed_at : 0}));
    }
}

static void emit_stacks(const struct builder *builder, const struct checkpoint_writer *writer,
                        bool those_holding_events)
{
    TABLE_EACH (&builder->threads, struct thread, thread) {
        if (those_holding_events ==
                (thread->pending.first || thread->lookahead.first || thread->visit_count) &&
            !is_full(writer))
            emit_stack(writer, thread);
    }
}

bool builder_checkpoint(const struct builder *builder, const struct checkpoint_writer *writer)
{
    uint64_t last_loss = builder->switches_whole_from - 1;

    if (builder->switches_whole_from)
        emit(writer, EVENT(EVENT_SCHED_GAP, 0, last_loss, .gap.until = last_loss));
    emit_threads(builder, writer);
    emit_late_files(builder, writer);
    emit_stacks(builder, writer, false);
    TABLE_EACH (&builder->processes, struct process, process)
        emit_process(builder, writer, process);
    /* These come last: their visits need the async spans, which must not get their arguments. */
    emit_stacks(builder, writer, true);
    waits_checkpoint(builder, writer);
    return !is_full(writer);
}
