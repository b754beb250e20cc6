/* Symbols by address: those of one file, of the kernel, or of a perf map. */
#pragma once

#include "lib/base/text.h"

#define MAX_PERF_MAP_BYTES (128 << 20) /* in a table; past it, lines are skipped */

struct symbol {
    uint64_t start, size;
    uint64_t die; /* the offset of its DWARF entry, for whoever looks that up */
    char name[];
};

/* Starts zeroed. */
struct symbols {
    void *root; /* of tsearch() */
    size_t bytes;
};

/* Of two names for one address, keeps the one with fewer leading underscores, or the shorter. */
void symbols_add(struct symbols *symbols, uint64_t start, uint64_t size, struct text name);
/* Adds nothing if we may not see the kernel's addresses. */
void symbols_add_kernel(struct symbols *symbols);
bool symbols_of_kernel_are_shown(void);
/* Each line replaces what it overlaps. Returns the size of the lines that were complete. */
size_t symbols_add_perf_map(struct symbols *symbols, struct text lines);

/* The symbol around the address, or NULL. */
struct symbol *symbols_find(const struct symbols *symbols, uint64_t address);
void symbols_free(struct symbols *symbols);
