#include "loader/os/open.h"

#include "lib/base/units.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static uint64_t nanoseconds(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

int stamp_of(const char *path, struct stamp *stamp)
{
    struct statx status;

    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status))
        return -errno;
    *stamp = (struct stamp){makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                            status.stx_size, nanoseconds(status.stx_mtime),
                            nanoseconds(status.stx_ctime)};
    return S_ISREG(status.stx_mode) ? 0 : -ENOEXEC;
}

int open_regular(const char *path, struct stamp *stamp)
{
    /* Holding the file first means that the one checked is the one opened. */
    int handle = open(path, O_PATH | O_CLOEXEC);
    int result = handle < 0 ? -errno : stamp_of(fd_path(handle).text, stamp);

    if (result == 0) {
        /* O_NONBLOCK: do not wait for another process's lease. */
        result = open(fd_path(handle).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        result = result < 0 ? -errno : result;
    }
    close_fd(&handle);
    return result;
}

int open_in_root(pid_t task, const char *path, bool follows_links, struct stat *status)
{
    struct open_how how = {
        .flags = O_PATH | O_CLOEXEC,
        .resolve = RESOLVE_IN_ROOT | (follows_links ? RESOLVE_NO_MAGICLINKS : RESOLVE_NO_SYMLINKS)};
    char root_path[32];
    struct stamp stamp;

    snprintf(root_path, sizeof root_path, "/proc/%d/root", task);
    int root = open(task ? root_path : "/", O_PATH | O_CLOEXEC);
    int handle = root < 0 ? -1 : (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    int result = handle < 0 || fstat(handle, status) ? -errno
                 : status->st_size                   ? open_regular(fd_path(handle).text, &stamp)
                                                     : -ENOEXEC;
    close_fd(&handle);
    close_fd(&root);
    return result;
}
