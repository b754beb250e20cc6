/* Opening a file that an untrusted user chose. */
#ifndef LOADER_OS_OPEN_H
#define LOADER_OS_OPEN_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* Tells one version of a file from every other. Has no padding, so it can be a table key. */
struct stamp {
    uint64_t device, inode, size, modified, changed;
};

/* From the kernel's cache, so a network file system is not asked. Returns 0 or a negative errno. */
int stamp_of(const char *path, struct stamp *stamp);

/* Never opens a device or a FIFO, which gives -ENOEXEC. Returns a descriptor or a negative errno.
 */
int open_regular(const char *path, struct stamp *stamp);

/*
 * Likewise, for a path in the root of `task`, or in ours if that is 0. No link leads out of that
 * root. An empty file is not opened either, since that is how /proc and tracefs show theirs.
 */
int open_in_root(pid_t task, const char *path, bool follows_links, struct stat *status);

#endif
