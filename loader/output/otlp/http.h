/* POSTs protobuf to one URL, through libcurl. */
#ifndef LOADER_OUTPUT_OTLP_HTTP_H
#define LOADER_OUTPUT_OTLP_HTTP_H

#include "loader/output/otlp/settings.h"

#include <stdatomic.h>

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

#endif
