/* Carries news of blind intervals from the thread that attaches to the one that drains. */
#ifndef LOADER_SOURCES_NOTICES_H
#define LOADER_SOURCES_NOTICES_H

#include "lib/stream/batch.h"

#include <pthread.h>

#define TO_THE_END UINT64_MAX

struct blind {
    pid_t pid;
    uint16_t module; /* set if the file's probes came, or are coming, late */
    uint64_t from;
    uint64_t until; /* 0 while they are still coming, or TO_THE_END */
    const char *file, *reason;
};

/* Starts zeroed. */
struct notices {
    pthread_mutex_t lock;
    struct notice *first, *last;
    size_t count;
};

void notices_post(struct notices *notices, const struct blind *blind);

/* Gives an end to those that were to last to the end, for this reason. */
void notices_end(struct notices *notices, const char *reason, uint64_t until);

/* Copies those that last to the end into another trace, which ends at `end`. From any thread. */
void notices_copy_lasting(struct notices *notices, struct batch *batch, uint64_t end);

/* Those that last to the end are kept back until `end` is not 0. */
void notices_deliver(struct notices *notices, struct batch *batch, uint64_t end);

#endif
