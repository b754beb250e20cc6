/* Makes one source of several saved traces, each with clocks and ids of its own; see docs/hosts.md.
 */
#ifndef LIB_STREAM_HOSTS_H
#define LIB_STREAM_HOSTS_H

#include "lib/model/hosted.h"
#include "lib/stream/source.h"

/* Each input's PIDs and TIDs are raised by this much more than those of the one before. */
#define MERGE_ID_STEP 10000000
#define MAX_MERGED 100 /* so that ids stay below 10^9, and leave room for tracks of our own */

struct saved_trace {
    int fd;
    const char *name; /* for messages */
    int64_t offset;   /* added to its times */

    /* Set by hosts_open(). */
    char host[HOSTED_MAX + 1]; /* empty if unknown */
    uint64_t start;            /* from the start of the merged trace */
};

/*
 * Takes 1 to MAX_MERGED traces and their sources, all of which must outlive the result.
 * Returns as a source's `next` does, but 0 for success.
 */
int hosts_open(struct saved_trace *traces, struct source *const *sources, size_t count,
               const struct observer *observer, struct source **merged);

#endif
