/*
 * Writes to a pipe, a socket or a terminal on a thread of its own, so that a slow reader holds up
 * neither the drain nor other outputs. The backlog waits in memory, and then in a scratch file.
 */
#pragma once

#include "lib/base/output.h"
#include "lib/base/text.h"

/* Bytes that wait for a reader or a receiver, in memory or in a scratch file. Starts zeroed. */
struct batches {
    struct queued_batch *first, *last;
    int scratch; /* 0 until it is needed, and negative if it has failed */
};

/* Both return whether the batch could be kept. */
bool batches_hold(struct batches *batches, struct text data, uint64_t spans);
bool batches_spill(struct batches *batches, struct text data, uint64_t spans);

struct taken {
    size_t size;
    uint64_t spans;
    bool is_whole;
};

/* Moves the oldest to `request`. Small ones that have piled up go together. */
struct taken batches_take(struct batches *batches, struct output *request);
void batches_free(struct batches *batches);

struct spool;

/* The descriptor stays the caller's. NULL for lack of memory or descriptors. */
struct spool *spool_new(int fd);

/* Returns 0, the errno of an earlier write, or ENOBUFS if the backlog is at its limit. */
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
