#include "lib/base/heap.h"

#include "lib/base/array.h"

#include <stdlib.h>

static bool precedes(const struct heap *heap, const struct heap_node *a, const struct heap_node *b)
{
    return a->key != b->key ? a->key < b->key : heap->wins_tie && heap->wins_tie(a, b);
}

static void put(struct heap *heap, struct heap_node *node, size_t place)
{
    heap->nodes[place] = node;
    node->place = place;
}

static void sift(struct heap *heap, struct heap_node *node, size_t place)
{
    struct heap_node **nodes = heap->nodes;

    for (; place > 1 && precedes(heap, node, nodes[place / 2]); place /= 2)
        put(heap, nodes[place / 2], place);
    for (size_t child; (child = 2 * place) <= heap->count; place = child) {
        child += child < heap->count && precedes(heap, nodes[child + 1], nodes[child]);
        if (!precedes(heap, nodes[child], node))
            break;
        put(heap, nodes[child], place);
    }
    put(heap, node, place);
}

bool heap_set(struct heap *heap, void *node, uint64_t key)
{
    struct heap_node *moved = node;

    if (!moved->place &&
        !array_reserve(&heap->nodes, &heap->capacity, heap->count + 1, sizeof node))
        return false;
    moved->key = key;
    sift(heap, moved, moved->place ? moved->place : ++heap->count);
    return true;
}

void heap_remove(struct heap *heap, void *node)
{
    struct heap_node *removed = node;

    if (!removed->place)
        return;
    struct heap_node *last = heap->nodes[heap->count--];
    if (last != removed)
        sift(heap, last, removed->place);
    removed->place = 0;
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
