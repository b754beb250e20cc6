/* Reads a saved trace, of any kind that we know, into the span builder. */
#ifndef LIB_FORMATS_READER_H
#define LIB_FORMATS_READER_H

#include "lib/spans/builder.h"

enum message_kind {
    MESSAGE_ERROR,
    MESSAGE_WARNING,
};

struct reading {
    const struct filter *filter;
    const struct sink *sinks;
    size_t sink_count;
    void *context;
    /* Each of these is optional. A message names a cause, a position and a remedy, but no file. */
    void (*message)(void *context, enum message_kind kind, const char *text);
    /* Called once, before any sink, when the input has proved to be a trace. False cancels. */
    bool (*begin)(void *context);
    /* Called every MiB or so, with the share done from 0 to 1, or -1 if unknown. False cancels. */
    bool (*progress)(void *context, double share);
    /* Called before each event, with builder_backlog(). A reason ends the trace there, cleanly. */
    const char *(*reason_to_stop)(void *context, uint64_t backlog);
};

/* Returns 0, -ECANCELED, or another negative errno after an error message. */
int read_trace(int fd, const struct reading *reading);

#endif
