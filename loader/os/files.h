/* Files that an untrusted user controls: opening them, and holding their writers back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* Opening a file that an untrusted user chose. */

/* Tells one version of a file from every other. Has no padding, so it can be a table key. */
struct file_stamp {
    uint64_t device, inode, size, modified, changed;
};

/* From the kernel's cache, so a network file system is not asked. Returns 0 or a negative errno. */
int stamp_of(const char *path, struct file_stamp *stamp);

/* Likewise from the cache. */
bool file_is_deleted(int fd);

/* Returns a descriptor or a negative errno: -ENOEXEC for a device or a FIFO, left unopened. */
int open_regular(const char *path, struct file_stamp *stamp);

/*
 * Likewise, for a path in the root of `task`, or in ours if that is 0. No link leads out of that
 * root. An empty file is not opened either, since that is how /proc and tracefs show theirs.
 */
int open_in_root(pid_t task, const char *path, bool follows_links, struct stat *status);

/* The kernel's file leases: an open that conflicts with one waits until its holder lets go. */

/* Readable when a lease that this thread took is wanted. The thread must block SIGIO. */
int file_lease_signals(void);
/* Returns whether there were any. */
bool file_lease_take_signals(int signals);

/* Holds back writers. Returns 0, -EAGAIN if there is one already, or another negative errno. */
int file_lease_take(int fd);
bool file_lease_is_wanted(int fd);
void file_lease_release(int fd);
/* As far as a lease can tell. */
bool file_has_writer(int fd);

/* Visits a link in /proc to each leased file of the processes that hold a write lease. */
void file_lease_each(void (*visit)(void *context, const char *path), void *context);
