/* Threads and processes: how they appear, pause, lose markers, exec and go. */
#include "lib/spans/parts.h"

#include <utlist.h>

/* Returns the new name if it differs, and else an absent text. */
static struct text rename_task(struct task_name *name, struct text wanted)
{
    wanted.size = earlier(wanted.size, sizeof name->data);
    if (wanted.size == 0 || text_equal(wanted, task_name_text(name)))
        return text_of(NULL);
    memcpy(name->data, wanted.data, wanted.size);
    name->size = wanted.size;
    return wanted;
}

/* A thread that lost all its markers is first described at its exit, maybe after its process's. */
static bool was_retired(const struct builder *builder, uint32_t serial)
{
    for (size_t i = 0; i < earlier(builder->retired_count, COUNT_OF(builder->retired)); i++) {
        if (builder->retired[i] == serial)
            return true;
    }
    return false;
}

static struct process *get_process(struct builder *builder, const struct event *event)
{
    uint32_t serial = event->description.process;
    struct process *process = table_find(&builder->processes, &serial, sizeof serial);

    if (process || table_count(&builder->processes) >= MAX_TASKS)
        return process;
    process = table_add_new(&builder->processes, sizeof *process, &serial, sizeof serial);
    if (!process)
        return NULL;
    process->builder = builder;
    process->serial = serial;
    process->pid = event->description.pid;
    process->born = later(builder->totals->start, event->time);
    process->paused_since = event->is_paused ? process->born : 0;
    process->exited = was_retired(builder, serial);
    return process;
}

static struct thread *add_thread(struct builder *builder, const struct event *event)
{
    struct process *process = get_process(builder, event);
    struct thread *thread = NULL;

    if (process && table_count(&builder->threads) < MAX_TASKS)
        thread =
            table_add_new(&builder->threads, sizeof *thread, &event->thread, sizeof event->thread);
    if (!thread)
        return NULL;
    thread->serial = event->thread;
    thread->builder = builder;
    thread->process = process;
    thread->is_imported = event->description.is_imported;
    stack_restart(thread, later(builder->totals->start, event->time), NO_BEGIN);
    if (event->description.has_sched)
        schedule_start(thread, event->description.cpu);
    DL_PREPEND(process->threads, thread);
    return thread;
}

static void count_thread(struct thread *thread, const struct thread_event *description)
{
    struct process *process = thread->process;

    if (!process->is_counted) {
        process->has_past |= !description->is_seen_from_exec;
        thread->builder->totals->processes += !process->exited;
    }
    thread->builder->totals->threads++;
    process->is_counted = thread->is_marked = true;
}

/* Either name may be absent. */
static void set_names(struct thread *thread, struct text process_name, struct text name)
{
    struct thread_names names = {.pid = thread->process->pid,
                                 .tid = thread->tid,
                                 .process = rename_task(&thread->process->names.name, process_name),
                                 .thread = rename_task(&thread->name, name)};

    names.cgroup = thread->process->names.cgroup;
    if (names.process.data || names.thread.data)
        EMIT(thread->builder, names, &names);
}

void tasks_describe(struct builder *builder, const struct event *event)
{
    const struct thread_event *description = &event->description;
    struct thread *thread = thread_find(builder, event->thread);

    if (!thread && !(thread = add_thread(builder, event)))
        return;
    if (!thread->is_marked && !description->is_unmarked)
        count_thread(thread, description);
    if (thread->tid != description->tid)
        thread->name.size = 0;
    thread->tid = description->tid;
    set_names(thread, description->process_name,
              thread->is_named ? text_of(NULL) : description->name);
    thread->is_named |= description->is_named;
    given_names_note(thread);
}

void tasks_set_cgroup(struct thread *thread, struct text path)
{
    struct process_names *names = &thread->process->names;
    char *copy = !path.size || text_equal(names->cgroup, path) ? NULL : malloc(path.size + 1);

    if (!copy)
        return;
    free((char *)names->cgroup.data);
    names->cgroup = text_copy(&copy, path);
    EMIT(thread->builder, names,
         &(struct thread_names){thread->process->pid, thread->tid, task_name_text(&names->name),
                                .cgroup = names->cgroup});
}

/* The name lasts until exec, whatever the kernel calls the thread. */
void tasks_name_thread(struct thread *thread, struct text name)
{
    set_names(thread, text_of(NULL), name);
    thread->is_named = true;
    given_names_note(thread);
}

static void emit_band(struct builder *builder, const struct band *band)
{
    if (in_range(builder, band->begin, band->end))
        EMIT(builder, band, band);
}

void tasks_pause(struct process *process, uint64_t time, bool paused)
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
    emit_band(process->builder, &band);
}

/* The lost markers may have ended any suspended span, and begun another in its place. */
static void note_loss(struct process *process)
{
    process->has_past = true;
    for (struct resident *resident = resident_before(process, UINT64_MAX, UINT64_MAX); resident;
         resident = resident_before(process, resident->address, resident->serial)) {
        if (resident->suspended)
            resident->suspended->losses = 1;
    }
}

void tasks_gap(struct thread *thread, const struct event *event)
{
    struct band band = {.kind = BAND_GAP,
                        .pid = thread->process->pid,
                        .tid = thread->tid,
                        .lost = event->gap.lost,
                        .process = &thread->process->names};

    lookahead_settle(thread, false);
    stack_cut(thread, event->time, ACROSS_GAP);
    note_loss(thread->process);
    if (thread->schedule)
        schedule_cut(thread, event->time, false);
    arguments_move(thread->process, NULL, &thread->pending);
    band.begin = thread_tick(thread, event->time);
    band.end = thread_tick(thread, later(event->gap.until, LEAD_IN) - LEAD_IN);
    stack_restart(thread, band.end + LEAD_IN, ACROSS_GAP);
    thread->builder->totals->gaps++;
    emit_band(thread->builder, &band);
}

void tasks_exec(struct thread *thread, uint64_t time)
{
    lookahead_settle(thread, false);
    stack_cut(thread, time, NO_END);
    stack_restart(thread, later(time, thread->now) + LEAD_IN, NO_BEGIN);
    async_cut(thread->process, time);
    thread->is_named = false;
    thread->process->born = later(time, thread->process->born);
}

/* The exit of a process can be reported just before that of its last threads. */
static void retire_process(struct process *process, uint64_t time)
{
    struct builder *builder = process->builder;

    if (!process->exited || process->threads)
        return;
    async_cut(process, time);
    tasks_pause(process, time, false);
    builder->retired[builder->retired_count++ % COUNT_OF(builder->retired)] = process->serial;
    free((char *)process->names.cgroup.data);
    table_delete(&builder->processes, process);
}

void tasks_end_thread(struct thread *thread, uint64_t time, bool exited)
{
    struct process *process = thread->process;

    lookahead_settle(thread, exited);
    if (thread->schedule && exited)
        schedule_seen_running(thread, time);
    if (exited)
        suspension_leave_coroutines(thread, time);
    stack_cut(thread, time, NO_END);
    if (thread->schedule) {
        schedule_cut(thread, time, exited);
        waits_end_thread(thread);
        schedule_free(thread);
    }

    EMIT(thread->builder, thread_end, thread->serial);
    arguments_move(thread->process, NULL, &thread->pending);

    budget_free(process, thread->frames);
    budget_free(process, thread->visits);
    DL_DELETE(process->threads, thread);
    table_remove(&thread->builder->threads, thread);
    thread->builder->recent_thread = NULL;
    free(thread);
    retire_process(process, time);
}

void tasks_end_process(struct builder *builder, const struct event *event)
{
    const struct process_exit_event *exit = &event->process_exit;
    struct process *process = table_find(&builder->processes, &exit->process, sizeof exit->process);

    if (exit->wait_status && in_range(builder, event->time, event->time)) {
        struct death death = {.time = later(event->time, builder->totals->start),
                              .pid = exit->pid,
                              .wait_status = (int)exit->wait_status};

        if (process)
            death.name = process->names.name;
        EMIT(builder, death, &death);
    }
    if (process) {
        process->exited = true;
        retire_process(process, event->time);
    }
}
