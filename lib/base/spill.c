#include "lib/base/spill.h"

#include "lib/base/disk.h"
#include "lib/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int move_to_disk(struct spill *spill)
{
    if (!spill->fd) {
        int fd = disk_open_scratch();

        if (fd < 0)
            return fd;
        spill->fd = fd + 1;
        spill->on_disk = spill->in_memory;
    }
    int fd = spill->fd - 1;
    /* Only an economy, which some file systems lack. */
    if (spill->needed > spill->on_disk)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  (off_t)(spill->needed - spill->on_disk));
    if (lseek(fd, (off_t)(spill->in_memory - spill->on_disk), SEEK_SET) < 0)
        return -errno;

    int error = disk_append(fd, spill->memory, spill->end - spill->in_memory);
    if (!error)
        spill->in_memory = spill->end;
    return error;
}

int spill_add(struct spill *spill, const void *data, size_t size)
{
    if (!spill->memory && !(spill->memory = malloc(SPILL_MEMORY)))
        return -ENOMEM;
    if (spill->end - spill->in_memory + size > SPILL_MEMORY) {
        bool is_mostly_used =
            spill->end - spill->needed + size <= SPILL_MEMORY / 2 || spill->needed == spill->end;
        int error = is_mostly_used ? 0 : move_to_disk(spill);

        if (error)
            return error;
        if (is_mostly_used) {
            memmove(spill->memory, spill->memory + (spill->needed - spill->in_memory),
                    spill->end - spill->needed);
            spill->in_memory = spill->needed;
        }
    }
    memcpy(spill->memory + (spill->end - spill->in_memory), data, size);
    spill->end += size;
    return 0;
}

int spill_read(const struct spill *spill, uint64_t at, void *data, size_t size)
{
    size_t stored = at < spill->in_memory ? earlier(size, spill->in_memory - at) : 0;

    if (stored &&
        pread(spill->fd - 1, data, stored, (off_t)(at - spill->on_disk)) != (ssize_t)stored)
        return -EIO;
    if (stored < size)
        memcpy((char *)data + stored, spill->memory + (at + stored - spill->in_memory),
               size - stored);
    return 0;
}

int spill_set_byte(struct spill *spill, uint64_t at, char byte)
{
    if (at < spill->in_memory)
        return pwrite(spill->fd - 1, &byte, 1, (off_t)(at - spill->on_disk)) == 1 ? 0 : -errno;
    spill->memory[at - spill->in_memory] = byte;
    return 0;
}

void spill_discard(struct spill *spill, uint64_t at)
{
    spill->needed = at;
    if (spill->fd && at >= spill->in_memory) {
        close(spill->fd - 1);
        spill->fd = 0;
    }
}

void spill_free(struct spill *spill)
{
    spill_discard(spill, spill->end);
    free(spill->memory);
}
