/* Where one output goes, and in which format. */
#ifndef LOADER_OUTPUTS_DESTINATION_H
#define LOADER_OUTPUTS_DESTINATION_H

#include "lib/writers/writer.h"

#define MAX_OUTPUTS 16

struct destination {
    const struct format *format;
    const char *path; /* "-" is standard output; otlp also takes a URL */
};

bool destination_is_stdout(const struct destination *destination);
bool destination_is_url(const struct destination *destination);

#endif
