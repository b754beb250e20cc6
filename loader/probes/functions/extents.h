/* Where a file's pieces of code lie: by its unwind tables, which survive stripping, or symbols. */
#ifndef LOADER_PROBES_FUNCTIONS_EXTENTS_H
#define LOADER_PROBES_FUNCTIONS_EXTENTS_H

#include "loader/symbols/image.h"

/* A function, or a part that the compiler has moved out of one. */
struct extent {
    uint64_t start, size;
    uint64_t handlers;     /* the address of its exception table, or 0 */
    bool unwinds;          /* it is from the unwind tables, so certainly code */
    struct region *region; /* once it has been decoded */
};

/* Starts zeroed. */
struct extents {
    struct extent *items;
    size_t count;
};

void extents_add(struct extents *extents, struct extent extent);
/* Has the helper read the unwind tables, and fails if that does. */
bool extents_add_unwound(struct extents *extents, const struct image *image);
void extents_sort(struct extents *extents);
/* Once they are sorted. NULL if none holds the address. */
struct extent *extents_find(const struct extents *extents, uint64_t address);

/* Calls `visit` with each address at which an exception can resume it. */
void extent_each_handler(const struct extent *extent, const struct image *image,
                         void (*visit)(void *context, uint64_t address), void *context);

#endif
