/* Arrays that keep no capacity beside their count. */
#ifndef LIB_BASE_ARRAY_H
#define LIB_BASE_ARRAY_H

#include <stddef.h>

/* Makes room for one more item in an array that only this function has sized. */
void *array_grow(void *items, size_t count, size_t size);

#endif
