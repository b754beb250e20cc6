#include "lib/base/heap.h"

#include "lib/base/array.h"

#include <stdlib.h>

static bool precedes(const struct heap *heap, const struct heap_node *a, const struct heap_node *b)
{
    return a->key != b->key ? a->key < b->key : heap->wins_tie && heap->wins_tie(a, b);
}

static void put(struct heap *heap, struct heap_node *node, size_t index)
{
    heap->nodes[index] = node;
    node->index = index;
}

static void sift(struct heap *heap, struct heap_node *node, size_t index)
{
    struct heap_node **nodes = heap->nodes;

    for (; index > 1 && precedes(heap, node, nodes[index / 2]); index /= 2)
        put(heap, nodes[index / 2], index);
    for (size_t child; (child = 2 * index) <= heap->count; index = child) {
        child += child < heap->count && precedes(heap, nodes[child + 1], nodes[child]);
        if (!precedes(heap, nodes[child], node))
            break;
        put(heap, nodes[child], index);
    }
    put(heap, node, index);
}

bool heap_set(struct heap *heap, void *node, uint64_t key)
{
    struct heap_node *moved = node;

    if (!moved->index &&
        !array_reserve(&heap->nodes, &heap->capacity, heap->count + 1, sizeof node))
        return false;
    moved->key = key;
    sift(heap, moved, moved->index ? moved->index : ++heap->count);
    return true;
}

void heap_remove(struct heap *heap, void *node)
{
    struct heap_node *removed = node;

    if (!removed->index)
        return;
    struct heap_node *last = heap->nodes[heap->count--];
    if (last != removed)
        sift(heap, last, removed->index);
    removed->index = 0;
}

uint64_t heap_second_key(const struct heap *heap)
{
    uint64_t key = heap->count >= 2 ? heap->nodes[2]->key : UINT64_MAX;

    return heap->count >= 3 && heap->nodes[3]->key < key ? heap->nodes[3]->key : key;
}

void heap_free(struct heap *heap)
{
    free(heap->nodes);
    *heap = (struct heap){0};
}
