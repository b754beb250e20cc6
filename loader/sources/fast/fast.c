#include "loader/sources/fast/fast.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/sources/fast/clients.h"

#include <errno.h>
#include <stdlib.h>

#define SURVEY_EVERY (250 * MILLISECOND)

struct fast {
    uint64_t survey_at; /* 0 between a survey and its sweep */
    bool has_warned_of_stray, is_finishing;
    struct clients clients;
    struct pool_merge merge;
};

int fast_start(struct fast **started, const struct program *program, struct ring *ring,
               const struct source_sites *modules)
{
    struct fast *fast = *started = calloc(1, sizeof *fast);

    if (!fast)
        return -ENOMEM;
    fast->clients.program = program;
    fast->clients.merge = &fast->merge;
    fast->merge.reader.modules = modules;
    int wake_fd = clients_start(&fast->clients);
    return wake_fd < 0 ? wake_fd : ring_wake_on(ring, wake_fd);
}

uint64_t fast_poll(struct fast *fast, struct batch *batch)
{
    uint64_t now = clock_now();

    block_reader_use(&fast->merge.reader, batch);
    fast->merge.reader.until = fast->clients.program->shared->until;

    clients_poll(&fast->clients, now);
    pool_merge_poll(&fast->merge, now);
    if (!fast->survey_at || now < fast->survey_at)
        return now;
    fast->survey_at = 0;
    TABLE_EACH (&fast->clients.by_process, struct client, client) {
        if (client->source)
            pool_merge_survey(client->source);
    }
    return now;
}

bool fast_advance(struct fast *fast, uint64_t time, struct batch *batch)
{
    block_reader_use(&fast->merge.reader, batch);
    if (!pool_merge_advance(&fast->merge, time))
        return false;
    if (!fast->survey_at) {
        uint64_t now = clock_now();

        fast->survey_at = now + SURVEY_EVERY;
        TABLE_EACH (&fast->clients.by_process, struct client, client) {
            if (client->source)
                pool_merge_sweep(&fast->merge, client->source, now);
        }
    }
    return true;
}

/* A lease in a pool that we do not read: in the child of vfork, or under another tracer. */
static void handle_stray(struct fast *fast, const struct pool_record *record)
{
    batch_add(fast->merge.reader.batch, &EVENT(EVENT_GAP, record->head.thread, record->head.time,
                                               .gap.until = record->head.time + LEASE_NS));
    if (!fast->has_warned_of_stray)
        log_warn("a process stamped markers into memory that we do not read; each place is drawn "
                 "as a gap. Trace it without --fast");
    fast->has_warned_of_stray = true;
}

static void handle_lease(struct fast *fast, struct client *client, const struct pool_record *record)
{
    struct owner *owner = &client->source->owner;

    if (record->leases) {
        owner->conversion =
            clients_conversion(&fast->clients, client, record->uses_vdso, record->head.time);
        pool_merge_lease(&fast->merge, client->source, record);
    }
    owner->paused = record->head.flags & MARKER_PAUSED;
    owner->has_fibers |= record->head.flags & MARKER_OFF_STACK;
    owner->losses = record->head.origin;
    approve_range(&client->approvals, record->head.value, record->head.time);
}

static void handle_pool(struct fast *fast, const struct pool_record *record)
{
    struct client *client = clients_find(&fast->clients, record->process);

    if (!client || !client->source) {
        if (record->leases && record->next)
            handle_stray(fast, record);
    } else if (record->head.kind == RECORD_POSITION) {
        pool_merge_position(&fast->merge, client->source, record);
    } else {
        handle_lease(fast, client, record);
    }
}

/* A process that is no longer a target stamps on until its pool is closed. Those markers are not
 * ours. */
static void drop_running(struct fast *fast, struct client *client, uint64_t time)
{
    uint64_t until = fast->merge.reader.until;

    fast->merge.reader.until = earlier(until, time);
    clients_drop(&fast->clients, client, MERGE_NOTHING);
    fast->merge.reader.until = until;
}

static void handle_task(struct fast *fast, const struct thread_record *record)
{
    struct client *client =
        record->kind == RECORD_THREAD ? NULL : clients_find(&fast->clients, record->process);

    if (client && record->kind == RECORD_PROCESS_EXIT && record->is_late)
        drop_running(fast, client, record->time);
    else if (client && record->kind != RECORD_THREAD_EXIT)
        clients_drop(&fast->clients, client, record->time);
    else if (client && client->source)
        pool_merge_end(&fast->merge, client->source, record->thread, record->time);
}

static bool is_about_task(const struct marker_record *head)
{
    return head->kind >= RECORD_THREAD && head->kind <= RECORD_PROCESS_EXIT;
}

bool fast_catch_up(struct fast *fast, const void *record, struct batch *batch)
{
    const struct marker_record *head = record;

    block_reader_use(&fast->merge.reader, batch);
    return pool_merge_advance(&fast->merge, is_about_task(head)
                                                ? ((const struct thread_record *)record)->time
                                                : head->time);
}

bool fast_handle(struct fast *fast, const void *record, struct batch *batch)
{
    const struct marker_record *head = record;

    block_reader_use(&fast->merge.reader, batch);
    if (is_about_task(head))
        handle_task(fast, record);
    else if (head->kind == RECORD_APPROVAL)
        clients_handle(&fast->clients, record);
    else if (head->kind == RECORD_POSITION || head->kind == RECORD_LEASE)
        handle_pool(fast, record);
    return head->kind >= RECORD_APPROVAL && head->kind <= RECORD_LEASE;
}

bool fast_finish(struct fast *fast, struct batch *batch)
{
    block_reader_use(&fast->merge.reader, batch);
    if (!fast->is_finishing)
        fast_poll(fast, batch);
    fast->is_finishing = true;
    if (!pool_merge_advance(&fast->merge, MERGE_NOTHING))
        return false;
    clients_finish(&fast->clients);
    if (fast->merge.reader.damaged)
        log_warn("a traced process overwrote the memory that --fast shares with it; each place "
                 "is drawn as a gap, but its markers could not be counted");
    return true;
}

void fast_forget_markers(struct fast *fast)
{
    if (fast)
        memset(fast->merge.reader.known, 0, sizeof fast->merge.reader.known);
}

uint64_t fast_lost(const struct fast *fast)
{
    return fast ? fast->merge.reader.lost : 0;
}

uint64_t fast_markers(const struct fast *fast)
{
    return fast ? fast->merge.reader.markers : 0;
}

void fast_free(struct fast *fast)
{
    if (!fast)
        return;
    block_reader_use(&fast->merge.reader, NULL);
    clients_close(&fast->clients);
    heap_free(&fast->merge.queue.heap);
    free(fast);
}
