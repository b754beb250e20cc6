/* SPDX-License-Identifier: MIT */
/* One thread's open markers: how many, and copies of the outermost names, in fixed memory. */
#ifndef USDT_AMD_STACK_H
#define USDT_AMD_STACK_H

#include <stdbool.h>
#include <stdint.h>

/* Small, because thread-local storage comes out of every thread's stack. */
#define NAMED_DEPTH 64
#define NAME_STORAGE 2048

struct open_markers {
    uint64_t depth;
    /* Level i keeps its name and group from offsets[i] to offsets[i + 1]: nothing, if equal. */
    uint16_t offsets[NAMED_DEPTH + 1];
    char storage[NAME_STORAGE];
};

struct marker_label {
    const char *name, *group;
};

void open_markers_push(struct open_markers *markers, const char *name, const char *group,
                       bool traced);

/* The strings last until the next push, and are NULL if they were not kept. */
struct marker_label open_markers_pop(struct open_markers *markers);

#endif
