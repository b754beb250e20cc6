/* SPDX-License-Identifier: MIT */
#include "usdt/amd/stack.h"

#define TRACEBPF_DISABLE
#include "usdt/tracebpf.h"

#include <string.h>

/* One byte past the limit tells the tracer that the string was cut. */
#define OVERLONG (TRACEBPF_NAME_MAX_ + 1)

static uint16_t store(struct open_markers *markers, uint16_t offset, const char *string,
                      size_t size)
{
    memcpy(markers->storage + offset, string, size);
    markers->storage[offset + size] = 0;
    return (uint16_t)(offset + size + 1);
}

void open_markers_push(struct open_markers *markers, const char *name, const char *group,
                       bool traced)
{
    uint64_t level = markers->depth++;

    if (level >= NAMED_DEPTH)
        return;
    uint16_t offset = markers->offsets[level];
    size_t name_size = strnlen(name, OVERLONG);
    size_t group_size = strnlen(group, OVERLONG);
    /* The tracer counts each cut string, and would count this one again at the end. */
    bool counted = traced && (name_size == OVERLONG || group_size == OVERLONG);

    if (!counted && offset + name_size + group_size + 2 <= NAME_STORAGE) {
        offset = store(markers, offset, name, name_size);
        offset = store(markers, offset, group, group_size);
    }
    markers->offsets[level + 1] = offset;
}

struct marker_label open_markers_pop(struct open_markers *markers)
{
    uint64_t level = --markers->depth;

    if (level >= NAMED_DEPTH || markers->offsets[level] == markers->offsets[level + 1])
        return (struct marker_label){NULL, NULL};
    const char *name = markers->storage + markers->offsets[level];
    return (struct marker_label){name, name + strlen(name) + 1};
}
