/* Gives each input's threads, processes and files numbers that no other input has. */
#include "lib/readers/merge_state.h"

#include <inttypes.h>

#define MAX_KNOWN 262144 /* twice the builder's cap on threads */
#define MAX_ABSENT 16384 /* as many waits as the builder lets await their stacks */
/* No thread is ever described under it, so the builder counts its markers as capped. */
#define UNKNOWN_SERIAL UINT32_MAX
/* Above any id that Linux gives. Ids from here on are numbered in order of appearance. */
#define FIRST_LARGE (MERGE_ID_STEP / 2)

struct serial {
    struct table_node node;
    uint32_t own, merged;
    struct serial *process; /* these two are a thread's */
    uint64_t loss_told;
    uint32_t threads; /* these two are a process's */
    bool exited;
};

struct traced {
    struct table_node node;
    uint64_t key;
    const struct input *input;
};

static struct serial *find(const struct table *table, uint32_t own)
{
    return table_find(table, &own, sizeof own);
}

static struct serial *add(struct table *table, uint32_t own, uint32_t merged)
{
    struct serial *serial = table_count(table) < MAX_KNOWN ? malloc(sizeof *serial) : NULL;

    if (!serial)
        return NULL;
    *serial = (struct serial){.own = own, .merged = merged};
    if (table_add(table, serial, &serial->own, sizeof serial->own))
        return serial;
    free(serial);
    return NULL;
}

/* Adds to a table of absent threads or processes, which keeps only the newest. */
static struct serial *add_absent(struct table *absent, uint32_t own, uint32_t merged)
{
    if (table_count(absent) >= MAX_ABSENT) {
        struct serial *oldest = table_oldest(absent);

        table_remove(absent, oldest);
        free(oldest);
    }
    return add(absent, own, merged);
}

/* Removes an absent thread or process. Returns its merged serial, or 0 if it had none. */
static uint32_t take_absent(struct table *absent, uint32_t own)
{
    struct serial *serial = find(absent, own);
    uint32_t merged = serial ? serial->merged : 0;

    if (serial)
        table_remove(absent, serial);
    free(serial);
    return merged;
}

/* A stack is resolved apart from its thread's events, so can come before or after all of them. */
static uint32_t absent_serial(struct input *input, uint32_t own)
{
    const struct serial *thread = find(&input->ids.absent, own);

    if (!thread && input->merge->last_serial < UNKNOWN_SERIAL - 2)
        thread = add_absent(&input->ids.absent, own, ++input->merge->last_serial);
    return thread ? thread->merged : UNKNOWN_SERIAL;
}

/* Returns 0 past the cap. */
static uint32_t merged_id(struct input *input, uint32_t id)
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

static uint16_t merged_module(struct input *input, uint16_t module)
{
    uint16_t *merged = &input->ids.modules[module];
    struct merge *merge = input->merge;

    if (*merged || module == 0 || merge->modules == MAX_MODULES)
        return *merged;
    if (++merge->modules < MAX_MODULES)
        return *merged = (uint16_t)merge->modules;
    merge_say(merge, input, MESSAGE_WARNING,
              "the traces have more than %s files with markers, so a span that began before its "
              "file had probes may be paired wrongly; merge fewer at a time",
              format_count(MAX_MODULES - 1).text);
    return 0;
}

static bool is_at_end(const struct input *input)
{
    return !input->feed.is_running && input->feed.next == input->feed.count;
}

static void check_overlap(struct input *input, uint32_t pid)
{
    struct table *table = &input->merge->traced;
    uint64_t key = (uint64_t)input->boot->index << 32 | pid;
    struct traced *traced = table_find(table, &key, sizeof key);

    if (traced && traced->input != input && !is_at_end(traced->input) && !input->told_of_overlap) {
        merge_say(input->merge, input, MESSAGE_WARNING,
                  "it and %s both trace pid %" PRIu32 " of %s at the same time, so those spans are "
                  "drawn and counted twice; if one is a copy, leave it out",
                  traced->input->given->name, pid, input->given->host);
        input->told_of_overlap = true;
    }
    if (traced) {
        traced->input = input;
        return;
    }
    traced = table_count(table) < MAX_KNOWN ? malloc(sizeof *traced) : NULL;
    if (!traced)
        return;
    *traced = (struct traced){.key = key, .input = input};
    if (!table_add(table, traced, &traced->key, sizeof traced->key))
        free(traced);
}

static struct serial *add_thread(struct input *input, const struct event *event)
{
    struct ids *ids = &input->ids;
    uint32_t *last = &input->merge->last_serial;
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
    uint32_t absent = take_absent(&ids->absent, event->thread);
    struct serial *thread =
        process ? add(&ids->threads, event->thread, absent ? absent : ++*last) : NULL;
    if (thread) {
        thread->process = process;
        process->threads++;
    }
    return thread;
}

/* As in the builder, a process is known until both it and its last thread have exited. */
static void retire(struct ids *ids, struct serial *process)
{
    if (!process->exited || process->threads)
        return;
    add_absent(&ids->exited, process->own, process->merged);
    table_remove(&ids->processes, process);
    free(process);
}

static void remove_thread(struct ids *ids, struct serial *thread)
{
    thread->process->threads--;
    retire(ids, thread->process);
    add_absent(&ids->absent, thread->own, thread->merged);
    table_remove(&ids->threads, thread);
    free(thread);
    ids->recent = NULL;
}

/* A thread of a trace that was merged before already names its host. */
static void name_host(const struct input *input, struct event *event, char name[HOSTED_MAX])
{
    const struct merge_input *given = input->given;
    const char *slash = strrchr(given->name, '/');
    const char *label = *given->host ? given->host : slash ? slash + 1 : given->name;

    if (event->text.data)
        return;
    event->group = hosted_name(text_of(label), event->group, event->pid, name);
    event->text = text_of(given->host);
    event->number = (uint64_t)event->pid << 32 | event->tid;
}

static void translate_news(struct input *input, struct event *event, struct serial *thread)
{
    struct ids *ids = &input->ids;
    struct serial *process = find(&ids->processes, event->process);
    bool is_thread = event->kind == EVENT_THREAD;

    sched_translate(input, event);
    event->process = process ? process->merged : 0;
    event->pid = event->pid || is_thread ? merged_id(input, event->pid) : 0;
    event->tid = event->tid || is_thread ? merged_id(input, event->tid) : 0;
    if (event->kind == EVENT_THREAD_EXIT && thread) {
        remove_thread(ids, thread);
    } else if (event->kind == EVENT_PROCESS_EXIT && process) {
        process->exited = true;
        retire(ids, process);
    } else if (is_thread && !thread) {
        event->kind = EVENT_THREAD_EXIT; /* of a thread that the builder never had, so harmless */
    }
}

void ids_translate(struct input *input, struct event *event, char name[HOSTED_MAX])
{
    struct ids *ids = &input->ids;

    if (!ids->recent || ids->recent->own != event->thread)
        ids->recent = find(&ids->threads, event->thread);
    if (event->kind == EVENT_THREAD) {
        ids->recent = ids->recent ? ids->recent : add_thread(input, event);
        name_host(input, event, name);
    } else if (ids->recent) {
        sched_tell_loss(input, ids->recent->merged, &ids->recent->loss_told);
    }
    if (ids->recent)
        event->thread = ids->recent->merged;
    else if (event->thread)
        event->thread =
            event->kind == EVENT_STACK ? absent_serial(input, event->thread) : UNKNOWN_SERIAL;
    event->module = merged_module(input, event->module);
    if (event->kind >= EVENT_THREAD)
        translate_news(input, event, ids->recent);
}

void ids_end_all(struct input *input, uint64_t time)
{
    struct builder *builder = input->merge->builder;

    TABLE_EACH (&input->ids.threads, struct serial, thread) {
        sched_tell_loss(input, thread->merged, &thread->loss_told);
        builder_add(builder, &(struct event){.kind = EVENT_THREAD_EXIT,
                                             .thread = thread->merged,
                                             .time = time,
                                             .hint = HINT_NO_END});
    }
    TABLE_EACH (&input->ids.processes, struct serial, process)
        builder_add(
            builder,
            &(struct event){.kind = EVENT_PROCESS_EXIT, .process = process->merged, .time = time});
}

void ids_free(struct input *input)
{
    table_free(&input->ids.threads);
    table_free(&input->ids.processes);
    table_free(&input->ids.large);
    table_free(&input->ids.absent);
    table_free(&input->ids.exited);
}
