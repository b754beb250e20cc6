/* How the sender talks to an OTLP receiver. */
#pragma once

#include "lib/formats/otlp/otlp.h"

#include <stdatomic.h>

/* settings.c: what the OTEL_EXPORTER_OTLP_* variables ask for. */
struct otlp_settings {
    struct pairs headers;
    uint64_t timeout; /* of one request */
    bool gzip;
    const char *ca_file, *certificate, *key; /* paths, or NULL */
};

/* Warns of each value that it ignores, but never shows one, as it may be a credential. */
void settings_read(struct otlp_settings *settings);

/* http.c: POSTs protobuf to one URL, through libcurl. */
struct http;

struct response {
    long status;          /* 0 if no whole response came */
    const char *failure;  /* then, why */
    bool is_transient;    /* and whether another try may go better */
    uint64_t retry_after; /* 0 if not given */
    bool is_web_page, is_protobuf;
    struct text body; /* valid until the next request */
};

/* Connects to nothing yet. Says why if it fails. */
struct http *http_new(const char *url, const struct otlp_settings *settings);
/* Gives up soon after `*abandoned` is set. */
struct response http_post(struct http *http, struct text body, const atomic_bool *abandoned);
void http_free(struct http *http);

/* answer.c: what a receiver's response means, by the OTLP specification. */
enum outcome {
    OUTCOME_ACCEPTED, /* but for `rejected` */
    OUTCOME_RETRY,
    OUTCOME_REFUSED,
};

struct answer {
    enum outcome outcome;
    uint64_t rejected;
    char reason[512]; /* for the user, and free of header values; empty for a full success */
};

struct answer answer_of(const struct response *response, const struct pairs *headers);
