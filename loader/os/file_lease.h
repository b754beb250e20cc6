/* The kernel's file leases: an open that conflicts with one waits until its holder lets go. */
#ifndef LOADER_OS_FILE_LEASE_H
#define LOADER_OS_FILE_LEASE_H

#include <stdbool.h>

/* Readable when a lease that this thread took is wanted. The thread must block SIGIO. */
int file_lease_signals(void);
/* Returns whether there were any. */
bool file_lease_take_signals(int signals);

/* Holds back writers. Returns 0, -EAGAIN if there is one already, or another negative errno. */
int file_lease_take(int fd);
bool file_lease_is_wanted(int fd);
void file_lease_release(int fd);

/* Visits a link in /proc to each leased file of the processes that hold a write lease. */
void file_lease_each(void (*visit)(void *context, const char *path), void *context);

#endif
