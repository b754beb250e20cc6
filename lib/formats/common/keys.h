/*
 * Gives each of a span's arguments a key of its own in an output. A program's key could otherwise
 * pass for one of ours, or for another of its own once invalid bytes are replaced.
 */
#ifndef LIB_FORMATS_COMMON_KEYS_H
#define LIB_FORMATS_COMMON_KEYS_H

#include "lib/model/sink.h"

#define MAX_RESERVED_KEYS (8 + MEASUREMENT_COUNT)

struct reserved_keys {
    struct text keys[MAX_RESERVED_KEYS];
    size_t count;
};

/* `reserved` may be NULL. */
void keys_visit(const struct argument *arguments, const struct reserved_keys *reserved,
                void (*visit)(void *, const struct argument *), void *context);

#endif
