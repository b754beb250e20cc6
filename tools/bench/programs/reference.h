/*
 * A virtual machine's speed drifts by more than the costs that we measure. So a workload also times
 * system calls that no tracer touches, between its own steps, and the driver scales by those.
 */
#ifndef BENCH_REFERENCE_H
#define BENCH_REFERENCE_H

#include "workload.h"

#include <unistd.h>

#define REFERENCE_CALLS 20
#define MAX_REFERENCES 65536

static uint64_t references[MAX_REFERENCES];
static size_t reference_count;

static inline void time_reference(void)
{
    static int ends[2];
    char byte = 0;

    if (!reference_count && pipe(ends))
        err(1, "pipe");
    if (reference_count == MAX_REFERENCES)
        return;

    uint64_t begin = now();
    for (int i = 0; i < REFERENCE_CALLS; i++) {
        if (write(ends[1], &byte, 1) != 1 || read(ends[0], &byte, 1) != 1)
            err(1, "pipe");
    }
    references[reference_count++] = now() - begin;
}

static inline int compare_times(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

/* `elapsed` includes the references. The slowest of those were interrupted, and are left out. */
static inline int report_with_reference(uint64_t markers, uint64_t elapsed)
{
    size_t kept = reference_count - reference_count / 10;
    uint64_t sum = 0;

    qsort(references, reference_count, sizeof *references, compare_times);
    for (size_t i = 0; i < kept; i++)
        sum += references[i];

    uint64_t mean = kept ? sum / kept : 1;
    printf("done %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", markers, elapsed - mean * reference_count,
           mean);
    return await_end();
}

#endif
