#include "lib/base/histogram.h"

#include "lib/base/array.h"
#include "lib/base/text.h"

#include <stdlib.h>

/* 64 buckets for each power of two: a bucket's middle is within 1/128 of all its values. */
#define PRECISION 6
#define COUNT_BITS 52
#define COUNT_MASK ((UINT64_C(1) << COUNT_BITS) - 1)
#define BUCKETS ((65 - PRECISION) << PRECISION)
#define WINDOW 384
#define WINDOW_FROM 4096 /* values */

static uint64_t bucket_of(uint64_t value)
{
    int shift = 63 - __builtin_clzll(value | 1U << PRECISION) - PRECISION;

    return ((uint64_t)shift << PRECISION) + (value >> shift);
}

static uint32_t position_of(const struct histogram *histogram, uint64_t key)
{
    uint32_t low = 0;

    if (histogram->used == 0)
        return 0;
    /* Written without a data-dependent branch, which durations would mispredict. */
    for (uint32_t size = histogram->used; size > 1; size -= size / 2)
        low += histogram->buckets[low + size / 2 - 1] < key ? size / 2 : 0;
    return low + (histogram->buckets[low] < key);
}

static bool insert(struct histogram *histogram, uint32_t at, uint64_t key)
{
    if (!array_reserve(&histogram->buckets, &histogram->capacity, histogram->used, sizeof key))
        return false;
    memmove(histogram->buckets + at + 1, histogram->buckets + at,
            (histogram->used++ - at) * sizeof key);
    histogram->buckets[at] = key;
    return true;
}

static bool is_at(const struct histogram *histogram, uint32_t at, uint64_t key)
{
    return at < histogram->used && (histogram->buckets[at] & ~COUNT_MASK) == key;
}

/* Adds the bucket if need be. Returns its position, or -1 for lack of memory. */
NOINLINE static int64_t find_bucket(struct histogram *histogram, uint64_t bucket)
{
    uint64_t key = bucket << COUNT_BITS;
    uint32_t at = position_of(histogram, key);

    if (is_at(histogram, at, key))
        return at;
    if (!insert(histogram, at, key))
        return -1;
    histogram->window_at += bucket < histogram->window_first;
    return at;
}

/* A busy histogram gets every bucket around its median, so that those need no search. */
NOINLINE static void open_window(struct histogram *histogram)
{
    uint64_t median = bucket_of(histogram_percentile(histogram, 50));
    uint64_t first = median > WINDOW / 3 ? median - WINDOW / 3 : 0;
    uint32_t size = 0;

    while (size < WINDOW && first + size < BUCKETS && find_bucket(histogram, first + size) >= 0)
        size++;
    histogram->window_first = (uint16_t)first;
    histogram->window_size = (uint16_t)size;
    histogram->window_at = (uint16_t)position_of(histogram, first << COUNT_BITS);
}

bool histogram_add_near(struct histogram *histogram, uint64_t value)
{
    uint64_t offset = bucket_of(value) - histogram->window_first;

    if (offset >= histogram->window_size || value < histogram->min || value > histogram->max)
        return false;
    histogram->buckets[histogram->window_at + offset]++;
    histogram->count++;
    return true;
}

bool histogram_add(struct histogram *histogram, uint64_t value)
{
    if (histogram_add_near(histogram, value))
        return true;

    int64_t at = find_bucket(histogram, bucket_of(value));
    if (at < 0)
        return false;
    histogram->buckets[at]++;
    if (histogram->count++ == 0 || value < histogram->min)
        histogram->min = value;
    if (value > histogram->max)
        histogram->max = value;
    if (histogram->count == WINDOW_FROM || ++histogram->misses == 0)
        open_window(histogram);
    return true;
}

static uint64_t clamp(const struct histogram *histogram, uint64_t value)
{
    if (value < histogram->min)
        return histogram->min;
    return value < histogram->max ? value : histogram->max;
}

struct bucket histogram_bucket(const struct histogram *histogram, uint32_t at)
{
    uint64_t number = histogram->buckets[at] >> COUNT_BITS;
    uint64_t shift = number >> PRECISION ? (number >> PRECISION) - 1 : 0;
    uint64_t low = (number - (shift << PRECISION)) << shift;
    uint64_t width = UINT64_C(1) << shift;

    return (struct bucket){.low = clamp(histogram, low),
                           .middle = clamp(histogram, low + width / 2),
                           .high = clamp(histogram, low + (width - 1)),
                           .count = histogram->buckets[at] & COUNT_MASK};
}

uint64_t histogram_ranked(const struct histogram *histogram, uint64_t rank)
{
    uint64_t seen = 0;

    for (uint32_t i = 0; i < histogram->used && rank < histogram->count; i++) {
        seen += histogram->buckets[i] & COUNT_MASK;
        if (seen >= rank)
            return histogram_bucket(histogram, i).middle;
    }
    return histogram->max;
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    return histogram_ranked(histogram, (histogram->count * percent + 99) / 100);
}

uint64_t histogram_percentile_despite(const struct histogram *histogram, uint32_t millionths,
                                      uint64_t missing)
{
    uint64_t rank = ((histogram->count + missing) * millionths + MILLIONTHS - 1) / MILLIONTHS;

    if (missing == 0)
        return histogram_ranked(histogram, rank);
    if (rank <= missing || rank > histogram->count)
        return PERCENTILE_UNKNOWN;
    uint64_t least = histogram_ranked(histogram, rank - missing);
    return histogram_ranked(histogram, rank) - least > least / 20
               ? PERCENTILE_UNKNOWN
               : histogram_percentile_despite(histogram, millionths, 0);
}

bool histogram_merge(struct histogram *into, const struct histogram *from)
{
    if (from->count && (into->count == 0 || from->min < into->min))
        into->min = from->min;
    if (from->max > into->max)
        into->max = from->max;
    for (uint32_t i = 0; i < from->used; i++) {
        int64_t at = find_bucket(into, from->buckets[i] >> COUNT_BITS);

        if (at < 0)
            return false;
        into->buckets[at] += from->buckets[i] & COUNT_MASK;
        into->count += from->buckets[i] & COUNT_MASK;
    }
    return true;
}

void histogram_free(struct histogram *histogram)
{
    free(histogram->buckets);
    *histogram = (struct histogram){0};
}
