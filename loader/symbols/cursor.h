/* Reads DWARF's numbers from untrusted bytes. */
#ifndef LOADER_SYMBOLS_CURSOR_H
#define LOADER_SYMBOLS_CURSOR_H

#include "lib/base/text.h"

#define CURSOR_FORMAT_BITS 0x0f /* of a pointer's encoding; the rest says what it counts from */

/* Once it has failed it is empty, and gives zeros. */
struct cursor {
    struct text rest;
    bool failed;
};

/* Splits off the next `size` bytes. */
struct cursor cursor_take(struct cursor *cursor, uint64_t size);
/* Returns 0. */
uint64_t cursor_fail(struct cursor *cursor);
uint64_t cursor_fixed(struct cursor *cursor, size_t size);
uint64_t cursor_leb(struct cursor *cursor, bool is_signed);
/* A number in the format of a DW_EH_PE encoding. */
uint64_t cursor_encoded(struct cursor *cursor, unsigned encoding);

#endif
