/* Bytes that are added at one end and used up at the other. All but the newest wait on disk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SPILL_MEMORY (4 * (size_t)1024 * 1024)

/* Starts zeroed. Positions count all bytes that were ever added. */
struct spill {
    char *memory;                             /* from `in_memory` to `end` */
    uint64_t needed, on_disk, in_memory, end; /* where each part starts */
    int fd;                                   /* plus 1, or 0 */
};

/* These return 0 or a negative errno. No size may exceed SPILL_MEMORY. */
int spill_add(struct spill *spill, const void *data, size_t size);
int spill_read(const struct spill *spill, uint64_t at, void *data, size_t size);
int spill_set_byte(struct spill *spill, uint64_t at, char byte);

/* What lies before `at` will not be asked for again. */
void spill_discard(struct spill *spill, uint64_t at);
void spill_free(struct spill *spill);
