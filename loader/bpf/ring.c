#include "loader/bpf/ring.h"

#include "loader/os/system.h"

#include <errno.h>
#include <linux/bpf.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#define FREES_PER_LAP 16
#define PREFETCH_DISTANCE 512

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

int ring_wake_on(struct ring *ring, int fd)
{
    /* Edge-triggered, or every poll would return for a single record. */
    struct epoll_event wanted = {.events = EPOLLIN | EPOLLET};

    return epoll_ctl(ring->epoll, EPOLL_CTL_ADD, fd, &wanted) ? -errno : 0;
}

int ring_open(struct ring *ring, int map, size_t size)
{
    void *consumer = mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);
    /* The kernel maps the data twice over, so that no record wraps. */
    void *producer =
        mmap(NULL, page_size() + 2 * size, PROT_READ, MAP_SHARED, map, (off_t)page_size());

    *ring = (struct ring){.consumer = consumer == MAP_FAILED ? NULL : consumer,
                          .producer = producer == MAP_FAILED ? NULL : producer,
                          .size = size,
                          .epoll = epoll_create1(EPOLL_CLOEXEC)};
    if (!ring->consumer || !ring->producer || ring_wake_on(ring, map))
        return -errno;
    ring->data = (const char *)producer + page_size();
    return 0;
}

void ring_close(struct ring *ring)
{
    if (ring->consumer)
        munmap(ring->consumer, page_size());
    if (ring->producer)
        munmap((void *)ring->producer, page_size() + 2 * ring->size);
    if (ring->size)
        close_fd(&ring->epoll);
    *ring = (struct ring){0};
}

uint64_t ring_end(const struct ring *ring)
{
    /* Pairs with the kernel's release, after which each header before here is written. */
    return __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
}

void ring_release(struct ring *ring)
{
    /* We must be done reading before a producer may reuse the space. */
    __atomic_store_n(ring->consumer, ring->position, __ATOMIC_RELEASE);
}

void ring_release_if_due(struct ring *ring)
{
    if (ring->position - *ring->consumer >= ring->size / FREES_PER_LAP)
        ring_release(ring);
}

const void *ring_take(struct ring *ring, uint64_t end, size_t *size)
{
    while (ring->position < end) {
        const char *header = ring->data + (ring->position & (ring->size - 1));
        /* Pairs with the commit, which clears the busy bit once the record is whole. */
        uint32_t length = __atomic_load_n((const uint32_t *)header, __ATOMIC_ACQUIRE);

        if (length & BPF_RINGBUF_BUSY_BIT)
            break;
        __builtin_prefetch(header + PREFETCH_DISTANCE);
        *size = length & ~(uint32_t)BPF_RINGBUF_DISCARD_BIT;
        ring->position += (BPF_RINGBUF_HDR_SZ + *size + 7) / 8 * 8;
        if (!(length & BPF_RINGBUF_DISCARD_BIT))
            return header + BPF_RINGBUF_HDR_SZ;
    }
    return NULL;
}

const void *ring_next(struct ring *ring, uint64_t end, size_t *size)
{
    ring_release_if_due(ring);

    const void *record = ring_take(ring, end, size);
    if (!record)
        ring_release(ring);
    return record;
}

void ring_wait(const struct ring *ring, int milliseconds)
{
    struct epoll_event event;

    epoll_wait(ring->epoll, &event, 1, milliseconds);
}
