/* The "key=value,key=value" lists of OpenTelemetry's variables, with percent-encoded values. */
#ifndef LIB_FORMATS_OTLP_PAIRS_H
#define LIB_FORMATS_OTLP_PAIRS_H

#include "lib/base/text.h"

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

#endif
