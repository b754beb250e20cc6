/* Groups spans by process, so that a batch describes each process once. */
#include "lib/base/version.h"
#include "lib/formats/otlp/state.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_KNOWN 131072 /* as many as the builder follows at once */
#define BATCH_TIME SECOND
#define RESOURCE_BYTES 700 /* generous, without the user's attributes */

struct otlp_process {
    struct table_node node;
    uint32_t pid, real_pid;
    struct short_text name, host, cgroup;
    struct output spans;
    struct otlp_process *next_batched;
};

/* Puts a node, which may be NULL for lack of memory, at the end of a table. */
static void *touch(struct otlp *otlp, struct table *table, void *node, const void *key, size_t size)
{
    if (node && table_add(table, node, key, size))
        return node;
    writer_fail(&otlp->writer, ENOMEM);
    free(node);
    return NULL;
}

void resources_free_events(struct otlp *otlp, struct span_event **events, bool were_written)
{
    for (struct span_event *event; (event = *events); free(event)) {
        *events = event->next;
        otlp->events_dropped += event->dropped + !were_written;
        otlp->event_bytes -= sizeof *event + event->size;
    }
}

static void forget_thread(struct otlp *otlp, struct otlp_thread *thread)
{
    resources_free_events(otlp, &thread->events, false);
    table_delete(&otlp->threads, thread);
}

struct otlp_thread *resources_thread(struct otlp *otlp, uint32_t pid, uint32_t tid)
{
    uint64_t key = (uint64_t)pid << 32 | tid;
    struct otlp_thread *thread = otlp->recent_thread;

    if (thread && thread->key == key)
        return thread;
    thread = table_find(&otlp->threads, &key, sizeof key);
    if (thread)
        table_remove(&otlp->threads, thread);
    else if ((thread = malloc(sizeof *thread)))
        *thread = (struct otlp_thread){.key = key, .real_tid = tid};
    if (table_count(&otlp->threads) == MAX_KNOWN)
        forget_thread(otlp, table_oldest(&otlp->threads));
    return otlp->recent_thread =
               touch(otlp, &otlp->threads, thread, thread ? &thread->key : NULL, sizeof key);
}

static void forget_process(struct otlp *otlp, struct otlp_process *process)
{
    if (process->spans.used)
        resources_flush(otlp);
    table_delete(&otlp->processes, process);
}

static struct otlp_process *get_process(struct otlp *otlp, uint32_t pid)
{
    struct otlp_process *process = otlp->recent_process;

    if (process && process->pid == pid)
        return process;
    process = table_find(&otlp->processes, &pid, sizeof pid);
    if (process && process->spans.used)
        return otlp->recent_process = process; /* it was moved as it joined the batch */
    if (process)
        table_remove(&otlp->processes, process);
    else if ((process = malloc(sizeof *process)))
        *process = (struct otlp_process){.pid = pid, .real_pid = pid, .host = otlp->host};
    if (table_count(&otlp->processes) == MAX_KNOWN)
        forget_process(otlp, table_oldest(&otlp->processes));
    return otlp->recent_process =
               touch(otlp, &otlp->processes, process, process ? &process->pid : NULL, sizeof pid);
}

static bool is_given(const struct otlp *otlp, size_t from, struct text key)
{
    while (from < otlp->attributes.count && !text_equal(otlp->attributes.items[from].key, key))
        from++;
    return from < otlp->attributes.count;
}

static void write_default(const struct otlp *otlp, const char *key, struct text value)
{
    if (value.size && !is_given(otlp, 0, text_of(key)))
        otlp_string(otlp->writer.output, RESOURCE_ATTRIBUTES, key, value);
}

/* OTEL_SERVICE_NAME comes first, then the last of OTEL_RESOURCE_ATTRIBUTES, then what we know. */
static void write_resource(const struct otlp *otlp, const struct otlp_process *process)
{
    struct output *output = otlp->writer.output;
    struct text service = text_of(getenv("OTEL_SERVICE_NAME"));
    struct text name = text_in(&process->name);
    size_t start = proto_open(output, RESOURCE_SPANS_RESOURCE);

    if (service.size)
        otlp_string(output, RESOURCE_ATTRIBUTES, "service.name", service);
    else
        write_default(otlp, "service.name", name.size ? name : TEXT("unknown_service"));
    write_default(otlp, "host.name", text_in(&process->host));
    write_default(otlp, "process.linux.cgroup", text_in(&process->cgroup));
    write_default(otlp, "process.executable.name", name);
    if (process->real_pid && !is_given(otlp, 0, TEXT("process.pid")))
        otlp_integer(output, RESOURCE_ATTRIBUTES, "process.pid", process->real_pid);
    for (size_t i = 0; i < otlp->attributes.count; i++) {
        struct argument given =
            string_argument(otlp->attributes.items[i].key, otlp->attributes.items[i].value);

        if (!is_given(otlp, i + 1, given.key) &&
            !(service.size && text_equal(given.key, TEXT("service.name"))))
            otlp_attribute(output, RESOURCE_ATTRIBUTES, &given);
    }
    proto_close(output, start);
}

static void write_group(const struct otlp *otlp, const struct otlp_process *process)
{
    struct output *output = otlp->writer.output;
    size_t group = proto_open(output, REQUEST_RESOURCE_SPANS);

    write_resource(otlp, process);
    size_t spans = proto_open(output, RESOURCE_SPANS_SCOPE_SPANS);
    size_t scope = proto_open(output, SCOPE_SPANS_SCOPE);
    proto_string(output, SCOPE_NAME, TEXT("tracebpf"));
    proto_string(output, SCOPE_VERSION, TEXT(VERSION));
    proto_close(output, scope);
    output_write(output, process->spans.data, process->spans.used);
    proto_close(output, spans);
    proto_close(output, group);
}

void resources_flush(struct otlp *otlp)
{
    for (; otlp->batched; otlp->batched = otlp->batched->next_batched) {
        struct output *spans = &otlp->batched->spans;

        writer_fail(&otlp->writer, spans->error);
        if (!otlp->writer.output->error)
            write_group(otlp, otlp->batched);
        free(spans->data);
        *spans = (struct output){0};
    }
    otlp->batch_size = 0;
    otlp->writer.output->deferred = otlp->held_bytes;
    otlp->is_flushing = true;
    output_flush(otlp->writer.output);
    otlp->is_flushing = false;
}

void resources_describe(struct otlp *otlp, const struct thread_event *event)
{
    bool is_merged = event->host.data != NULL;
    struct text name = is_merged ? hosted_bare_name(event->process_name) : event->process_name;
    struct otlp_thread *thread = resources_thread(otlp, event->pid, event->tid);
    struct otlp_process *process = get_process(otlp, event->pid);

    if (!thread || !process)
        return;
    thread->real_tid = is_merged ? event->real_tid : event->tid;
    text_keep(&thread->name, event->name);
    /* Spans that have ended keep the name that they had. */
    if (process->spans.used && name.size && !text_equal(name, text_in(&process->name)))
        resources_flush(otlp);
    if (name.size)
        text_keep(&process->name, name);
    process->real_pid = is_merged ? event->real_pid : event->pid;
    text_keep(&process->host, is_merged ? event->host : text_in(&otlp->host));
}

void resources_set_cgroup(struct otlp *otlp, uint32_t pid, struct text path)
{
    struct otlp_process *process = get_process(otlp, pid);

    if (!process || text_equal(path, text_in(&process->cgroup)))
        return;
    if (process->spans.used)
        resources_flush(otlp);
    text_keep(&process->cgroup, path);
}

static size_t resource_size(const struct otlp *otlp)
{
    size_t size = RESOURCE_BYTES;

    for (size_t i = 0; i < otlp->attributes.count; i++)
        size += otlp->attributes.items[i].key.size + otlp->attributes.items[i].value.size + 16;
    return size;
}

void resources_add_span(struct otlp *otlp, uint32_t pid, const struct output *span)
{
    struct otlp_process *process = get_process(otlp, pid);
    struct output *output = otlp->writer.output;

    writer_fail(&otlp->writer, span->error);
    if (!process || output->error)
        return;
    if (!otlp->batched)
        otlp->batch_began = otlp->now;
    if (!process->spans.used) {
        process->next_batched = otlp->batched;
        otlp->batched = process;
        otlp->batch_size += resource_size(otlp);
    }
    size_t before = process->spans.used;
    proto_bytes(&process->spans, SCOPE_SPANS_SPANS, span->data, span->used);
    writer_fail(&otlp->writer, process->spans.error);
    otlp->batch_size += process->spans.used - before;
    output->deferred = otlp->batch_size + otlp->held_bytes;
    if (otlp->batch_size >= OUTPUT_BATCH || otlp->now - otlp->batch_began >= BATCH_TIME)
        resources_flush(otlp);
}

void resources_free(struct otlp *otlp)
{
    TABLE_EACH (&otlp->threads, struct otlp_thread, thread)
        forget_thread(otlp, thread);
    TABLE_EACH (&otlp->processes, struct otlp_process, process)
        free(process->spans.data);
    table_free(&otlp->processes);
    free(otlp->attributes.storage);
}

uint64_t otlp_count_spans(struct text request)
{
    struct proto_field group, scope, span;
    uint64_t count = 0;

    while (proto_find(&request, REQUEST_RESOURCE_SPANS, &group)) {
        while (proto_find(&group.bytes, RESOURCE_SPANS_SCOPE_SPANS, &scope)) {
            while (proto_find(&scope.bytes, SCOPE_SPANS_SPANS, &span))
                count++;
        }
    }
    return count;
}
