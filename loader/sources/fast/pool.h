/* Finds and maps the pool of a process, which may name any of its mappings as one. */
#ifndef LOADER_SOURCES_FAST_POOL_H
#define LOADER_SOURCES_FAST_POOL_H

#include "usdt/tracebpf/pool.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define MAX_POOLS 1024

/* `task` is any live thread of the process. A function that takes one may block on the process. */

/* How many pools the process has mapped, inherited and abandoned ones included. */
unsigned pool_count(pid_t task);
/* Writes in the candidate's mailbox which process state to use. Returns 0 or a negative errno. */
int pool_choose_state(pid_t task, uint64_t candidate, uint64_t vdso_clock);
/* Ends the leases and approvals that a killed tracer left behind. */
void pool_revoke_stale(pid_t task);
/* Returns 0 or a negative errno; -EWOULDBLOCK means that another tracer has the pool. */
int pool_open(struct tracebpf_pool_ **pool, pid_t task, uint64_t process_state);

/* Ends every lease and approval. */
void pool_revoke(struct tracebpf_pool_ *pool);
/* Does that too, and gives the memory of the blocks back to the system. */
void pool_clear(struct tracebpf_pool_ *pool);
/* Clears and unmaps it. */
void pool_close(struct tracebpf_pool_ *pool);

#endif
