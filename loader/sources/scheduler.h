/* --sched, --stacks and --profile in a live trace: hooks, and the events that bypass the ring. */
#pragma once

#include "loader/sources/sampler.h"

/* Starts zeroed. Unless it has been started, the functions that take it do nothing. */
struct scheduler {
    const struct program *program;
    struct links hooks;
    struct resolver *resolver;
    struct sampler sampler; /* which the caller starts */
    uint64_t losses_reported;
    uint64_t serials_seen[2]; /* the last serial number, one and two rounds ago */
    uint64_t resolved_until;  /* stacks sent before this have been delivered, or are lost */
};

/* Before markers are switched on. A threshold of 0 is no stacks. Returns 0 or a negative errno. */
int scheduler_start(struct scheduler *scheduler, const struct program *program,
                    uint64_t stack_threshold);

/* Returns once stacks can be resolved. */
void scheduler_await_resolver(const struct scheduler *scheduler);

/* Call it after choosing which records to drain and before draining them, as a loss voids them. */
void scheduler_deliver(struct scheduler *scheduler, struct batch *batch);

/* While no marker fires, stacks are resolved later, and deadlocks are looked for less often. */
void scheduler_set_idle(const struct scheduler *scheduler, bool is_idle);

/* Fetches the stacks of the threads that have been blocked for long, and still are. */
void scheduler_ask_blocked(struct scheduler *scheduler, struct batch *batch, uint64_t now);

/* After the last drain: adds the threads that are still blocked, and awaits the last stacks. */
void scheduler_finish(struct scheduler *scheduler, struct batch *batch, uint64_t end);

void scheduler_close(struct scheduler *scheduler);
