/* The files that stacks pass through, each read once. */
#ifndef LOADER_SYMBOLS_BINARIES_H
#define LOADER_SYMBOLS_BINARIES_H

#include "lib/base/table.h"
#include "loader/os/open.h"
#include "loader/os/proc.h"
#include "loader/symbols/frames.h"
#include "loader/symbols/symbols.h"

/* All of it is in memory. */
struct binary {
    struct table_node node;
    struct stamp stamp;
    struct image image;
    struct symbols symbols;
    struct frames frames;
};

/* Starts zeroed. */
struct binaries {
    struct table by_stamp;
    size_t bytes;
};

/* The file behind the mapping, or NULL if it is out of reach, no ELF file, or one too many. */
struct binary *binaries_get(struct binaries *binaries, const struct mapping *mapping);
void binaries_free(struct binaries *binaries);

/* Turns an offset in the file into the address that its tables use. */
bool binary_address(const struct binary *binary, uint64_t offset, uint64_t *address);

#endif
