/* What the otlp format shares with the sender of its batches. */
#pragma once

#include "lib/base/text.h"

#define MAX_PAIRS 128

/* The "key=value,key=value" lists of OpenTelemetry's variables, with percent-encoded values. */
struct pairs {
    struct {
        struct text key, value;
    } items[MAX_PAIRS];
    size_t count;
    char *storage; /* for the caller to free, even after a failure */
};

/* `list` may be NULL. If it fails, `count` is the number of valid pairs before the fault. */
bool pairs_parse(struct pairs *pairs, const char *list);

/* Counts the spans in one ExportTraceServiceRequest, or in several that are concatenated. */
uint64_t otlp_count_spans(struct text request);
