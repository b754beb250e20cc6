/* The thread that finds and opens pools, since a process can make that wait for ever. */
#ifndef LOADER_SOURCES_FAST_POOL_OPENER_H
#define LOADER_SOURCES_FAST_POOL_OPENER_H

#include "bpf/record.h"
#include "loader/sources/fast/pool.h"

#include <stdbool.h>

/* For a request with a home, opens its pool; for one with a candidate, gives the verdict. */
struct errand {
    struct request_record request;
    uint64_t vdso_clock;
    struct tracebpf_pool_ *pool;
    int error;
};

/* Returns a socket that is readable when an errand is done, or a negative errno. Close it to end.
 */
int porter_start(void);
/* Neither waits. */
bool porter_send(int porter, const struct errand *errand);
bool porter_receive(int porter, struct errand *errand);

#endif
