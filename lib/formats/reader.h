/* Reads saved traces, of any format that we know, into a pipeline. */
#ifndef LIB_FORMATS_READER_H
#define LIB_FORMATS_READER_H

#include "lib/pipeline/pipeline.h"
#include "lib/stream/hosts.h"

struct reading {
    struct pipeline_setup setup;
    struct observer observer;
    /*
     * Optional. Is called once with the observer's context, before any sink, when the input has
     * proved to be a trace. False cancels.
     */
    bool (*begin)(void *context);
};

/* Returns 0, -ECANCELED, or another negative errno after an error message, which names no file. */
int read_trace(int fd, const struct reading *reading);

/* Reads 1 to MAX_MERGED traces as one. Here a message does name its trace. */
int merge_traces(struct saved_trace *traces, size_t count, const struct reading *reading);

#endif
