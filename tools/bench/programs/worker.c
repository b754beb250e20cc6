/*
 * Usage: worker SLICES. Sorts and sums arrays, sized to take 10 us each. Slices of 20 ms with a
 * span around each array alternate with slices that have none. Reports as its time how long the
 * first kind takes, in the median, for each second of the second.
 */
#include "workload.h"

#include <string.h>
#include <tracebpf.h>

#define JOB_NS 10000
#define JOBS_A_SLICE 2000
#define MAX_ITEMS 4096

static uint32_t items[MAX_ITEMS];
static uint32_t seed = 1;
static volatile uint32_t result;

static int compare_items(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

static int compare_ratios(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

__attribute__((noinline)) static void job(size_t size)
{
    for (size_t i = 0; i < size; i++)
        items[i] = seed = seed * 1664525 + 1013904223;
    qsort(items, size, sizeof *items, compare_items);
    result += items[size / 2];
}

static uint64_t slice(size_t size, int marked)
{
    uint64_t begin = now();

    for (int i = 0; i < JOBS_A_SLICE; i++) {
        if (marked)
            TRACEBPF_BEGIN("handle_request");
        job(size);
        if (marked)
            TRACEBPF_END();
    }
    return now() - begin;
}

/* The machine's speed drifts, so the size follows it. */
static size_t resized(size_t size, double slice_ns)
{
    size_t fitting = (size_t)((double)size * JOB_NS * JOBS_A_SLICE / slice_ns + 0.5);

    return (size + fitting + 1) / 2 % MAX_ITEMS;
}

int main(int argc, char **argv)
{
    uint64_t slices = number_argument(argc, argv, 1);
    double *ratios = calloc(slices, sizeof *ratios);
    size_t size = 100;

    if (!ratios)
        errx(1, "out of memory");
    for (int i = 0; i < 10; i++)
        size = resized(size, (double)slice(size, 0));
    await_go();
    for (uint64_t i = 0; i < slices; i++) {
        double first = (double)slice(size, i % 2 == 0);
        double second = (double)slice(size, i % 2 == 1);

        ratios[i] = i % 2 ? second / first : first / second;
        size = resized(size, i % 2 ? first : second);
    }
    qsort(ratios, slices, sizeof *ratios, compare_ratios);
    uint64_t median = (uint64_t)(ratios[slices / 2] * SECOND);
    free(ratios);
    return report_done(slices * 2 * JOBS_A_SLICE, median);
}
