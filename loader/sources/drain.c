#include "loader/sources/drain.h"

#include "lib/base/units.h"
#include "loader/os/system.h"
#include "loader/sources/fast/fast.h"
#include "loader/sources/markers.h"

#include <bpf/bpf.h>
#include <errno.h>

#define RECORDS_AT_ONCE 16384
#define THREADS_AT_ONCE 256
#define COMMIT_PATIENCE (200 * MILLISECOND)

int drain_open(struct drain *drain)
{
    int error = ring_open(&drain->ring, drain->program->ring, drain->program->ring_size);

    if (!error)
        error = ring_open(&drain->overflow, drain->program->overflow, OVERFLOW_SIZE);
    if (error || !drain->program->settings.fast)
        return error;
    return fast_start(&drain->fast, drain->program, &drain->ring,
                      (struct feed){&drain->builder, drain->may_continue, drain->context,
                                    drain->may_ask_seldom, &drain->stopped});
}

void drain_close(struct drain *drain)
{
    fast_free(drain->fast);
    drain->fast = NULL;
    translator_free(&drain->translator);
    ring_close(&drain->ring);
    ring_close(&drain->overflow);
}

static void take_record(struct drain *drain, const void *record, size_t size)
{
    if (drain->fast && (fast_meet(drain->fast, record) || drain->stopped))
        return;
    if (!translate_record(&drain->translator, drain->builder, record, size))
        decode_record(drain->builder, record, size);
}

static void fetch_exits(struct drain *drain)
{
    const struct thread_record *record;
    size_t size;

    if (drain->exit_count)
        return;
    while (drain->exit_count < EXITS_AT_ONCE &&
           (record = ring_next(&drain->overflow, ring_end(&drain->overflow), &size)))
        drain->exits[drain->exit_count++] = *record;
    drain->exits_after = ring_end(&drain->ring);
}

static bool apply_exits(struct drain *drain)
{
    if (drain->exit_count == 0 || drain->ring.position < drain->exits_after)
        return false;
    for (size_t i = 0; i < drain->exit_count; i++)
        take_record(drain, &drain->exits[i], sizeof drain->exits[i]);
    drain->exit_count = 0;
    return true;
}

static bool take_records(struct drain *drain, uint64_t end)
{
    size_t size;

    fetch_exits(drain);
    for (int count = 0; count < RECORDS_AT_ONCE && !drain->stopped; count++) {
        const void *record = ring_next(&drain->ring, end, &size);

        if (!record)
            return apply_exits(drain);
        take_record(drain, record, size);
        drain->stopped = drain->stopped || !drain->may_continue(drain->context);
    }
    if (!drain->stopped)
        apply_exits(drain);
    return !drain->stopped;
}

bool drain_some(struct drain *drain, uint64_t end)
{
    if (!drain->fast)
        return take_records(drain, end);

    uint64_t seen_until = fast_poll(drain->fast);
    uint64_t earlier_records = ring_end(&drain->ring);
    bool busy = take_records(drain, end);

    if (drain->ring.position >= earlier_records && !drain->stopped)
        fast_advance(drain->fast, seen_until);
    return busy;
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
static void collect_last_losses(struct drain *drain)
{
    uint64_t keys[THREADS_AT_ONCE];
    struct thread_state threads[THREADS_AT_ONCE];
    uint32_t batch;
    int error = 0;

    for (void *from = NULL; !error; from = &batch) {
        uint32_t count = THREADS_AT_ONCE;

        error = bpf_map_lookup_batch(drain->program->threads, from, &batch, keys, threads, &count,
                                     NULL);
        for (uint32_t i = 0; (!error || error == -ENOENT) && i < count; i++) {
            threads[i].record.kind = RECORD_THREAD;
            if (threads[i].record.gap_from)
                decode_record(drain->builder, &threads[i].record, sizeof threads[i].record);
        }
    }
}

void drain_rest(struct drain *drain)
{
    uint64_t deadline = 0;

    while (!drain->stopped) {
        uint64_t end = ring_end(&drain->ring);

        if (drain_some(drain, end))
            continue;
        deadline = deadline ? deadline : clock_now() + COMMIT_PATIENCE;
        if ((drain->ring.position == end && !drain->exit_count) || clock_now() > deadline)
            break;
        ring_wait(&drain->ring, 1);
    }
    if (drain->fast)
        fast_finish(drain->fast);
    if (drain->stopped || !drain_lost(drain))
        return;
    collect_last_losses(drain);

    uint64_t lost = drain_lost(drain);
    uint64_t placed = builder_totals(drain->builder)->lost;
    if (lost > placed)
        builder_add(drain->builder, &(struct event){.kind = EVENT_GAP, .number = lost - placed});
}
