#include "loader/sources/fast/fast.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/sources/fast/clients.h"

#include <errno.h>
#include <stdlib.h>

#define SURVEY_EVERY (250 * MILLISECOND)

struct fast {
    struct feed feed;
    uint64_t survey_at; /* 0 while a sweep is owed */
    bool told_of_stray;
    struct clients clients;
    struct merge merge;
};

int fast_start(struct fast **started, const struct program *program, struct ring *ring,
               struct feed feed)
{
    struct fast *fast = *started = calloc(1, sizeof *fast);

    if (!fast)
        return -ENOMEM;
    fast->feed = feed;
    fast->merge.reader.may_continue = feed.may_continue;
    fast->merge.reader.context = feed.context;
    fast->merge.reader.may_ask_seldom = feed.may_ask_seldom;
    fast->clients.program = program;
    fast->clients.doors = program->doors;
    fast->clients.merge = &fast->merge;
    int news = clients_start(&fast->clients);
    return news < 0 ? news : ring_wake_on(ring, news);
}

uint64_t fast_poll(struct fast *fast)
{
    uint64_t now = clock_now();

    fast->merge.reader.builder = *fast->feed.builder;
    fast->merge.reader.until = fast->clients.program->shared->until;
    fast->merge.reader.stopped = *fast->feed.stopped;
    clients_tend(&fast->clients, now);
    merge_poll(&fast->merge, now);
    if (!fast->survey_at || now < fast->survey_at)
        return now;
    fast->survey_at = 0;
    TABLE_EACH (&fast->clients.by_process, struct client, client) {
        if (client->source)
            merge_survey(client->source);
    }
    return now;
}

void fast_advance(struct fast *fast, uint64_t time)
{
    merge_advance(&fast->merge, time);
    if (!fast->survey_at) {
        uint64_t now = clock_now();

        fast->survey_at = now + SURVEY_EVERY;
        TABLE_EACH (&fast->clients.by_process, struct client, client) {
            if (client->source)
                merge_sweep(&fast->merge, client->source, now);
        }
    }
    *fast->feed.stopped |= fast->merge.reader.stopped;
}

/* Such as the child of vfork, or a process whose pool a tracer in another container has. */
static void hear_of_stray(struct fast *fast, const struct pool_record *record)
{
    builder_add(*fast->feed.builder, &(struct event){.kind = EVENT_GAP,
                                                     .thread = record->head.thread,
                                                     .time = record->head.time,
                                                     .until = record->head.time + LEASE_NS});
    if (!fast->told_of_stray)
        log_warn("a process stamped markers into memory that we do not read; each place is drawn "
                 "as a gap. Trace it without --fast");
    fast->told_of_stray = true;
}

static void hear_of_lease(struct fast *fast, struct client *client,
                          const struct pool_record *record)
{
    struct owner *owner = &client->source->owner;

    if (record->leases) {
        owner->conversion =
            clients_conversion(&fast->clients, client, record->uses_vdso, record->head.time);
        merge_lease(&fast->merge, client->source, record);
    }
    owner->paused = record->head.flags & MARKER_PAUSED;
    owner->losses = record->head.origin;
    approve_range(&client->approvals, record->head.value, record->head.time);
}

static void hear_of_pool(struct fast *fast, const struct pool_record *record)
{
    struct client *client = clients_find(&fast->clients, record->process);

    if (!client || !client->source) {
        if (record->leases && record->next)
            hear_of_stray(fast, record);
    } else if (record->head.kind == RECORD_VISIT) {
        merge_visit(&fast->merge, client->source, record);
    } else {
        hear_of_lease(fast, client, record);
    }
}

static void hear_of_task(struct fast *fast, const struct thread_record *record)
{
    struct client *client =
        record->kind == RECORD_THREAD ? NULL : clients_find(&fast->clients, record->process);

    if (client && record->kind != RECORD_THREAD_EXIT)
        clients_drop(&fast->clients, client, record->time);
    else if (client && client->source)
        merge_end(&fast->merge, client->source, record->thread, record->time);
}

bool fast_meet(struct fast *fast, const void *record)
{
    const struct marker_record *head = record;
    bool is_task = head->kind >= RECORD_THREAD && head->kind <= RECORD_PROCESS_EXIT;

    merge_advance(&fast->merge,
                  is_task ? ((const struct thread_record *)record)->time : head->time);
    if (is_task)
        hear_of_task(fast, record);
    else if (head->kind == RECORD_REQUEST)
        clients_hear(&fast->clients, record);
    else if (head->kind == RECORD_VISIT || head->kind == RECORD_LEASE)
        hear_of_pool(fast, record);
    *fast->feed.stopped |= fast->merge.reader.stopped;
    return head->kind >= RECORD_REQUEST && head->kind <= RECORD_LEASE;
}

void fast_finish(struct fast *fast)
{
    fast_poll(fast);
    merge_advance(&fast->merge, NO_MARKER);
    clients_finish(&fast->clients);
    *fast->feed.stopped |= fast->merge.reader.stopped;
    if (fast->merge.reader.damaged)
        log_warn("a traced process overwrote the memory that --fast shares with it; each place "
                 "is drawn as a gap, but its markers could not be counted");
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
    fast->merge.reader.stopped = true;
    clients_close(&fast->clients);
    merge_free(&fast->merge);
    free(fast);
}
