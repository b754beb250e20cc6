/*
 * Writes to a pipe, a socket or a terminal on a thread of its own, so that a slow reader holds up
 * neither the drain nor other outputs. The backlog waits in memory, and then in a scratch file.
 */
#ifndef LOADER_OUTPUT_SPOOL_H
#define LOADER_OUTPUT_SPOOL_H

#include "lib/base/text.h"

struct spool;

/* The descriptor stays the caller's. NULL for lack of memory or descriptors. */
struct spool *spool_new(int fd);

/* Returns 0, the errno of an earlier write, or ENOBUFS if the backlog has no more room. */
int spool_add(struct spool *spool, struct text data);

struct spooled {
    uint64_t written;
    int error; /* EINTR if the reader had stopped reading */
};

/*
 * Waits for the backlog to be read, and frees the spool. It gives up on a reader that has stopped
 * if the run `has_deadline` or has had a stop signal, and on any reader at a further signal.
 */
struct spooled spool_finish(struct spool *spool, bool has_deadline);

#endif
