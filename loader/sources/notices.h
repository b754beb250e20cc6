/* Queues blind intervals from the attacher thread for the thread that drains. */
#pragma once

#include "lib/stream/source.h"

#include <pthread.h>

#define TO_THE_END UINT64_MAX

/* Starts zeroed. */
struct notices {
    pthread_mutex_t lock;
    struct notice *first, *last;
    size_t count;
};

/*
 * A `pid` of 0 is every process. `module` is set if the file's probes came, or are coming, late.
 * `until` is 0 while they are still coming, and may be TO_THE_END.
 */
void notices_post(struct notices *notices, pid_t pid, uint16_t module, uint64_t from,
                  uint64_t until, const char *file, const char *reason);

/* Gives an end to those that were to last to the end, for this reason. */
void notices_end(struct notices *notices, const char *reason, uint64_t until);

/* Copies those that last to the end into another trace, which ends at `end`. From any thread. */
void notices_copy_lasting(struct notices *notices, struct batch *batch, uint64_t end);

/* Those that last to the end are kept back until `end` is not 0. */
void notices_deliver(struct notices *notices, struct batch *batch, uint64_t end);
