/* Finds the files that hold a binary's debug information, and verifies that they are its own. */
#ifndef LOADER_SYMBOLS_DEBUG_FILE_H
#define LOADER_SYMBOLS_DEBUG_FILE_H

#include "loader/symbols/image.h"

#include <sys/types.h>

/*
 * Both look in the root of `task`, unless that is 0, and then in ours, and may wait for files.
 * They return a descriptor, with `found` open on it, or -1. The second finds the file into which
 * dwz has moved the DWARF that `image` shares with others.
 */
int debug_file_open(struct image *found, const struct image *image, pid_t task);
int debug_file_open_shared(struct image *found, const struct image *image, pid_t task);

#endif
