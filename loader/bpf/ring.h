/*
 * Reads the BPF ring buffer. Unlike libbpf's reader, this one can stop at a given position, and
 * frees space in batches, so that producers do not fight it for a cache line.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ring {
    uint64_t *consumer;
    const uint64_t *producer;
    const char *data;
    size_t size;
    uint64_t position;
    int epoll;
};

/* Returns 0 or a negative errno. */
int ring_open(struct ring *ring, int map, size_t size);
void ring_close(struct ring *ring);

/* The position after all that has been reserved so far. */
uint64_t ring_end(const struct ring *ring);

/* Returns the next record before `end`, valid until the next call, or NULL if none is ready. */
const void *ring_next(struct ring *ring, uint64_t end, size_t *size);

/* The same, but the record stays valid until one of the next two gives its space back. */
const void *ring_take(struct ring *ring, uint64_t end, size_t *size);
void ring_release(struct ring *ring);
void ring_release_if_due(struct ring *ring);

/* Has ring_wait() also return when `fd` becomes readable. Returns 0 or a negative errno. */
int ring_wake_on(struct ring *ring, int fd);

/* Returns on a wake-up from BPF, a signal or the time-out. */
void ring_wait(const struct ring *ring, int milliseconds);
