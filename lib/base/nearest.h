/* The names that are most like one that is unknown. */
#pragma once

#include "lib/base/text.h"

#define NEAREST_COUNT 3
#define NEAREST_SIZE 256 /* longer names are compared, and shown, by their start */

/* Starts zeroed, but for `wanted`. */
struct nearest {
    const char *wanted;
    const char *names[NEAREST_COUNT];
    size_t distances[NEAREST_COUNT];
};

/* The name is borrowed. */
void nearest_add(struct nearest *nearest, const char *name);

/* "a, b, c"; empty if none was added. */
struct string nearest_list(const struct nearest *nearest);
