/* Events on their way from a source to the pipeline. */
#ifndef LIB_STREAM_BATCH_H
#define LIB_STREAM_BATCH_H

#include "lib/model/event.h"

/* Enough to spread the cost of a call, and few enough to stay in the first-level cache. */
#define BATCH_EVENTS 64
#define BATCH_STORAGE 32768

/* Starts zeroed. A source stops once it is full, but may overfill it to finish one record. */
struct batch {
    struct event *events;
    size_t count, capacity;
    bool is_sealed;  /* its source must not go on until the events have been used */
    bool has_failed; /* events are missing, for lack of memory */
    size_t used;
    struct batch_overflow *overflow; /* what `storage` had no room for */
    uint64_t storage[BATCH_STORAGE / sizeof(uint64_t)];
};

bool batch_grow(struct batch *batch);
/* Adds an event together with a copy of its strings and readings. */
void batch_add_copy(struct batch *batch, const struct event *event);
void batch_clear(struct batch *batch);
void batch_free(struct batch *batch);

/* The event's strings must last until the batch is cleared. Returns its copy, or NULL. */
static inline struct event *batch_add(struct batch *batch, const struct event *event)
{
    if (batch->count == batch->capacity && !batch_grow(batch))
        return NULL;
    batch->events[batch->count] = *event;
    return &batch->events[batch->count++];
}

static inline bool batch_is_full(const struct batch *batch)
{
    return batch->count >= BATCH_EVENTS || batch->is_sealed;
}

#endif
