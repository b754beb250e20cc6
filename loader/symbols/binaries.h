/* The files that stacks pass through. Each is opened once, and read by the helper. */
#ifndef LOADER_SYMBOLS_BINARIES_H
#define LOADER_SYMBOLS_BINARIES_H

#include "lib/base/table.h"
#include "loader/os/proc.h"
#include "loader/symbols/lookup.h"

/* Starts zeroed. Only one thread may use it. */
struct binaries {
    struct table by_stamp;
    struct helper helper;
};

/* The file behind the mapping, or NULL if it is out of reach, no ELF file, or one too many. */
struct binary *binaries_get(struct binaries *binaries, const struct mapping *mapping);
/* Turns an offset in the file into the address that its tables use. */
bool binary_address(const struct binary *binary, uint64_t offset, uint64_t *address);
/* A lookup_reply and its strings, valid until the next call. Empty if the helper fails. */
struct text binaries_look_up(struct binaries *binaries, struct binary *binary, uint64_t address);
void binaries_free(struct binaries *binaries);

#endif
