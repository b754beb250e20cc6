/* The output formats. To add one, write its file and give it a row in EACH_FORMAT. */
#ifndef LIB_FORMATS_FORMATS_H
#define LIB_FORMATS_FORMATS_H

#include "lib/formats/common/writer.h"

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

#endif
