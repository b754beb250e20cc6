/* A growing array of bytes with random access. What its cache has no space for goes to disk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PAGED_PAGE ((size_t)16384)

/* Starts zeroed, but for `slot_count`. After an error, reads give zeros. */
struct paged {
    size_t slot_count; /* how many pages it may keep in memory */
    uint64_t size;
    int error; /* the first negative errno */
    int fd;    /* plus 1, or 0 */
    struct cached_page **slots;
};

void paged_read(struct paged *paged, uint64_t at, void *data, size_t size);
/* `at` is at most the present size. */
void paged_write(struct paged *paged, uint64_t at, const void *data, size_t size);
void paged_free(struct paged *paged);

static inline void paged_append(struct paged *paged, const void *data, size_t size)
{
    paged_write(paged, paged->size, data, size);
}
