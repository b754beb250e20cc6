#include "lib/base/disk.h"

#include "lib/base/units.h"

#include <sys/statvfs.h>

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
