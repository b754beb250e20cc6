/* Reads several saved traces as one, in a single pass; see docs/hosts.md. */
#ifndef LIB_STREAM_MERGE_H
#define LIB_STREAM_MERGE_H

#include "lib/formats/reader.h"
#include "lib/model/hosted.h"

/* Each input's PIDs and TIDs are raised by this much more than those of the one before. */
#define MERGE_ID_STEP 10000000
#define MAX_MERGED 100 /* so that ids stay below 10^9, and leave room for tracks of our own */

struct merge_input {
    int fd;
    const char *name; /* for messages */
    int64_t offset;   /* added to its times */

    /* Set by merge_traces() before it calls `begin`. */
    char host[HOSTED_MAX + 1]; /* empty if unknown */
    uint64_t start;            /* from the start of the merged trace */
};

/* As read_trace(), for 1 to MAX_MERGED inputs. Here a message does name its input. */
int merge_traces(struct merge_input *inputs, size_t count, const struct reading *reading);

#endif
