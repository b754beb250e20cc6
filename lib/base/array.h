/* Arrays that keep no capacity beside their count. */
#ifndef LIB_BASE_ARRAY_H
#define LIB_BASE_ARRAY_H

#include <stddef.h>
#include <stdint.h>

/* Makes room for one more item in an array that only this function has sized. */
void *array_grow(void *items, size_t count, size_t size);
/* Sorts the values, and returns the one that `rank` others precede. */
uint64_t array_select(uint64_t *values, size_t count, size_t rank);

#endif
