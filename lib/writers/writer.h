/* Output formats. To add one, write its file and give it a row in writer.c. */
#ifndef LIB_WRITERS_WRITER_H
#define LIB_WRITERS_WRITER_H

#include "lib/base/output.h"
#include "lib/sink.h"

/* The first member of every writer's state, which starts zeroed but for this. */
struct writer {
    struct output *output;
};

struct format {
    const char *name;
    const char *extension; /* NULL if only a prefix chooses it */
    const char *description;
    const char *trailer;
    const char *advice; /* what to do with such a file, or NULL */
    bool is_timeline;   /* it grows while the trace runs */
    bool is_binary;     /* not for a terminal */
    size_t state_size;
    struct sink_ops ops;
};

extern const struct format chrome_format, capture_format, summary_format, csv_format, stats_format;

/* Ends with NULL. */
extern const struct format *const formats[];

const struct format *format_named(struct text name);
/* Goes by the extension, before any ".gz". */
const struct format *format_for_path(const char *path);
bool path_is_gzip(const char *path);

/* The caller frees the sink's state, which is NULL for lack of memory. */
struct sink writer_new(const struct format *format, struct output *output);

#endif
