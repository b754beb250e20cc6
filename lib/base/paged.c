#include "lib/base/paged.h"

#include "lib/base/disk.h"
#include "lib/base/units.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct cached_page {
    uint64_t number;
    bool is_dirty;
    char data[PAGED_PAGE];
};

static int write_back(struct paged *paged, const struct cached_page *page)
{
    int fd = paged->fd ? paged->fd - 1 : disk_open_scratch();

    if (fd < 0)
        return fd;
    paged->fd = fd + 1;
    if (lseek(fd, (off_t)(page->number * PAGED_PAGE), SEEK_SET) < 0)
        return -errno;
    return disk_append(fd, page->data, PAGED_PAGE);
}

static struct cached_page *load(struct paged *paged, uint64_t number)
{
    paged->slots = paged->slots ?: calloc(paged->slot_count, sizeof(struct cached_page *));

    struct cached_page **slot = paged->slots ? &paged->slots[number % paged->slot_count] : NULL;
    if (slot && *slot && (*slot)->number == number)
        return *slot;
    if (!slot || (!*slot && !(*slot = calloc(1, sizeof **slot))))
        paged->error = -ENOMEM;
    else if ((*slot)->is_dirty)
        paged->error = write_back(paged, *slot);
    if (paged->error || !slot || !*slot)
        return NULL;
    (*slot)->number = number;
    (*slot)->is_dirty = false;
    if (number * PAGED_PAGE < paged->size &&
        pread(paged->fd - 1, (*slot)->data, PAGED_PAGE, (off_t)(number * PAGED_PAGE)) < 0)
        paged->error = -errno;
    return *slot;
}

void paged_read(struct paged *paged, uint64_t at, void *data, size_t size)
{
    for (size_t done = 0, part; done < size; done += part, at += part) {
        const struct cached_page *page = paged->error ? NULL : load(paged, at / PAGED_PAGE);

        part = earlier(size - done, PAGED_PAGE - at % PAGED_PAGE);
        if (page)
            memcpy((char *)data + done, page->data + at % PAGED_PAGE, part);
        else
            memset((char *)data + done, 0, part);
    }
}

void paged_write(struct paged *paged, uint64_t at, const void *data, size_t size)
{
    for (size_t done = 0, part; done < size; done += part, at += part) {
        struct cached_page *page = paged->error ? NULL : load(paged, at / PAGED_PAGE);

        if (!page)
            return;
        part = earlier(size - done, PAGED_PAGE - at % PAGED_PAGE);
        memcpy(page->data + at % PAGED_PAGE, (const char *)data + done, part);
        page->is_dirty = true;
        paged->size = later(paged->size, at + part);
    }
}

void paged_free(struct paged *paged)
{
    for (size_t i = 0; paged->slots && i < paged->slot_count; i++)
        free(paged->slots[i]);
    free(paged->slots);
    if (paged->fd)
        close(paged->fd - 1);
}
