#include "lib/base/disk.h"

#include "lib/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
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
    return (struct disk){(uint64_t)system.f_bavail * system.f_frsize,
                         share < MAX_RESERVE ? share : MAX_RESERVE};
}

static int open_in(const char *folder)
{
    char path[PATH_MAX];
    int fd = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);

    if (fd >= 0)
        return fd;
    /* Some file systems have no unnamed files. */
    if (snprintf(path, sizeof path, "%s/tracebpf-XXXXXX", folder) >= (int)sizeof path)
        return -ENAMETOOLONG;
    fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    unlink(path);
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

    if (disk.free < disk.reserve + size)
        return -ENOSPC;
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)data + done, size - done);

        if (written < 0 && errno != EINTR)
            return -errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}
