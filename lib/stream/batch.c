#include "lib/stream/batch.h"

#include "lib/model/schema.h"

#include <stdlib.h>

struct batch_overflow {
    struct batch_overflow *next;
    uint64_t storage[];
};

static bool fail(struct batch *batch)
{
    batch->has_failed = batch->is_sealed = true;
    return false;
}

__attribute__((noinline)) bool batch_grow(struct batch *batch)
{
    size_t capacity = 2 * (batch->capacity + BATCH_EVENTS);
    struct event *events = reallocarray(batch->events, capacity, sizeof *events);

    if (!events)
        return fail(batch);
    batch->events = events;
    batch->capacity = capacity;
    return true;
}

static void *allocate(struct batch *batch, size_t size)
{
    if (size <= sizeof batch->storage - batch->used) {
        batch->used += size;
        return (char *)batch->storage + batch->used - size;
    }
    struct batch_overflow *overflow = malloc(sizeof *overflow + size);
    if (!overflow)
        return NULL;
    overflow->next = batch->overflow;
    batch->overflow = overflow;
    return overflow->storage;
}

__attribute__((noinline)) void batch_add_copy(struct batch *batch, const struct event *event)
{
    void *storage = allocate(batch, event_storage_size(event));

    if (!storage) {
        fail(batch);
        return;
    }
    struct event copy = event_copy(event, storage);
    batch_add(batch, &copy);
}

void batch_clear(struct batch *batch)
{
    for (struct batch_overflow *overflow; (overflow = batch->overflow); free(overflow))
        batch->overflow = overflow->next;
    batch->count = batch->used = 0;
    batch->is_sealed = batch->has_failed = false;
}

void batch_free(struct batch *batch)
{
    batch_clear(batch);
    free(batch->events);
    batch->events = NULL;
    batch->capacity = 0;
}
