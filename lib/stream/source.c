#include "lib/stream/source.h"

#include "lib/base/array.h"
#include "lib/model/schema.h"

#include <errno.h>
#include <stdlib.h>

struct batch_overflow {
    struct batch_overflow *next;
    uint64_t storage[];
};

NOINLINE bool batch_grow(struct batch *batch)
{
    if (!array_reserve(&batch->events, &batch->capacity, batch->count, sizeof *batch->events))
        batch->has_failed = batch->is_sealed = true;
    return batch->count < batch->capacity;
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

__attribute__((flatten, noinline)) void batch_add_copy(struct batch *batch,
                                                       const struct event *event)
{
    void *storage = allocate(batch, event_storage_size(event));

    if (storage)
        batch_add(batch, (struct event[]){event_copy(event, storage)});
    else
        batch->has_failed = batch->is_sealed = true;
}

void batch_close_run(struct batch *batch, const struct repeat *end, uint32_t thread)
{
    const struct repeat *first = batch_open_run(batch);

    if (batch->takes_runs && end > first) {
        batch_add(batch, &EVENT(EVENT_RUN, thread, first->time, .run = {first, end - first}));
        batch->repeat_count += (size_t)(end - first);
        return;
    }
    for (; first < end; first++)
        batch_add(batch, (struct event[]){event_of_repeat(first, thread)});
}

void batch_clear(struct batch *batch)
{
    for (struct batch_overflow *overflow; (overflow = batch->overflow); free(overflow))
        batch->overflow = overflow->next;
    batch->count = batch->used = batch->repeat_count = 0;
    batch->is_sealed = batch->has_failed = false;
}

void batch_free(struct batch *batch)
{
    batch_clear(batch);
    free(batch->events);
    batch->events = NULL;
    batch->capacity = 0;
}

void observer_say(const struct observer *observer, enum message_kind kind, const char *text)
{
    if (observer->message)
        observer->message(observer->context, kind, text);
}

int observer_out_of_memory(const struct observer *observer)
{
    observer_error(observer, "out of memory");
    return -ENOMEM;
}

void source_free(struct source *source)
{
    if (source && source->close)
        source->close(source);
    free(source);
}
