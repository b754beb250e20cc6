/*
 * Invites one module of one process to make a pool, by raising a semaphore for a short while.
 * Each has a process of its own, so that it is withdrawn on time even if the tracer is stopped.
 */
#ifndef LOADER_SOURCES_FAST_SETUP_H
#define LOADER_SOURCES_FAST_SETUP_H

#include "loader/bpf/program.h"
#include "loader/bpf/setup_probes.h"

#include <stdatomic.h>

#define MAX_POOLS_A_PROCESS 8

/* Starts zeroed. */
struct invitation {
    const struct program *program; /* NULL while this is not in use */
    struct request_record request;
    struct door door;
    pid_t task;
    pthread_t thread;
    atomic_bool withdrawn, over;
    _Atomic uint64_t raised_at;
    int error; /* -EDQUOT if the process has too many pools */
};

/* Takes over the door's descriptor. */
void invitation_send(struct invitation *invitation, const struct program *program,
                     const struct request_record *request, struct door door);
/* Withdraws it, waits for the kernel, and returns its error. */
int invitation_end(struct invitation *invitation);

#endif
