#include "lib/base/array.h"

#include <stdlib.h>
#include <string.h>

/* `items` is the address of a pointer of any type. */
static bool resize(void *items, size_t count, size_t size)
{
    void *resized;

    memcpy(&resized, items, sizeof resized);
    resized = reallocarray(resized, count, size);
    return resized && memcpy(items, &resized, sizeof resized);
}

void *array_push(void *items, size_t *count, size_t size)
{
    char *first;

    if (!(*count & (*count - 1)) && !resize(items, *count ? 2 * *count : 1, size))
        return NULL;
    memcpy(&first, items, sizeof first);
    return first + (*count)++ * size;
}

bool array_reserve(void *items, uint32_t *capacity, size_t count, size_t size)
{
    if (count >= *capacity && (count > INT32_MAX || !resize(items, count ? 2 * count : 2, size)))
        return false;
    *capacity = count < *capacity ? *capacity : count ? 2 * (uint32_t)count : 2;
    return true;
}

int compare_uint64(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

uint64_t array_select(uint64_t *values, size_t count, size_t rank)
{
    qsort(values, count, sizeof *values, compare_uint64);
    return values[rank];
}
