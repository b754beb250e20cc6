/* Threads and processes: how they appear, pause, lose markers, exec and go. */
#include "lib/spans/state.h"

#include <sys/wait.h>

/* Twice what the kernel side tracks, since an exit can be lost. */
#define MAX_TASKS 131072

struct thread *tasks_find(struct builder *builder, uint32_t serial)
{
    if (!builder->recent || builder->recent->serial != serial)
        builder->recent = table_find(&builder->threads, &serial, sizeof serial);
    return builder->recent;
}

/* Returns the new name if it differs, and else an absent text. */
static struct text rename_task(struct task_name *name, struct text wanted)
{
    wanted.size = earlier(wanted.size, sizeof name->data);
    if (wanted.size == 0 || text_equal(wanted, (struct text){name->data, name->size}))
        return text_of(NULL);
    memcpy(name->data, wanted.data, wanted.size);
    name->size = wanted.size;
    return wanted;
}

/* A thread whose markers were all lost is first described at its exit, which can follow its
 * process's. */
static bool was_retired(const struct builder *builder, uint32_t serial)
{
    for (size_t i = 0; i < earlier(builder->retired_count, MAX_RETIRED); i++) {
        if (builder->retired[i] == serial)
            return true;
    }
    return false;
}

static struct process *get_process(struct builder *builder, const struct event *event)
{
    struct process *process = table_find(&builder->processes, &event->process, sizeof(uint32_t));

    if (process || table_count(&builder->processes) >= MAX_TASKS)
        return process;
    process = malloc(sizeof *process);
    if (!process)
        return NULL;
    *process = (struct process){.serial = event->process,
                                .pid = event->pid,
                                .born = later(builder->totals.start, event->time),
                                .hidden = !filter_keeps_pid(builder->filter, event->pid)};
    process->paused_since = event->paused && !process->hidden ? process->born : 0;
    if (!table_add(&builder->processes, process, &process->serial, sizeof process->serial)) {
        free(process);
        return NULL;
    }
    process->exited = was_retired(builder, process->serial);
    builder->totals.processes += !process->hidden && !process->exited;
    return process;
}

static struct thread *add_thread(struct builder *builder, const struct event *event)
{
    struct process *process = get_process(builder, event);
    bool fits = process && table_count(&builder->threads) < MAX_TASKS;
    struct thread *thread = fits ? malloc(sizeof *thread) : NULL;

    if (!thread)
        return NULL;
    *thread = (struct thread){
        .serial = event->thread, .process = process, .paired = event->hint == HINT_PAIRED};
    if (!table_add(&builder->threads, thread, &thread->serial, sizeof thread->serial)) {
        free(thread);
        return NULL;
    }
    stack_restart(thread, later(builder->totals.start, event->time), NO_BEGIN);
    if (event->hint == HINT_SCHEDULED && !process->hidden)
        schedule_start(builder, thread, event->cpu);
    process->threads++;
    builder->totals.threads += !process->hidden;
    return thread;
}

void tasks_describe(struct builder *builder, const struct event *event)
{
    struct thread *thread = tasks_find(builder, event->thread);

    if (!thread)
        thread = add_thread(builder, event);
    if (!thread || thread->process->hidden)
        return;
    if (thread->tid != event->tid)
        thread->name.size = 0;
    thread->tid = event->tid;

    struct text name = thread->named ? text_of(NULL) : event->name;
    struct thread_names names = {.pid = thread->process->pid,
                                 .tid = thread->tid,
                                 .process = rename_task(&thread->process->name, event->group),
                                 .thread = rename_task(&thread->name, name)};
    thread->named |= event->scoped;
    if (names.process.data || names.thread.data)
        EMIT(builder, names, &names);
}

static void emit_band(struct builder *builder, const struct band *band)
{
    if (in_range(builder, band->begin, band->end))
        EMIT(builder, band, band);
}

void tasks_pause(struct builder *builder, struct process *process, uint64_t time, bool paused)
{
    if (paused && !process->paused_since)
        process->paused_since = time;
    if (paused || !process->paused_since)
        return;
    struct band band = {.kind = BAND_PAUSE,
                        .begin = process->paused_since,
                        .end = later(time, process->paused_since + 1),
                        .pid = process->pid,
                        .tid = process->pid};
    process->paused_since = 0;
    emit_band(builder, &band);
}

void tasks_gap(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct band band = {
        .kind = BAND_GAP, .pid = thread->process->pid, .tid = thread->tid, .lost = event->number};

    lookahead_settle(builder, thread, false);
    stack_cut(builder, thread, event->time, ACROSS_GAP);
    if (thread->schedule)
        schedule_cut(builder, thread, event->time, false);
    frame_drop_held(builder, thread);
    band.begin = thread_tick(thread, event->time);
    band.end = thread_tick(thread, later(event->until, LEAD_IN) - LEAD_IN);
    stack_restart(thread, band.end + LEAD_IN, ACROSS_GAP);
    builder->totals.gaps++;
    emit_band(builder, &band);
}

void tasks_exec(struct builder *builder, struct thread *thread, uint64_t time)
{
    lookahead_settle(builder, thread, false);
    stack_cut(builder, thread, time, NO_END);
    stack_restart(thread, later(time, thread->now) + LEAD_IN, NO_BEGIN);
    async_cut(builder, thread->process, time);
    thread->named = false;
    thread->process->born = later(time, thread->process->born);
}

/* The exit of a process can be reported just before that of its last threads. */
static void retire_process(struct builder *builder, struct process *process, uint64_t time)
{
    if (!process->exited || process->threads)
        return;
    async_cut(builder, process, time);
    tasks_pause(builder, process, time, false);
    builder->retired[builder->retired_count++ % MAX_RETIRED] = process->serial;
    table_remove(&builder->processes, process);
    free(process);
}

void tasks_end_thread(struct builder *builder, struct thread *thread, uint64_t time, bool exited)
{
    struct process *process = thread->process;

    lookahead_settle(builder, thread, exited);
    if (thread->schedule && exited)
        schedule_seen_running(builder, thread, time);
    stack_cut(builder, thread, time, NO_END);
    if (thread->schedule) {
        schedule_cut(builder, thread, time, exited);
        schedule_free(builder, thread);
    }
    if (!process->hidden)
        EMIT(builder, thread_end, thread->serial);
    frame_drop_held(builder, thread);
    recursion_free(builder, thread);
    budget_free(builder, process, thread->frames);
    table_remove(&builder->threads, thread);
    builder->recent = NULL;
    free(thread);
    process->threads--;
    retire_process(builder, process, time);
}

/* Returns NULL if the list is full, and has no exit status for a signal to displace. */
static struct death *add_death(struct deaths *deaths, int wait_status)
{
    struct death *listed = deaths->listed;
    size_t at = deaths->listed_count;

    deaths->count++;
    if (at < MAX_LISTED_DEATHS)
        return &listed[deaths->listed_count++];
    while (at && WIFSIGNALED(listed[at - 1].wait_status))
        at--;
    if (!at || !WIFSIGNALED(wait_status))
        return NULL;
    memmove(listed + at - 1, listed + at, (MAX_LISTED_DEATHS - at) * sizeof *listed);
    return &listed[MAX_LISTED_DEATHS - 1];
}

void tasks_note_death(struct builder *builder, const struct event *exit)
{
    const struct process *process =
        table_find(&builder->processes, &exit->process, sizeof exit->process);
    int wait_status = (uint16_t)exit->number;
    struct death *death =
        in_range(builder, exit->time, exit->time) ? add_death(&builder->deaths, wait_status) : NULL;

    if (!death)
        return;
    *death = (struct death){.time = later(exit->time, builder->totals.start),
                            .pid = exit->pid,
                            .wait_status = wait_status,
                            .name_size = process ? process->name.size : 0};
    if (process)
        memcpy(death->name, process->name.data, death->name_size);
}

void tasks_end_process(struct builder *builder, uint32_t serial, uint64_t time)
{
    struct process *process = table_find(&builder->processes, &serial, sizeof serial);

    if (!process)
        return;
    process->exited = true;
    retire_process(builder, process, time);
}

/* Whether --pid leaves the event out. Of such a process, we follow only which threads it has. */
__attribute__((noinline)) bool tasks_hidden(struct builder *builder, const struct thread *thread,
                                            const struct event *event)
{
    if (event->kind == EVENT_PROCESS_EXIT) {
        const struct process *process =
            table_find(&builder->processes, &event->process, sizeof event->process);
        if (process ? !process->hidden : filter_keeps_pid(builder->filter, event->pid))
            return false;
        tasks_end_process(builder, event->process, event->time);
        return true;
    }
    if (event->kind == EVENT_BLIND || event->kind == EVENT_STACK)
        return event->pid && !filter_keeps_pid(builder->filter, event->pid);
    if (!thread) {
        if (event->kind != EVENT_THREAD || filter_keeps_pid(builder->filter, event->pid))
            return false;
        tasks_describe(builder, event);
        return true;
    }
    if (!thread->process->hidden)
        return false;
    if (event->kind == EVENT_THREAD_EXIT)
        tasks_end_thread(builder, tasks_find(builder, event->thread), event->time, true);
    return true;
}
