/* Finds the instructions at which functions start and end, by following their code. */
#ifndef LOADER_PROBES_FUNCTIONS_WALK_H
#define LOADER_PROBES_FUNCTIONS_WALK_H

#include "loader/probes/functions/region.h"

/* One file's code. Starts zeroed, but for `image` and the unsorted `symbols`. */
struct code {
    const struct image *image;
    struct extents symbols, unwound;
    Elf_Data *relocations;
    struct decoder *decoder;
    uint32_t walks;
    uint64_t steps;
};

bool code_open(struct code *code);
void code_close(struct code *code);

/* By the file's own unwind tables or symbols. */
bool code_starts_function(const struct code *code, uint64_t address);

/*
 * Call the first for every function, and then the second, which gives roles and names to its
 * instructions. Both return NULL, or why it cannot be traced, which completes "it ...".
 */
const char *code_expect(struct code *code, uint64_t address);
const char *code_walk(struct code *code, uint64_t address, const char *name);

#endif
