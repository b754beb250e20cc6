/*
 * Asks one module of one process to make a pool, by raising its setup semaphore for a short while.
 * A helper process holds the link, so that the semaphore is lowered on time even if the tracer is
 * stopped.
 */
#ifndef LOADER_SOURCES_FAST_SETUP_H
#define LOADER_SOURCES_FAST_SETUP_H

#include "loader/bpf/program.h"
#include "loader/bpf/setup_probes.h"

#include <stdatomic.h>

#define MAX_POOLS_A_PROCESS 8

/* Starts zeroed. */
struct setup {
    const struct program *program; /* NULL while this is not in use */
    struct approval_record request;
    struct setup_probe setup_probe;
    pid_t task;
    pthread_t thread;
    atomic_bool withdrawn, over;
    _Atomic uint64_t raised_at;
    int error; /* -EDQUOT if the process has too many pools */
};

/* Takes over the descriptor of the probe. */
void setup_start(struct setup *setup, const struct program *program,
                 const struct approval_record *request, struct setup_probe setup_probe);
/* Lowers the semaphore, waits for the kernel, and returns the error of the setup. */
int setup_end(struct setup *setup);

#endif
