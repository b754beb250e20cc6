/* The formats: which there are, and reading any of them. A new one goes in `formats`. */
#pragma once

#include "lib/formats/common/writer.h"
#include "lib/pipeline/pipeline.h"
#include "lib/stream/hosts.h"

extern const struct format chrome_format, perfetto_format, capture_format, summary_format,
    csv_format, spans_format, stats_format, html_format, folded_format, snpe_format,
    markdown_format, timers_format, calltree_format, perfmarker_format, otlp_format,
    prometheus_format, json_format;
/* Those of traces, which json is not. In the order of --help. Ends with NULL. */
extern const struct format *const formats[];

static inline bool format_grows(const struct format *format)
{
    return format->is_timeline || format->is_deferred;
}

const struct format *format_named(struct text name);
/* Goes by the longest extension, before any ".gz". */
const struct format *format_for_path(const char *path);
bool path_is_gzip(const char *path);

/* Reads saved traces, of any format that we know, into a pipeline. */
struct reading {
    struct pipeline_setup setup;
    struct observer observer;
    /*
     * Optional. Is called once with the observer's context, before any sink, when the input has
     * proved to be a trace. False cancels.
     */
    bool (*begin)(void *context);
};

/* Whether it is at the start of an uncompressed capture, which is quick to read again. */
bool trace_is_capture(int fd);

/* Returns 0, -ECANCELED, or another negative errno after an error message, which names no file. */
int read_trace(int fd, const struct reading *reading);

/* Reads 1 to MAX_MERGED traces as one. Here a message does name its trace. */
int merge_traces(struct saved_trace *traces, size_t count, const struct reading *reading);
