/* The thread that finds and opens pools, since a process can make that wait for ever. */
#ifndef LOADER_SOURCES_FAST_POOL_OPENER_H
#define LOADER_SOURCES_FAST_POOL_OPENER_H

#include "bpf/record.h"
#include "loader/sources/fast/pool.h"

#include <stdbool.h>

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

#endif
