/* Opening a file that an untrusted user chose. */
#ifndef LOADER_OS_OPEN_H
#define LOADER_OS_OPEN_H

#include <stdint.h>

/* Tells one version of a file from every other. Has no padding, so it can be a table key. */
struct stamp {
    uint64_t device, inode, size, modified, changed;
};

/* From the kernel's cache, so a network file system is not asked. Returns 0 or a negative errno. */
int stamp_of(const char *path, struct stamp *stamp);

/* Never opens a device or a FIFO, which gives -ENOEXEC. Returns a descriptor or a negative errno.
 */
int open_regular(const char *path, struct stamp *stamp);

#endif
