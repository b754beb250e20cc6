/* What every output format is made of. */
#ifndef LIB_FORMATS_COMMON_WRITER_H
#define LIB_FORMATS_COMMON_WRITER_H

#include "lib/base/output.h"
#include "lib/base/table.h"
#include "lib/stats/report.h"

/* The first member of every writer's state, which starts zeroed but for this. */
struct writer {
    const struct format *format;
    struct output *output;
    char warning[256]; /* for the user, once the file is finished; may be empty */
};

struct format {
    const char *name;
    const char *extension; /* NULL if only a prefix chooses it */
    const char *description;
    const char *trailer;
    const char *advice; /* what to do with such a file, or NULL */
    bool is_timeline;   /* it grows while the trace runs */
    bool is_deferred;   /* as large as a timeline, but written at the end; sets output->owed */
    bool is_binary;     /* not for a terminal */
    size_t state_size;
    struct sink_ops ops;
    void (*release)(void *state); /* optional: frees what the state holds, finished or not */
};

/* The sink's state is NULL for lack of memory. */
struct sink writer_new(const struct format *format, struct output *output);
/* Takes a sink's state, or NULL. Call it after output_finish(), which may still need the state. */
void writer_free(struct writer *writer);

/* Fails the output, unless `error` is 0 or it has failed before. */
void writer_fail(struct writer *writer, int error);
/* Adds a zeroed node of `size` bytes, with a copy of its key right after. NULL fails the output. */
void *writer_add_named(struct writer *writer, struct table *table, size_t size, struct text key);

#endif
