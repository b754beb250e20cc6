/* Arrays that grow. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Adds an item to the array at `*items`, which only this function has sized, and which so needs no
 * capacity beside its count. Returns the item's place, or NULL for lack of memory.
 */
void *array_push(void *items, size_t *count, size_t size);
#define ARRAY_PUSH(items, count) \
    ((__typeof__(items))array_push(&(items), &(count), sizeof *(items)))
/* Makes `count` a valid index of the array at `*items`. Fails for lack of memory. */
bool array_reserve(void *items, uint32_t *capacity, size_t count, size_t size);

/* For qsort() and the like: orders numbers, or structs by their first member. */
int compare_uint64(const void *left, const void *right);
/* Sorts the values, and returns the one that `rank` others precede. */
uint64_t array_select(uint64_t *values, size_t count, size_t rank);
