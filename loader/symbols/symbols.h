/* Functions by address: those of one file, or of the kernel. */
#ifndef LOADER_SYMBOLS_SYMBOLS_H
#define LOADER_SYMBOLS_SYMBOLS_H

#include "loader/symbols/image.h"

/* Starts zeroed. */
struct symbols {
    struct symbol *all;
    size_t count, capacity;
    size_t bytes; /* of memory that it holds, or makes the image hold */
};

/* These two leave the table empty if there are none to be had. The image must stay open. */
void symbols_read_image(struct symbols *symbols, const struct image *image);
void symbols_read_kernel(struct symbols *symbols);

/* The demangled name of the function around the address, or NULL. Sets its start. */
const char *symbols_find(struct symbols *symbols, uint64_t address, uint64_t *start);
void symbols_free(struct symbols *symbols);

#endif
