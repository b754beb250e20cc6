/*
 * The live source: turns the kernel's records, and the pools of --fast, into batches of events.
 * It works in rounds, so that its caller can see to other things in between.
 */
#pragma once

#include "loader/bpf/program.h"
#include "loader/bpf/ring.h"
#include "loader/sources/usdt/translate.h"

#define EXITS_AT_ONCE 256

struct drain {
    const struct program *program;
    struct ring ring, overflow;
    struct fast *fast; /* or NULL */
    struct translator translator;

    /* The present round. */
    uint64_t end; /* in the ring */
    size_t records_left;
    const void *record; /* that waits for earlier markers of --fast, or NULL */
    size_t record_size;
    uint64_t seen_until,
        seen_by; /* the time up to which the pools were seen, and the ring's end then */
    bool is_ring_done, is_round_done;
    bool is_busy; /* it has left records that are ready */

    /* Exits that bypassed a full ring wait here for the records before them. */
    struct thread_record exits[EXITS_AT_ONCE];
    size_t exit_count, next_exit;
    uint64_t exits_after;
};

/* For a drain with its program and its translator set. Returns 0 or a negative errno. */
int drain_open(struct drain *drain);
void drain_close(struct drain *drain);

/* Begins a round, over a bounded number of the records before `end`. The batch may get events. */
void drain_begin_round(struct drain *drain, uint64_t end, struct batch *batch);
/* Adds events, valid until the next call. Returns false, with none, once the round is over. */
bool drain_next(struct drain *drain, struct batch *batch);

/* Whether the last round left nothing before its end, not even an uncommitted record. */
bool drain_is_empty(const struct drain *drain);

/* How many markers are known to be lost, whether or not an event has said so. */
uint64_t drain_lost(const struct drain *drain);

/* Sleeps until the ring fills, a signal arrives or the time is up. */
void drain_wait(struct drain *drain, int milliseconds);

/*
 * Once markers are off and the ring is empty: adds the rest of the pools, and the losses that no
 * record reported. Returns whether it is done; if not, call it again with an empty batch.
 */
bool drain_finish(struct drain *drain, struct batch *batch);
