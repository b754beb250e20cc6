/* URLs of outputs, which may hold credentials. */
#ifndef LOADER_OUTPUT_OTLP_URL_H
#define LOADER_OUTPUT_OTLP_URL_H

#include <stdbool.h>

bool url_is_http(const char *path);

struct shown_url {
    char text[1024];
};

/* For messages: a URL without its user, password and query. A plain path stays as it is. */
struct shown_url url_shown(const char *path);

/* Refuses, and says why, a value of -o that would turn an address into the name of a file. */
bool url_check_output(const char *spec);

#endif
