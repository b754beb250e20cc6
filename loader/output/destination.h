/* Where one output goes, and in which format. */
#pragma once

#include "lib/formats/formats.h"

#include <stdbool.h>

#define MAX_OUTPUTS 16
#define DEFAULT_OUTPUT "trace.json"

struct destination {
    const struct format *format;
    const char *path; /* "-" is standard output; otlp also takes a URL */
    bool is_default;  /* the user did not name it, so may not know what it replaces */
};

bool destination_is_stdout(const struct destination *destination);
/* Also under another name, such as /dev/fd/1 or the file that the shell has redirected it to. */
bool destination_shares_stdout(const struct destination *destination);
bool destination_is_url(const struct destination *destination);
/* Standard output, a pipe, a device or a URL. */
bool destination_is_stream(const struct destination *destination);

/* For messages: a URL without its user, password and query. A plain path stays as it is. */
struct string url_shown(const char *path);

/* Refuses, and says why, a value of -o that would turn an address into the name of a file. */
bool url_check_output(const char *spec);
