/* Finds and maps the pool of a process, which may name any of its mappings as one. */
#pragma once

#include "bpf/record.h"
#include "usdt/tracebpf/pool.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MAX_POOLS 1024

/* `task` is any live thread of the process. A function that takes one may block on the process. */

/* How many pools the process has mapped, inherited and abandoned ones included. */
unsigned pool_count(pid_t task);
/* Ends the leases and approvals that a killed tracer left behind. */
void pool_revoke_stale(pid_t task);

/* Ends every lease and approval. */
void pool_revoke(struct tracebpf_pool_ *pool);
/* Does that too, and gives the memory of the blocks back to the system. */
void pool_clear(struct tracebpf_pool_ *pool);
/* Clears and unmaps it. */
void pool_close(struct tracebpf_pool_ *pool);

/* A thread of its own finds and opens pools, since a process can make that wait for ever. */
/* Opens the pool of a request that names a process state, or else answers for its candidate. */
struct pool_job {
    struct approval_record request;
    uint64_t vdso_clock;
    struct tracebpf_pool_ *pool;
    int error;
};

/* Returns a socket that is readable when a job is done, or a negative errno. Close it to stop. */
int pool_opener_start(void);
/* Neither of these blocks. */
bool pool_opener_send(int opener, const struct pool_job *job);
bool pool_opener_receive(int opener, struct pool_job *job);

/*
 * approvals.c: what the tracer tells a process in its pool's header: who may stamp, and until when.
 */
/* Starts zeroed, but for the pool. */
struct approvals {
    struct tracebpf_pool_ *pool;
    struct {
        uint64_t range, seen;
    } readable[TRACEBPF_RANGES_];
    size_t readable_count;
};

/* In the units of the process's clock. A length of 0 gives no leases. */
struct terms {
    bool uses_vdso;
    uint64_t length, deadline;
};

/* Approves the thread, module and string of the record. Returns whether the thread slot is new. */
bool approve(struct approvals *approvals, const struct approval_record *request);
void approve_range(struct approvals *approvals, uint64_t range, uint64_t time);
/* Renews the terms, and withdraws ranges that the kernel has not seen lately. */
void approvals_heartbeat(struct approvals *approvals, const struct terms *terms, uint64_t now);
