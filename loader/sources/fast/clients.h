/* The processes under --fast: takes each through setup, opens its pool, and renews its leases. */
#pragma once

#include "bpf/record.h"
#include "lib/base/table.h"
#include "loader/bpf/program.h"
#include "loader/sources/fast/block.h"
#include "loader/sources/fast/clock.h"
#include "loader/sources/fast/pool.h"

#include <stdatomic.h>
#include <stddef.h>

/* The warnings given so far about processes whose markers go through the kernel after all. */
#define MAX_NOTES 8

/* Starts zeroed. */
struct notes {
    struct {
        __u32 process;
        const char *reason;
    } warned[MAX_NOTES];
    size_t count;
};

/*
 * setup.c: asks one module of one process to make a pool, by raising its setup semaphore for a
 * short while. A helper process holds the link, so that the semaphore is lowered on time even if
 * the tracer is stopped.
 */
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

#define MAX_SETUPS 16

struct client {
    struct table_node node;
    uint32_t process;
    uint32_t image;    /* changes with exec */
    uint64_t retry_at; /* after a failure */
    unsigned failures;
    bool opening;
    uint64_t process_state, clock_offset;
    struct approvals approvals;
    struct pool_blocks *source; /* NULL until we have its pool */
};

/* Starts zeroed, but for the first two members. */
struct clients {
    const struct program *program;
    struct pool_merge *merge;
    struct table by_process;
    int opener;
    size_t jobs;
    struct setup setups[MAX_SETUPS];
    struct notes notes;
    enum stamp_clock clock;
    uint64_t vdso_offset, heartbeat_at;
    struct samples samples;
    bool has_read; /* whether the first stamped marker has been logged */
};

/* Takes 10 ms. Returns a descriptor that is readable when there is work, or a negative errno. */
int clients_start(struct clients *clients);
/* Call it often: after a second without a call, processes take no more leases. */
void clients_poll(struct clients *clients, uint64_t now);

struct client *clients_find(struct clients *clients, uint32_t process);
void clients_handle(struct clients *clients, const struct approval_record *request);
struct conversion clients_conversion(const struct clients *clients, const struct client *client,
                                     bool uses_vdso, uint64_t time);
/* Takes the rest of its markers, which precede `time`, and frees it. */
void clients_drop(struct clients *clients, struct client *client, uint64_t time);

/* Drops every client, and ends the setups without waiting. */
void clients_finish(struct clients *clients);
void clients_close(struct clients *clients);
