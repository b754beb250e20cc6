/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: under --fast, writes a marker to the pool without entering the kernel.
 *
 * A thread finds its lane by its thread pointer, since TLS in a loaded library may call malloc or
 * make dlopen fail. Wherever anything is in doubt, this declines, and knock.h takes the marker.
 */
#ifndef TRACEBPF_STAMP_H
#define TRACEBPF_STAMP_H

#include "abi.h"
#include "pool.h"
#include "system.h"

/* Keeps the compiler from moving memory accesses past a point where a signal may arrive. */
#define TRACEBPF_BARRIER_() __asm__ __volatile__("" ::: "memory")

/* One thread's lease. It goes to another thread once it has lapsed. */
struct __attribute__((aligned(64))) tracebpf_lane_ {
    const char *self;
    uint64_t since, clock;
    uint64_t beat;   /* the pool's, when the thread last knocked */
    unsigned lease;  /* the generation for which it holds, or 0 */
    unsigned holder; /* the generation in which the block was taken */
    int identity;    /* A new thread can reuse a thread pointer, so its id is checked too. */
    unsigned tid;
    unsigned block, used;
    unsigned busy; /* keeps out signal handlers and claimants */
};

/* The kernel gives a forked child zeroes in place of this. */
struct tracebpf_home_ {
    unsigned has_pool;
    unsigned tickets;
    uint64_t vdso_clock;
    struct tracebpf_lane_ lanes[TRACEBPF_LANES_];
};

typedef volatile struct tracebpf_lane_ *tracebpf_lane_pointer_;

TRACEBPF_HOT_ volatile struct tracebpf_pool_ *tracebpf_pool_of_(struct tracebpf_home_ *home)
{
    return (struct tracebpf_pool_ *)((uintptr_t)home + TRACEBPF_HOME_SIZE_);
}

TRACEBPF_HOT_ uint64_t *tracebpf_block_(struct tracebpf_home_ *home, uint64_t block)
{
    return (uint64_t *)((uintptr_t)home + TRACEBPF_HOME_SIZE_ + block * TRACEBPF_BLOCK_SIZE_);
}

TRACEBPF_HOT_ tracebpf_lane_pointer_ tracebpf_first_lane_(struct tracebpf_home_ *home,
                                                          const char *self)
{
    return &home->lanes[(uintptr_t)self * 0x9e3779b97f4a7c15U >> (64 - TRACEBPF_LANE_BITS_)];
}

TRACEBPF_HOT_ tracebpf_lane_pointer_ tracebpf_find_lane_(struct tracebpf_home_ *home,
                                                         const char *self)
{
    tracebpf_lane_pointer_ lane = tracebpf_first_lane_(home, self);
    unsigned left = TRACEBPF_LANE_CHOICES_;
    for (; __builtin_expect(lane->self != self, 0); lane++) {
        if (--left == 0)
            return 0;
    }
    return lane;
}

/* How many bytes from here the kernel has lately found mapped. */
TRACEBPF_HOT_ uint64_t tracebpf_readable_(struct tracebpf_home_ *home, const char *string)
{
    uint64_t range;
    unsigned i;
    for (i = 0; i < TRACEBPF_RANGES_ && (range = tracebpf_pool_of_(home)->readable[i]); i++) {
        const uint64_t size = range % (1U << TRACEBPF_RANGE_SHIFT_) * TRACEBPF_SMALLEST_PAGE_;
        const uint64_t offset =
            (uintptr_t)string - (range >> TRACEBPF_RANGE_SHIFT_) * TRACEBPF_SMALLEST_PAGE_;
        if (offset < size)
            return size - offset;
    }
    return 0;
}

/* The next eight bytes, except that those past a NUL are not read from another page. */
TRACEBPF_HOT_ uint64_t tracebpf_load_(const char *from)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) tracebpf_unaligned_;
    uint64_t word = 0;
    unsigned i;
    if (__builtin_expect((uintptr_t)from % TRACEBPF_SMALLEST_PAGE_ <= TRACEBPF_SMALLEST_PAGE_ - 8,
                         1))
        return *(const tracebpf_unaligned_ *)from;
    for (i = 0; i < 8 && from[i]; i++)
        word |= (uint64_t)(unsigned char)from[i] << 8 * i;
    return word;
}

/* Returns the end of the copy, or NULL if the string runs out of `readable` bytes. */
TRACEBPF_HOT_ uint64_t *tracebpf_copy_(uint64_t *to, const char *from, uint64_t readable,
                                       uint64_t limit)
{
    uint64_t *const end = to + (readable / 8 < limit ? readable / 8 : limit);
    __asm__("" : "+r"(from)); /* hides the size of a literal, which a word may exceed */
    for (; to < end; from += 8) {
        const uint64_t word = tracebpf_load_(from);
        const uint64_t nuls = (word - 0x0101010101010101U) & ~word & 0x8080808080808080U;
        *to++ = word & (nuls ^ (nuls - 1));
        if (nuls)
            return to;
    }
    return readable / 8 < limit ? 0 : to;
}

/* Returns the end of the strings, or NULL. */
TRACEBPF_HOT_ uint64_t *tracebpf_copy_all_(uint64_t *to, struct tracebpf_home_ *home, unsigned kind,
                                           const char *name, const char *group, const char *text)
{
    if (name)
        to = tracebpf_copy_(to, name,
                            kind & TRACEBPF_INLINE_ ? ~0ULL : tracebpf_readable_(home, name),
                            TRACEBPF_NAME_WORDS_);
    if (group && to)
        to = tracebpf_copy_(to, group, tracebpf_readable_(home, group), TRACEBPF_NAME_WORDS_);
    if (text && to)
        to = tracebpf_copy_(to, text, tracebpf_readable_(home, text), TRACEBPF_TEXT_WORDS_);
    return to;
}

TRACEBPF_HOT_ uint64_t tracebpf_clock_(uint64_t vdso_clock, int ordered)
{
    return __builtin_expect(vdso_clock != 0, 0) ? tracebpf_nanoseconds_(vdso_clock)
                                                : tracebpf_counter_(ordered);
}

TRACEBPF_HOT_ unsigned tracebpf_id_at_(const char *self, int identity)
{
    return *(const volatile unsigned *)(uintptr_t)(self + identity);
}

/* Returns the time, or 0 if the lease does not hold. Without one, reading a clock may be fatal. */
TRACEBPF_HOT_ uint64_t tracebpf_now_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                     const char *self, unsigned kind, uint64_t pass)
{
    const uint64_t clock = lane->clock;
    const unsigned generation = tracebpf_pool_of_(home)->generation;
    uint64_t now;
    if (lane->lease != generation || pass >> 32 != generation ||
        tracebpf_id_at_(self, lane->identity) != lane->tid)
        return 0;
    /* The later kinds are compared between threads. */
    now = tracebpf_clock_(clock, kind >= TRACEBPF_ASYNC_BEGIN_);
    return now - lane->since < tracebpf_pool_of_(home)->length ? now : 0;
}

TRACEBPF_HOT_ int tracebpf_write_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                  const char *self, unsigned kind, const char *origin,
                                  const char *name, const char *group, const char *text,
                                  uint64_t value)
{
    uint64_t *const block = tracebpf_block_(home, lane->block);
    const uint64_t used = lane->used;
    const uint64_t pass = tracebpf_v1_module.pass;
    const uint64_t now = tracebpf_now_(home, lane, self, kind & 0xff, pass);
    uint64_t *end = block + used + 2;
    uint64_t words;
    if (!now || used > TRACEBPF_BLOCK_WORDS_ - TRACEBPF_RECORD_WORDS_)
        return 0;
    block[used + 1] = now;
    if ((kind & 0xff) > TRACEBPF_END_) {
        if ((kind & 0xff) == TRACEBPF_PAUSE_ || (kind & 0xff) == TRACEBPF_RESUME_)
            return 0; /* The kernel keeps that state. */
        *end++ = value;
    }
    end = tracebpf_copy_all_(end, home, kind, name, group, text);
    if (!end || !lane->busy) /* or a signal handler has forked, and this is the child */
        return 0;
    words = (uint64_t)(end - block) - used;
    block[used] = (uint64_t)(uintptr_t)origin << 32 | (uint32_t)pass |
                  words << TRACEBPF_WORDS_SHIFT_ | (kind & (0xff | TRACEBPF_SCOPED_)) |
                  (name ? TRACEBPF_HAS_NAME_ : 0) | (group ? TRACEBPF_HAS_GROUP_ : 0) |
                  (text ? TRACEBPF_HAS_TEXT_ : 0);
    lane->used = (unsigned)(used + words);
    /* Pairs with the tracer's acquire: the record is whole before it is counted. */
    __atomic_store_n(block, used + words, __ATOMIC_RELEASE);
    return 1;
}

/* Returns whether the marker is recorded. */
TRACEBPF_HOT_ int tracebpf_stamp_(unsigned kind, const char *origin, const char *name,
                                  const char *group, const char *text, uint64_t value)
{
    struct tracebpf_home_ *const home = tracebpf_v1_module.home;
    const char *self;
    tracebpf_lane_pointer_ lane;
    int written;
    if (!home)
        return 0;
    self = tracebpf_self_();
    lane = tracebpf_find_lane_(home, self);
    if (!lane || lane->busy)
        return 0;
    lane->busy = 1;
    TRACEBPF_BARRIER_();
    written = tracebpf_write_(home, lane, self, kind, origin, name, group, text, value);
    TRACEBPF_BARRIER_();
    lane->busy = 0;
    return written;
}

#endif
