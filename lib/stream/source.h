/*
 * Sources of events: the batches that they fill, and the merge that puts several in order of time.
 */
#pragma once

#include "lib/base/heap.h"
#include "lib/model/event.h"

/* Events on their way from a source to the pipeline. */

/* Enough to spread the cost of a call, and few enough to stay in the first-level cache. */
#define BATCH_EVENTS 64
#define BATCH_REPEATS 256
#define BATCH_STORAGE 32768

/* Starts zeroed. A source stops once it is full, but may overfill it to finish one record. */
struct batch {
    struct event *events;
    size_t count;
    uint32_t capacity;
    bool is_sealed;  /* its source must not go on until the events have been used */
    bool has_failed; /* events are missing, for lack of memory */
    bool takes_runs; /* its user knows EVENT_RUN, and keeps this set */
    size_t used, repeat_count;
    struct repeat repeats[BATCH_REPEATS];
    struct batch_overflow *overflow; /* what `storage` had no space for */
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

/* Space for the repeats of a run, up to the end of `repeats`. There may be none. */
static inline struct repeat *batch_open_run(struct batch *batch)
{
    return batch->repeats + batch->repeat_count;
}

/* Adds the repeats before `end`. The events that they are like must last as strings do. */
void batch_close_run(struct batch *batch, const struct repeat *end, uint32_t thread);

static inline bool batch_is_full(const struct batch *batch)
{
    return batch->count >= BATCH_EVENTS || batch->repeat_count == BATCH_REPEATS || batch->is_sealed;
}

#define STOP_INCOMPLETE "incomplete" /* the stop reason of a file that lacks its end */

/* The first member of each source's own state. */
struct source {
    /*
     * Fills an empty batch, whose events are valid until the next call. Returns 1 if more may
     * follow, 0 with the last ones, -ECANCELED, or another negative errno after an error message.
     */
    int (*next)(struct source *source, struct batch *batch);
    void (*close)(struct source *source); /* optional: frees what it holds, but not itself */
    uint64_t start;
    /* These two are set once `next` has returned 0. A marker may still be later than `end`. */
    uint64_t end;
    const char *stop_reason;
};

/* Takes NULL too. */
void source_free(struct source *source);

enum message_kind {
    MESSAGE_ERROR,
    MESSAGE_WARNING
};

/* Where a source reports its faults and its progress. Both callbacks are optional. */
struct observer {
    /* A message names a cause, a position and a remedy. */
    void (*message)(void *context, enum message_kind kind, const char *text);
    /* Called every MiB or so, with the share done from 0 to 1, or -1 if unknown. False cancels. */
    bool (*progress)(void *context, double share);
    void *context;
};

void observer_say(const struct observer *observer, enum message_kind kind, const char *text);
#define observer_warn(observer, ...) \
    observer_say(observer, MESSAGE_WARNING, string_format(__VA_ARGS__).text)
#define observer_error(observer, ...) \
    observer_say(observer, MESSAGE_ERROR, string_format(__VA_ARGS__).text)
/* Says so, and returns -ENOMEM. */
int observer_out_of_memory(const struct observer *observer);

/* Returns false if the observer has cancelled. */
static inline bool observer_progress(const struct observer *observer, double share)
{
    return !observer->progress || observer->progress(observer->context, share);
}

/*
 * Puts several streams of events in order of time: saved traces, the blocks of --fast, and the
 * threads of imported JSON. Each input's own order is kept.
 */
#define MERGE_NOTHING UINT64_MAX

/* Starts zeroed, but for `take` and its context. Each input begins with a struct heap_node. */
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
    for (struct heap_node *input; (input = heap_first(&merge->heap)) && input->key < until;) {
        if (batch_is_full(batch))
            return false;
        merge_update(
            merge, input,
            merge->take(merge->context, input, until, heap_second_key(&merge->heap), batch));
    }
    return true;
}
