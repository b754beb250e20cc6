/* One live trace, from loading the programs to finishing the files. */
#pragma once

#include "lib/formats/text/prometheus.h"
#include "lib/pipeline/pipeline.h"
#include "loader/session/options.h"
#include "loader/sources/notices.h"

/* What a live trace can do beside writing files, or in place of that: --flight, --why, and top. */

/* The running trace, as a mode sees it. */
struct live {
    struct pipeline *pipeline;
    struct batch *batch; /* empty, and to be left so */
    struct notices *notices;
    struct scheduler *scheduler;
    const struct outputs *outputs;
    uint64_t now;
    uint64_t settled; /* the pipeline has had every event from before this time */
    uint64_t lost;    /* by the kernel's count, which is ahead of the pipeline's */
};

struct mode {
    void *state;
    struct sink sink;   /* or zeroed */
    bool takes_outputs; /* it writes them itself, and thins them out itself */
    bool takes_terminal;
    enum where_delay where_delay;
    const struct dump_counts *dumps; /* or NULL */
    /* Before the first event. */
    void (*start)(void *state, const struct live *live);
    /* The rest are optional. Between batches of events. Returns a reason to stop, or NULL. */
    const char *(*poll)(void *state, const struct live *live);
    /* Whether it must be polled often although no marker fires. */
    bool (*is_busy)(const void *state);
    /* After the last event. */
    void (*stop)(void *state, const struct live *live);
    /* After the pipeline has finished, and before the summary. Returns whether all went well. */
    bool (*finish)(void *state, const struct live *live);
    /* Once the tracer has detached from a whole trace, and before it waits for a command. */
    void (*conclude)(void *state);
};

/* `mode` may be NULL. Returns the exit status. */
int session_run(struct options *options, const struct mode *mode);

/* --flight: a live trace that writes nothing until something triggers a dump. */

/* Returns the exit status. */
int flight_run(struct options *options);
