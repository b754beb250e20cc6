/*
 * Puts several streams of events in order of time: saved traces, the blocks of --fast, and the
 * threads of imported JSON. Each input's own order is kept.
 */
#ifndef LIB_STREAM_MERGE_H
#define LIB_STREAM_MERGE_H

#include "lib/base/heap.h"
#include "lib/stream/batch.h"

#define MERGE_NOTHING UINT64_MAX

/* The first member of each input's own state. Set its time with merge_update(). */
struct merge_input {
    struct heap_node node;
};

/* Starts zeroed, but for `take` and its context. */
struct merge {
    struct heap heap;
    /*
     * Adds the input's next event, and any more that are before `until` and need not wait for the
     * other inputs, whose earliest is at `others`. Returns the time of the next, or MERGE_NOTHING.
     */
    uint64_t (*take)(void *context, void *input, uint64_t until, uint64_t others,
                     struct batch *batch);
    void *context;
};

/* Says when an input's next event is, if it has one. Fails only for lack of memory. */
static inline bool merge_update(struct merge *merge, void *input, uint64_t time)
{
    if (time != MERGE_NOTHING)
        return heap_set(&merge->heap, input, time);
    heap_remove(&merge->heap, input);
    return true;
}

/* Adds the events before `until`. Returns false if the batch filled up first. */
static inline bool merge_until(struct merge *merge, uint64_t until, struct batch *batch)
{
    for (struct merge_input *input;
         (input = heap_first(&merge->heap)) && input->node.key < until;) {
        if (batch_is_full(batch))
            return false;
        merge_update(
            merge, input,
            merge->take(merge->context, input, until, heap_second_key(&merge->heap), batch));
    }
    return true;
}

#endif
