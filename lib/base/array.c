#include "lib/base/array.h"

#include <stdlib.h>

void *array_grow(void *items, size_t count, size_t size)
{
    return count & (count - 1) ? items : reallocarray(items, count ? 2 * count : 1, size);
}

static int by_rising_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

uint64_t array_select(uint64_t *values, size_t count, size_t rank)
{
    qsort(values, count, sizeof *values, by_rising_value);
    return values[rank];
}
