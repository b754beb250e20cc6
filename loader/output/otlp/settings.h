/* What the OTEL_EXPORTER_OTLP_* variables ask for. */
#ifndef LOADER_OUTPUT_OTLP_SETTINGS_H
#define LOADER_OUTPUT_OTLP_SETTINGS_H

#include "lib/formats/otlp/pairs.h"

struct otlp_settings {
    struct pairs headers;
    uint64_t timeout; /* of one request */
    bool gzip;
    const char *authority, *certificate, *key; /* paths, or NULL */
};

/* Warns of each value that it ignores, but never shows one, as it may be a credential. */
void settings_read(struct otlp_settings *settings);
void settings_free(struct otlp_settings *settings);

#endif
