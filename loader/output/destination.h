/* Where one output goes, and in which format. */
#ifndef LOADER_OUTPUT_DESTINATION_H
#define LOADER_OUTPUT_DESTINATION_H

#include "lib/formats/formats.h"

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

#endif
