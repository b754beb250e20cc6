/* A binary min-heap of nodes that callers embed, first, in their own structs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct heap_node {
    uint64_t key;
    size_t index; /* from 1; 0 while the node is in no heap */
};

/* Starts zeroed. */
struct heap {
    struct heap_node **nodes; /* from index 1 */
    uint32_t count, capacity;
    bool (*wins_tie)(const void *node, const void *other); /* optional: orders equal keys */
};

/* Adds the node, or moves it if it is there already. Fails only for lack of memory. */
bool heap_set(struct heap *heap, void *node, uint64_t key);
/* Does nothing for a node that is not there. */
void heap_remove(struct heap *heap, void *node);
/* The least key apart from the first node's, or UINT64_MAX. */
uint64_t heap_second_key(const struct heap *heap);
void heap_free(struct heap *heap);

/* NULL if it is empty. */
static inline void *heap_first(const struct heap *heap)
{
    return heap->count ? heap->nodes[1] : NULL;
}
