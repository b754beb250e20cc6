/* Gives each input's threads, processes, files and CPUs numbers that no other input has. */
#include "lib/stream/hosts_state.h"

#include <inttypes.h>
#include <stdio.h>

#define SEPARATOR ": "
#define PID_OPENING " (pid "
#define KERNEL_NAME_MAX 15 /* so much of a name comes before any of the host */
#define MAX_KNOWN 262144   /* twice the builder's cap on threads */
#define MAX_ABSENT 16384   /* as many waits as the builder lets await their stacks */
/* No thread is ever described under it, so the builder counts its markers as capped. */
#define UNKNOWN_SERIAL UINT32_MAX
/* Above any id that Linux gives. Ids from here on are numbered in order of appearance. */
#define FIRST_LARGE (MERGE_ID_STEP / 2)

struct text hosted_name(struct text host, struct text name, uint32_t pid, char buffer[HOSTED_MAX])
{
    char ending[32];
    char shortened[HOSTED_MAX];
    char *cursor = buffer;
    size_t space = HOSTED_MAX - strlen(SEPARATOR) -
                   (size_t)snprintf(ending, sizeof ending, PID_OPENING "%" PRIu32 ")", pid);
    size_t for_name = name.size < KERNEL_NAME_MAX ? name.size : KERNEL_NAME_MAX;

    space -= text_copy(&cursor, text_cut(host, space - for_name, shortened)).size;
    /* The first colon must be ours. */
    for (char *byte = buffer; byte < cursor; byte++)
        *byte = *byte == ':' ? '_' : *byte;
    text_copy(&cursor, TEXT(SEPARATOR));
    text_copy(&cursor, name.size ? text_cut(name, space, shortened) : TEXT(""));
    text_copy(&cursor, text_of(ending));
    return (struct text){buffer, (size_t)(cursor - buffer)};
}

struct text hosted_bare_name(struct text hosted)
{
    const char *colon = hosted.size ? memchr(hosted.data, ':', hosted.size) : NULL;
    const char *bracket = colon ? memrchr(hosted.data, '(', hosted.size) : NULL;

    if (!bracket || (size_t)(bracket - hosted.data) <= (size_t)(colon - hosted.data) + 2)
        return hosted;
    const char *name = colon + strlen(SEPARATOR);
    return (struct text){name, (size_t)(bracket - 1 - name)};
}

struct serial {
    struct table_node node;
    uint32_t own, merged;
    struct serial *process; /* these two are a thread's */
    uint64_t switches_lost_at;
    uint32_t threads; /* these two are a process's */
    bool exited;
};

struct traced_pid {
    struct table_node node;
    const struct host_input *input;
};

static struct serial *find(const struct table *table, uint32_t own)
{
    return table_find(table, &own, sizeof own);
}

static struct serial *fill(struct serial *serial, uint32_t own, uint32_t merged)
{
    if (serial) {
        serial->own = own;
        serial->merged = merged;
    }
    return serial;
}

static struct serial *add(struct table *table, uint32_t own, uint32_t merged)
{
    return fill(table_get(table, MAX_KNOWN, sizeof(struct serial), &own, sizeof own), own, merged);
}

/* Adds to a table of absent threads or processes, which keeps only the newest. */
static struct serial *add_absent(struct table *absent, uint32_t own, uint32_t merged)
{
    return fill(table_put(absent, MAX_ABSENT, sizeof(struct serial), &own, sizeof own), own,
                merged);
}

/* Removes an absent thread or process. Returns its merged serial, or 0 if it had none. */
static uint32_t take_absent(struct table *absent, uint32_t own)
{
    struct serial *serial = find(absent, own);
    uint32_t merged = serial ? serial->merged : 0;

    table_delete(absent, serial);
    return merged;
}

/* A stack is resolved apart from its thread's events, so can come before or after all of them. */
static uint32_t absent_serial(struct host_input *input, uint32_t own)
{
    const struct serial *thread = find(&input->ids.absent, own);

    if (!thread && input->hosts->last_serial < UNKNOWN_SERIAL - 2)
        thread = add_absent(&input->ids.absent, own, ++input->hosts->last_serial);
    return thread ? thread->merged : UNKNOWN_SERIAL;
}

/* Returns 0 past the cap. */
static uint32_t merged_id(struct host_input *input, uint32_t id)
{
    struct table *large = &input->ids.large;

    if (id >= FIRST_LARGE) {
        const struct serial *known = find(large, id);

        known = known ? known : add(large, id, FIRST_LARGE + (uint32_t)table_count(large));
        if (!known)
            return 0;
        id = known->merged;
    }
    return input->index * MERGE_ID_STEP + id;
}

static uint16_t merged_module(struct host_input *input, uint16_t module)
{
    uint16_t *merged = &input->ids.modules[module];
    struct hosts *hosts = input->hosts;

    if (*merged || module == 0 || hosts->modules == MAX_MODULES)
        return *merged;
    if (++hosts->modules < MAX_MODULES)
        return *merged = (uint16_t)hosts->modules;
    WARN_OF(input,
            "the traces have more than %s files with markers, so a span that began before its "
            "file had probes may be paired wrongly; merge fewer at a time",
            format_count(MAX_MODULES - 1).text);
    return 0;
}

/* Round, so that the real number can be read off: 500 for two inputs, 10 for a hundred. */
static uint32_t cpu_step(const struct hosts *hosts)
{
    uint32_t step = 1000 / (uint32_t)hosts->count;

    return step - step % (step >= 100 ? 100 : 10);
}

/* A CPU past its input's range takes the highest free number. Returns MERGED_CPUS if none is. */
static uint32_t merged_cpu(struct host_input *input, uint32_t cpu)
{
    bool *taken = input->hosts->cpu_taken;
    uint32_t step = cpu_step(input->hosts);

    if (cpu >= MERGED_CPUS)
        return MERGED_CPUS;
    if (input->ids.cpus[cpu])
        return input->ids.cpus[cpu] - 1U;

    uint32_t merged = input->index * step + cpu;
    if (cpu >= step || taken[merged]) {
        const bool *vacant = memrchr(taken, false, MERGED_CPUS);

        merged = vacant ? (uint32_t)(vacant - taken) : MERGED_CPUS;
    }
    if (merged < MERGED_CPUS)
        taken[merged] = true;
    input->ids.cpus[cpu] = (uint16_t)(merged + 1);
    return merged;
}

static void check_overlap(struct host_input *input, uint32_t pid)
{
    uint64_t key = (uint64_t)input->boot->index << 32 | pid;
    struct traced_pid *traced =
        table_get(&input->hosts->traced, MAX_KNOWN, sizeof *traced, &key, sizeof key);

    if (traced && traced->input && traced->input != input && !traced->input->has_ended &&
        !input->warned_of_overlap) {
        WARN_OF(input,
                "it and %s both trace pid %" PRIu32 " of %s at the same time, so those spans are "
                "drawn and counted twice; if one is a copy, leave it out",
                traced->input->trace->name, pid, input->trace->host);
        input->warned_of_overlap = true;
    }
    if (traced)
        traced->input = input;
}

static struct serial *add_thread(struct host_input *input, uint32_t own,
                                 const struct thread_event *event)
{
    struct id_map *ids = &input->ids;
    uint32_t *last = &input->hosts->last_serial;
    struct serial *process = find(&ids->processes, event->process);

    if (*last >= UNKNOWN_SERIAL - 2 || (event->pid && !merged_id(input, event->pid)) ||
        (event->tid && !merged_id(input, event->tid)))
        return NULL;
    if (!process) {
        uint32_t exited = take_absent(&ids->exited, event->process);

        process = add(&ids->processes, event->process, exited ? exited : ++*last);
        if (process)
            process->exited = exited != 0;
        check_overlap(input, event->pid);
    }
    uint32_t absent = take_absent(&ids->absent, own);
    struct serial *thread = process ? add(&ids->threads, own, absent ? absent : ++*last) : NULL;
    if (thread) {
        thread->process = process;
        process->threads++;
    }
    return thread;
}

/* As in the builder, a process is known until both it and its last thread have exited. */
static void retire(struct id_map *ids, struct serial *process)
{
    if (!process->exited || process->threads)
        return;
    add_absent(&ids->exited, process->own, process->merged);
    table_delete(&ids->processes, process);
}

static void remove_thread(struct id_map *ids, struct serial *thread)
{
    thread->process->threads--;
    retire(ids, thread->process);
    add_absent(&ids->absent, thread->own, thread->merged);
    table_delete(&ids->threads, thread);
    ids->recent = NULL;
}

static void translate_thread(struct host_input *input, struct thread_event *thread,
                             char name[HOSTED_MAX])
{
    const struct saved_trace *trace = input->trace;
    const char *slash = strrchr(trace->name, '/');
    const char *label = *trace->host ? trace->host : slash ? slash + 1 : trace->name;
    const struct serial *process = find(&input->ids.processes, thread->process);

    /* A thread of a trace that was merged before already names its host. */
    if (!thread->host.data) {
        thread->process_name = hosted_name(text_of(label), thread->process_name, thread->pid, name);
        thread->host = text_of(trace->host);
        thread->real_pid = thread->pid;
        thread->real_tid = thread->tid;
    }
    if (thread->has_sched)
        thread->cpu = merged_cpu(input, thread->cpu);
    thread->process = process ? process->merged : 0;
    thread->pid = merged_id(input, thread->pid);
    thread->tid = merged_id(input, thread->tid);
}

static void translate_exit(struct host_input *input, struct process_exit_event *exit)
{
    struct serial *process = find(&input->ids.processes, exit->process);

    exit->process = process ? process->merged : 0;
    if (process) {
        process->exited = true;
        retire(&input->ids, process);
    }
}

/*
 * A loss of scheduler records in any thread of one input must not void the times of other inputs.
 * So only its count is passed on, and each thread gets a gap of its own before its next event.
 */
static void defer_sched_gap(struct host_input *input, struct gap_event *gap)
{
    input->switches_lost_at = later(input->switches_lost_at, gap->until);
    gap->until = 0;
}

static void add_deferred_gap(const struct host_input *input, struct serial *thread,
                             struct batch *batch)
{
    uint64_t time = input->switches_lost_at;

    if (thread->switches_lost_at != time)
        batch_add(batch, &EVENT(EVENT_SCHED_GAP, thread->merged, time, .gap.until = time));
    thread->switches_lost_at = time;
}

static void translate_metadata(struct host_input *input, struct event *event, struct serial *thread)
{
    for (const struct member *member = schema_members(event->kind); member->type; member++) {
        if (member->type == MEMBER_CPU)
            member_set(event, member, merged_cpu(input, (uint32_t)member_get(event, member)));
        else if (member->type == MEMBER_ID && member_get(event, member))
            member_set(event, member, merged_id(input, (uint32_t)member_get(event, member)));
    }
    if (event->kind == EVENT_THREAD_EXIT && thread)
        remove_thread(&input->ids, thread);
    else if (event->kind == EVENT_PROCESS_EXIT)
        translate_exit(input, &event->process_exit);
    else if (event->kind == EVENT_SCHED_GAP && !event->thread)
        defer_sched_gap(input, &event->gap);
}

bool ids_translate(struct host_input *input, struct event *event, char name[HOSTED_MAX],
                   struct batch *batch)
{
    struct id_map *ids = &input->ids;

    if (!ids->recent || ids->recent->own != event->thread)
        ids->recent = find(&ids->threads, event->thread);
    if (event->kind == EVENT_THREAD) {
        if (!ids->recent && !(ids->recent = add_thread(input, event->thread, &event->description)))
            return false;
        translate_thread(input, &event->description, name);
    } else if (ids->recent) {
        add_deferred_gap(input, ids->recent, batch);
    }
    if (ids->recent)
        event->thread = ids->recent->merged;
    else if (event->thread)
        event->thread =
            event_is_resolved(event) ? absent_serial(input, event->thread) : UNKNOWN_SERIAL;
    event->module = merged_module(input, event->module);
    if (!event_is_marker(event))
        translate_metadata(input, event, ids->recent);
    return true;
}

void ids_end_all(struct host_input *input, uint64_t time, struct batch *batch)
{
    TABLE_EACH (&input->ids.threads, struct serial, thread) {
        add_deferred_gap(input, thread, batch);
        batch_add(batch,
                  &EVENT(EVENT_THREAD_EXIT, thread->merged, time, .thread_exit.is_inferred = true));
    }
    TABLE_EACH (&input->ids.processes, struct serial, process)
        batch_add(batch,
                  &EVENT(EVENT_PROCESS_EXIT, 0, time, .process_exit.process = process->merged));
}

void ids_free(struct host_input *input)
{
    table_free(&input->ids.threads);
    table_free(&input->ids.processes);
    table_free(&input->ids.large);
    table_free(&input->ids.absent);
    table_free(&input->ids.exited);
}
