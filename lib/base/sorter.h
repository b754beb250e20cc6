/* Sorts any number of records in a few MiB, by spilling to unnamed files in $TMPDIR. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SORTER_MAX_RECORD (128 * (size_t)1024)

/* Compared word by word. Records with equal keys keep their order. */
struct sort_key {
    uint64_t word[3];
};

struct sorted {
    struct sort_key key;
    const void *data; /* aligned to 8 bytes, and valid until the next call */
    size_t size;
};

struct sorter;

/* NULL for lack of memory. */
struct sorter *sorter_new(void);
/* Returns 0 or a negative errno. An error is final: later calls return it too. */
int sorter_add(struct sorter *sorter, struct sort_key key, const void *data, size_t size);
/* After the last sorter_add(): returns 1 with the next record, 0 at the end, or a negative errno.
 */
int sorter_next(struct sorter *sorter, struct sorted *record);
void sorter_free(struct sorter *sorter);
