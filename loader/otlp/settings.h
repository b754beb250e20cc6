/* What the OTEL_EXPORTER_OTLP_* variables ask for. */
#ifndef LOADER_OTLP_SETTINGS_H
#define LOADER_OTLP_SETTINGS_H

#include "lib/writers/otlp_pairs.h"

struct otlp_settings {
    struct pairs headers;
    uint64_t timeout; /* of one request */
    bool gzip;
    const char *authority, *certificate, *key; /* paths, or NULL */
};

/* Says why if it fails, but never a header's value. Call settings_free() either way. */
bool settings_read(struct otlp_settings *settings);
void settings_free(struct otlp_settings *settings);

#endif
