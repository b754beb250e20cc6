/* Where the events of a finished trace come from: a file, or a merge of files. */
#ifndef LIB_STREAM_SOURCE_H
#define LIB_STREAM_SOURCE_H

#include "lib/stream/batch.h"

#define STOP_INCOMPLETE "incomplete" /* the stop reason of a file that lacks its end */

/* The first member of each source's own state. */
struct source {
    /*
     * Fills an empty batch, whose events are valid until the next call. Returns 1 if more may
     * follow, 0 with the last ones, -ECANCELED, or another negative errno after an error message.
     */
    int (*next)(struct source *source, struct batch *batch);
    void (*close)(struct source *source);
    uint64_t start;
    /* These two are set once `next` has returned 0. A marker may still be later than `end`. */
    uint64_t end;
    const char *stop_reason;
};

enum message_kind {
    MESSAGE_ERROR,
    MESSAGE_WARNING,
};

/* Whom a source tells of its work. Both callbacks are optional. */
struct observer {
    /* A message names a cause, a position and a remedy. */
    void (*message)(void *context, enum message_kind kind, const char *text);
    /* Called every MiB or so, with the share done from 0 to 1, or -1 if unknown. False cancels. */
    bool (*progress)(void *context, double share);
    void *context;
};

__attribute__((format(printf, 3, 4))) void
observer_say(const struct observer *observer, enum message_kind kind, const char *format, ...);
/* Says so, and returns -ENOMEM. */
int observer_out_of_memory(const struct observer *observer);

/* Returns false if the observer has cancelled. */
static inline bool observer_progress(const struct observer *observer, double share)
{
    return !observer->progress || observer->progress(observer->context, share);
}

#endif
