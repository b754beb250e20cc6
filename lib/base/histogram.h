/* Percentiles within 1%, in at most 32 KiB however many values are added. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
struct histogram {
    uint64_t count, min, max;
    uint64_t *buckets; /* sparse and sorted: the bucket number above its count */
    uint16_t window_first, window_size, window_at; /* a run of buckets with none left out */
    uint16_t misses; /* of that window, which moves to the median whenever this wraps */
    uint32_t used, capacity;
};

/* `count` values, none outside `low` to `high`. */
struct bucket {
    uint64_t low, middle, high, count;
};

/* Fails only for lack of memory. */
bool histogram_add(struct histogram *histogram, uint64_t value);
/* Adds it only if that is quick: if it is near the median, and neither the least nor greatest. */
bool histogram_add_near(struct histogram *histogram, uint64_t value);
/* The smallest value that at least `percent` of all values do not exceed. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
/* The value at this place in rising order, counting from 1. */
uint64_t histogram_ranked(const struct histogram *histogram, uint64_t rank);
/* They rise with `at`, which is below `used`. Some may be empty. */
struct bucket histogram_bucket(const struct histogram *histogram, uint32_t at);
#define PERCENTILE_UNKNOWN UINT64_MAX
#define MILLIONTHS 1000000
#define P50 500000
#define P99 990000
/* A percentile, or PERCENTILE_UNKNOWN if `missing` more values could move it by over 5%. */
uint64_t histogram_percentile_despite(const struct histogram *histogram, uint32_t millionths,
                                      uint64_t missing);
/* Fails for lack of memory, and then has added only some. */
bool histogram_merge(struct histogram *into, const struct histogram *from);
void histogram_free(struct histogram *histogram);
