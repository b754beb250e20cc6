/* Output formats. To add one, write its file and give it a row in EACH_FORMAT. */
#ifndef LIB_FORMATS_COMMON_WRITER_H
#define LIB_FORMATS_COMMON_WRITER_H

#include "lib/base/output.h"
#include "lib/base/table.h"
#include "lib/model/sink.h"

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

/* In the order of --help. */
#define EACH_FORMAT(ROW)   \
    ROW(chrome_format)     \
    ROW(perfetto_format)   \
    ROW(capture_format)    \
    ROW(summary_format)    \
    ROW(csv_format)        \
    ROW(stats_format)      \
    ROW(html_format)       \
    ROW(folded_format)     \
    ROW(snpe_format)       \
    ROW(markdown_format)   \
    ROW(timers_format)     \
    ROW(calltree_format)   \
    ROW(perfmarker_format) \
    ROW(otlp_format)

#define DECLARE_FORMAT(name) extern const struct format name;
EACH_FORMAT(DECLARE_FORMAT)

/* Ends with NULL. */
extern const struct format *const formats[];

static inline bool format_grows(const struct format *format)
{
    return format->is_timeline || format->is_deferred;
}

const struct format *format_named(struct text name);
/* Goes by the longest extension, before any ".gz". */
const struct format *format_for_path(const char *path);
bool path_is_gzip(const char *path);

/* The sink's state is NULL for lack of memory. */
struct sink writer_new(const struct format *format, struct output *output);
/* Takes a sink's state, or NULL. Call it after output_finish(), which may still need the state. */
void writer_free(struct writer *writer);

/* Fails the output, unless `error` is 0 or it has failed before. */
void writer_fail(struct writer *writer, int error);
/* Adds a zeroed node of `size` bytes, with a copy of its key right after. NULL fails the output. */
void *writer_add_named(struct writer *writer, struct table *table, size_t size, struct text key);

#endif
