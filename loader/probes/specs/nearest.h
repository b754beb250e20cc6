/* The names that are most like one that is unknown. */
#ifndef LOADER_PROBES_SPECS_NEAREST_H
#define LOADER_PROBES_SPECS_NEAREST_H

#include <stddef.h>

#define NEAREST_COUNT 3
#define NEAREST_SIZE 256 /* longer names are compared, and shown, by their start */

/* Starts zeroed, but for `wanted`. */
struct nearest {
    const char *wanted;
    const char *names[NEAREST_COUNT];
    size_t distances[NEAREST_COUNT];
};

/* The name is borrowed. */
void nearest_offer(struct nearest *nearest, const char *name);

/* "a, b, c"; empty if none was offered. */
struct nearest_list {
    char text[NEAREST_COUNT * (NEAREST_SIZE + 2)];
};
struct nearest_list nearest_list(const struct nearest *nearest);

#endif
