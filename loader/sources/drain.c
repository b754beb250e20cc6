#include "loader/sources/drain.h"

#include "loader/sources/fast/fast.h"
#include "loader/sources/records.h"

#include <bpf/bpf.h>
#include <errno.h>

#define RECORDS_AT_ONCE 16384
#define THREADS_AT_ONCE 256

int drain_open(struct drain *drain)
{
    int error = ring_open(&drain->ring, drain->program->ring, drain->program->ring_size);

    error = error ?: ring_open(&drain->overflow, drain->program->overflow, OVERFLOW_SIZE);
    if (error || !drain->program->settings.fast)
        return error;
    return fast_start(&drain->fast, drain->program, &drain->ring,
                      drain->translator.registry->markers);
}

void drain_close(struct drain *drain)
{
    fast_free(drain->fast);
    drain->fast = NULL;
    translator_free(&drain->translator);
    ring_close(&drain->ring);
    ring_close(&drain->overflow);
}

static void fetch_exits(struct drain *drain)
{
    const struct thread_record *record;
    size_t size;

    if (drain->next_exit < drain->exit_count)
        return;
    drain->exit_count = drain->next_exit = 0;
    while (drain->exit_count < EXITS_AT_ONCE &&
           (record = ring_next(&drain->overflow, ring_end(&drain->overflow), &size)))
        drain->exits[drain->exit_count++] = *record;
    drain->exits_after = ring_end(&drain->ring);
}

void drain_begin_round(struct drain *drain, uint64_t end, struct batch *batch)
{
    drain->end = end;
    drain->records_left = RECORDS_AT_ONCE;
    drain->is_ring_done = drain->is_round_done = drain->is_busy = false;
    if (drain->fast) {
        drain->seen_until = fast_poll(drain->fast, batch);
        drain->seen_by = ring_end(&drain->ring);
    }
    fetch_exits(drain);
}

/* The round's records, and then the exits that are due. Returns NULL after the last. */
static const void *next_record(struct drain *drain, size_t *size)
{
    if (!drain->is_ring_done) {
        const void *record = drain->records_left ? ring_take(&drain->ring, drain->end, size) : NULL;

        if (record) {
            drain->records_left--;
            return record;
        }
        drain->is_ring_done = true;
        drain->is_busy = !drain->records_left;
    }
    if (drain->next_exit == drain->exit_count || drain->ring.position < drain->exits_after)
        return NULL;
    drain->is_busy = true;
    *size = sizeof drain->exits[0];
    return &drain->exits[drain->next_exit++];
}

/* Returns whether the round is over. */
static bool fill(struct drain *drain, struct batch *batch)
{
    struct fast *fast = drain->fast;

    while (!batch_is_full(batch)) {
        const void *record =
            drain->record ? drain->record : next_record(drain, &drain->record_size);

        if (!record)
            return !fast || drain->ring.position < drain->seen_by ||
                   fast_advance(fast, drain->seen_until, batch);
        drain->record = fast && !fast_catch_up(fast, record, batch) ? record : NULL;
        if (!drain->record && !(fast && fast_handle(fast, record, batch)) &&
            !translate_record(&drain->translator, batch, record, drain->record_size))
            decode_record(batch, record, drain->record_size, drain->translator.registry->markers);
    }
    return false;
}

/* Events borrow their strings from the ring, so its space is given back only at the next call. */
bool drain_next(struct drain *drain, struct batch *batch)
{
    if (drain->is_round_done) {
        ring_release(&drain->ring);
        return false;
    }
    if (!drain->record)
        ring_release_if_due(&drain->ring);
    drain->is_round_done = fill(drain, batch);
    return true;
}

bool drain_is_empty(const struct drain *drain)
{
    return drain->ring.position == drain->end && drain->next_exit == drain->exit_count;
}

uint64_t drain_lost(const struct drain *drain)
{
    return drain->program->shared->lost + fast_lost(drain->fast);
}

void drain_wait(struct drain *drain, int milliseconds)
{
    volatile struct shared *shared = drain->program->shared;

    shared->sleeping = true;
    /* A record that a preempted thread has yet to commit blocks those behind it. */
    if (ring_end(&drain->ring) - drain->ring.position >= shared->wake_mark) {
        shared->sleeping = false;
        sched_yield();
        return;
    }
    ring_wait(&drain->ring, milliseconds);
    shared->sleeping = false;
}

/* A thread reports its losses with its next record, which these will never send. */
static void collect_last_losses(struct drain *drain, struct batch *events)
{
    uint64_t keys[THREADS_AT_ONCE];
    struct traced_thread threads[THREADS_AT_ONCE];
    uint32_t batch;
    int error = 0;

    for (void *from = NULL; !error; from = &batch) {
        uint32_t count = THREADS_AT_ONCE;

        error = bpf_map_lookup_batch(drain->program->threads, from, &batch, keys, threads, &count,
                                     NULL);
        for (uint32_t i = 0; (!error || error == -ENOENT) && i < count; i++) {
            threads[i].record.kind = RECORD_THREAD;
            if (threads[i].record.gap_from)
                decode_record(events, &threads[i].record, sizeof threads[i].record, NULL);
        }
    }
}

bool drain_finish(struct drain *drain, struct batch *batch)
{
    if (drain->fast && !fast_finish(drain->fast, batch))
        return false;
    if (drain_lost(drain))
        collect_last_losses(drain, batch);
    return true;
}
