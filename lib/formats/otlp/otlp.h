/* What the otlp format shares with the sender of its batches. */
#pragma once

#include "lib/base/text.h"

/* The "key=value,key=value" lists of OpenTelemetry's variables, with percent-encoded values. */
#define MAX_PAIRS 128

struct pairs {
    struct {
        struct text key, value;
    } items[MAX_PAIRS];
    size_t count;
    char *storage; /* for the caller to free, even after a failure */
};

/* `list` may be NULL. If it fails, `count` is the number of valid pairs before the fault. */
bool pairs_parse(struct pairs *pairs, const char *list);

/* What a sender needs to know of the otlp format's messages. */

/* In an ExportTraceServiceRequest. Each flush writes a whole one, and two in a row are one too. */
uint64_t otlp_count_spans(struct text request);
