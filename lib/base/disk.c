#include "lib/base/disk.h"

#include "lib/base/output.h"
#include "lib/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define RESERVE_SHARE 20 /* a twentieth of the file system */
#define MAX_RESERVE (256 * MIB)

struct disk disk_of(int fd)
{
    struct statvfs system;

    if (fstatvfs(fd, &system) || system.f_blocks == 0)
        return (struct disk){UINT64_MAX, 0};
    uint64_t share = (uint64_t)system.f_blocks * system.f_frsize / RESERVE_SHARE;

    return (struct disk){(uint64_t)system.f_bavail * system.f_frsize, earlier(share, MAX_RESERVE)};
}

/* Not O_TMPFILE, which some file systems lack. */
static int open_in(const char *folder)
{
    struct string path = string_format("%s/tracebpf-XXXXXX", folder);
    int fd = mkostemp(path.text, O_CLOEXEC);

    if (fd < 0)
        return -errno;
    unlink(path.text);
    return fd;
}

/* /var/tmp comes first because /tmp is often held in memory. */
int disk_open_scratch(void)
{
    const char *chosen = secure_getenv("TMPDIR");
    bool is_chosen = chosen && *chosen;
    int fd = open_in(is_chosen ? chosen : "/var/tmp");

    return fd < 0 && !is_chosen ? open_in("/tmp") : fd;
}

int disk_append(int fd, const void *data, size_t size)
{
    struct disk disk = disk_of(fd);

    return disk.free < disk.reserve + size ? -ENOSPC : -output_write_all(fd, data, size);
}
