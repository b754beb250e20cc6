/* Makes captures that pass the checksums whatever they hold. Also for the fuzz target. */
#ifndef TESTS_UNIT_SUPPORT_FORGE_H
#define TESTS_UNIT_SUPPORT_FORGE_H

#include "lib/formats/formats.h"

/* Recomputes the checksums of everything that looks like a chunk. */
void forge_checksums(char *file, size_t size);
/* Passes the bytes to read_trace(), and returns what that does. */
int read_bytes(const char *file, size_t size, const struct reading *reading);

#endif
