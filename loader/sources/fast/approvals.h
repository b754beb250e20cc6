/* What the tracer tells a process in its pool's header: who may stamp, and until when. */
#ifndef LOADER_SOURCES_FAST_APPROVALS_H
#define LOADER_SOURCES_FAST_APPROVALS_H

#include "bpf/record.h"
#include "loader/sources/fast/pool.h"

#include <stddef.h>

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

#endif
