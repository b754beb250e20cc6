/* What every output format is made of. */
#pragma once

#include "lib/base/output.h"
#include "lib/base/sorter.h"
#include "lib/base/table.h"
#include "lib/pipeline/pipeline.h"

/* Runs a trace through a pipeline once more. Returns as read_trace() does. */
struct rereader {
    int (*read)(void *context, const struct pipeline_setup *setup);
    void *context;
};

/* The first member of every writer's state, which starts zeroed but for this. */
struct writer {
    const struct format *format;
    struct output *output;
    struct sorter *sorter, *second_sorter; /* each is NULL until its first record */
    char warning[256]; /* for the user, once the file is finished; may be empty */
    /* For a format that `rereads`. Both are optional, and are set before the trace starts. */
    struct rereader again;    /* without it, the writer keeps a copy of the trace */
    struct observer observer; /* whose `progress` can cut the rereading short */
};

struct findings; /* in lib/explain/explain.h */

struct format {
    const char *name;
    const char *extension; /* NULL if only a prefix chooses it */
    const char *description;
    const char *trailer;
    const char *advice; /* what to do with such a file, or NULL */
    bool is_timeline;   /* it grows while the trace runs */
    bool is_deferred;   /* as large as a timeline, but written at the end; sets output->deferred */
    bool is_binary;     /* not for a terminal */
    bool is_public;     /* a program of another user reads it */
    bool rereads;       /* at the end it reads the trace again, and explains it */
    size_t state_size;  /* or 0 if its state is only the writer */
    struct sink_ops ops;
    void (*release)(void *state); /* optional: frees what the state holds, finished or not */
    /* Optional: what it shows of `tracebpf explain`. A timeline gets the slowest instances. */
    void (*explain)(struct output *output, const struct findings *findings);
};

/* The sink's state is NULL for lack of memory. */
struct sink writer_new(const struct format *format, struct output *output);
/* Takes a sink's state, or NULL. Call it after output_finish(), which may still need the state. */
void writer_free(struct writer *writer);

/* Fails the output, unless `error` is 0 or it has failed before. */
void writer_fail(struct writer *writer, int error);
/* Zeroed memory. NULL fails the output. */
void *writer_alloc(struct writer *writer, size_t size);
/* As table_get(), with no limit. NULL fails the output. */
void *writer_get_named(struct writer *writer, struct table *table, size_t size, struct text key);

/* Formats that sort their records do so in the writer's sorters, whose failure fails the output. */
void writer_sort(struct writer *writer, struct sorter **sorter, struct sort_key key,
                 const void *data, size_t size);
/* After the last record, or a failure, returns false and leaves the sorter NULL for reuse. */
bool writer_next_sorted(struct writer *writer, struct sorter **sorter, struct sorted *record);
