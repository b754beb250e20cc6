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

#define TRACEBPF_SHORT_WORDS_ 8
#define TRACEBPF_AHEAD_WORDS_ 128

/* In a kind, but not passed on: these strings are the header's own copies, so safe to read. */
#define TRACEBPF_OWN_NAME_ 0x400U
#define TRACEBPF_OWN_GROUP_ 0x800U
#define TRACEBPF_OWN_TEXT_ 0x1000U
#define TRACEBPF_OWN_STRINGS_ 0x1c00U
#define TRACEBPF_SAFE_NAME_ (TRACEBPF_INLINE_ | TRACEBPF_OWN_NAME_)

/* What became of a marker. */
#define TRACEBPF_DECLINED_ 0
#define TRACEBPF_STAMPED_ 1
#define TRACEBPF_OVERTAKEN_ 2 /* stamped, but the tracer must be told that it is now whole */

/* No two markers that are under way have the same, so one that a handler jumped out of shows. */
#define TRACEBPF_FRAME_() (tracebpf_stack_() | 1U)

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
    unsigned busy; /* the frame of a marker under way; keeps out signal handlers and claimants */
    unsigned interrupted;
};

/* The kernel gives a forked child zeroes in place of this. */
struct tracebpf_home_ {
    unsigned has_pool;
    unsigned tickets;
    uint64_t vdso_clock;
    struct tracebpf_lane_ lanes[TRACEBPF_LANES_];
};

typedef uint64_t __attribute__((aligned(1), may_alias)) tracebpf_unaligned_;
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
    for (; TRACEBPF_RARELY_(lane->self != self); lane++) {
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
    uint64_t word = 0;
    unsigned i;
    if (__builtin_expect((uintptr_t)from % TRACEBPF_SMALLEST_PAGE_ <= TRACEBPF_SMALLEST_PAGE_ - 8,
                         1))
        return *(const tracebpf_unaligned_ *)from;
    for (i = 0; i < 8 && from[i]; i++)
        word |= (uint64_t)(unsigned char)from[i] << 8 * i;
    return word;
}

/* Copies one word of a string, with nothing that follows the NUL. Returns whether it held that. */
TRACEBPF_HOT_ int tracebpf_put_(uint64_t *to, uint64_t word)
{
    const uint64_t nuls = (word - 0x0101010101010101U) & ~word & 0x8080808080808080U;
    *to = __builtin_expect(nuls != 0, 0) ? word & (nuls ^ (nuls - 1)) : word;
    return nuls != 0;
}

/* Returns the end of the copy, or NULL if the string runs out of `readable` bytes. */
TRACEBPF_HOT_ uint64_t *tracebpf_copy_(uint64_t *to, const char *from, uint64_t readable,
                                       uint64_t limit)
{
    uint64_t *const end = to + (readable / 8 < limit ? readable / 8 : limit);
    __asm__("" : "+r"(from)); /* hides the size of a literal, which a word may exceed */
    for (; to < end; from += 8) {
        if (tracebpf_put_(to++, tracebpf_load_(from)))
            return to;
    }
    return readable / 8 < limit ? 0 : to;
}

TRACEBPF_HOT_ uint64_t *tracebpf_add_(uint64_t *to, struct tracebpf_home_ *home, const char *string,
                                      unsigned is_safe, uint64_t limit)
{
    if (!to || !string)
        return to;
    return tracebpf_copy_(to, string, is_safe ? ~0ULL : tracebpf_readable_(home, string), limit);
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

/* Whether the lease is this thread's and covers this module. If not, a clock may be fatal. */
TRACEBPF_HOT_ int tracebpf_holds_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                  const char *self, uint64_t pass)
{
    const unsigned generation = tracebpf_pool_of_(home)->generation;
    if (TRACEBPF_RARELY_((lane->lease ^ generation) | ((unsigned)(pass >> 32) ^ generation)))
        return 0;
    return !TRACEBPF_RARELY_(tracebpf_id_at_(self, lane->identity) != lane->tid);
}

/* Starts a record with its time, unless the lease has run out of time or room. */
TRACEBPF_HOT_ int tracebpf_open_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                 uint64_t *block, uint64_t used, uint64_t now)
{
    if (TRACEBPF_RARELY_(now - lane->since >= tracebpf_pool_of_(home)->length ||
                         used > TRACEBPF_BLOCK_WORDS_ - TRACEBPF_RECORD_WORDS_))
        return 0;
    /* The tracer's CPU had these lines last. */
    tracebpf_prepare_(block + used + TRACEBPF_AHEAD_WORDS_);
    block[used + 1] = now;
    return 1;
}

TRACEBPF_HOT_ int tracebpf_commit_(tracebpf_lane_pointer_ lane, uint64_t *block, uint64_t used,
                                   uint64_t words, uint64_t head)
{
    if (TRACEBPF_RARELY_(!lane->busy)) /* A signal handler has forked, and this is the child. */
        return 0;
    block[used] = head | words << TRACEBPF_WORDS_SHIFT_;
    lane->used = (unsigned)(used + words);
    /* Pairs with the tracer's acquire: the record is whole before it is counted. */
    __atomic_store_n(block, used + words, __ATOMIC_RELEASE);
    return 1;
}

TRACEBPF_HOT_ uint64_t tracebpf_head_(unsigned kind, const char *origin, uint64_t pass)
{
    return (uint64_t)(uintptr_t)origin << 32 | (uint32_t)pass | (kind & (0xff | TRACEBPF_SCOPED_));
}

TRACEBPF_HOT_ int tracebpf_write_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                  const char *self, unsigned kind, const char *origin,
                                  const char *name, const char *group, const char *text,
                                  uint64_t value)
{
    /* Read before the lease is checked, so that a fork cannot zero them afterwards. */
    uint64_t *const block = tracebpf_block_(home, lane->block);
    const uint64_t used = lane->used;
    const uint64_t clock = lane->clock;
    const uint64_t pass = tracebpf_v1_module.pass;
    const unsigned what = kind & 0xff;
    uint64_t *end = block + used + 2;
    /* The kernel keeps the pause. The later kinds are compared between threads. */
    if (what == TRACEBPF_PAUSE_ || what == TRACEBPF_RESUME_ ||
        !tracebpf_holds_(home, lane, self, pass) ||
        !tracebpf_open_(home, lane, block, used,
                        tracebpf_clock_(clock, what >= TRACEBPF_ASYNC_BEGIN_)))
        return 0;
    if (what > TRACEBPF_END_)
        *end++ = value;
    end = tracebpf_add_(end, home, name, kind & TRACEBPF_SAFE_NAME_, TRACEBPF_NAME_WORDS_);
    end = tracebpf_add_(end, home, group, kind & TRACEBPF_OWN_GROUP_, TRACEBPF_NAME_WORDS_);
    end = tracebpf_add_(end, home, text, kind & TRACEBPF_OWN_TEXT_, TRACEBPF_TEXT_WORDS_);
    return end && tracebpf_commit_(
                      lane, block, used, (uint64_t)(end - block) - used,
                      tracebpf_head_(kind, origin, pass) | (name ? TRACEBPF_HAS_NAME_ : 0) |
                          (group ? TRACEBPF_HAS_GROUP_ : 0) | (text ? TRACEBPF_HAS_TEXT_ : 0));
}

/* The same for a begin or an end with at most a short name, in half the instructions. */
TRACEBPF_HOT_ int tracebpf_write_short_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                        const char *self, unsigned kind, const char *origin,
                                        const char *name)
{
    uint64_t *const block = tracebpf_block_(home, lane->block);
    const uint64_t used = lane->used;
    const uint64_t pass = tracebpf_v1_module.pass;
    const uint64_t head = tracebpf_head_(kind, origin, pass);
    uint64_t words;
    if (TRACEBPF_RARELY_(lane->clock) ||
        TRACEBPF_RARELY_(!tracebpf_holds_(home, lane, self, pass)) ||
        (name && TRACEBPF_RARELY_(!(kind & TRACEBPF_SAFE_NAME_)) &&
         !tracebpf_readable_(home, name)) ||
        !tracebpf_open_(home, lane, block, used, tracebpf_counter_(0)))
        return 0;
    if (!name)
        return tracebpf_commit_(lane, block, used, 2, head);
    if (TRACEBPF_RARELY_((uintptr_t)name % TRACEBPF_SMALLEST_PAGE_ >
                         TRACEBPF_SMALLEST_PAGE_ - 8 * TRACEBPF_SHORT_WORDS_))
        return 0;
    __asm__("" : "+r"(name));
    for (words = 0; words < TRACEBPF_SHORT_WORDS_; words++) {
        if (tracebpf_put_(block + used + 2 + words, ((const tracebpf_unaligned_ *)name)[words]))
            return tracebpf_commit_(lane, block, used, 3 + words, head | TRACEBPF_HAS_NAME_);
    }
    return 0;
}

/* A marker that `is_short` declines may still be stamped without it. */
TRACEBPF_HOT_ int tracebpf_stamp_(int is_short, unsigned kind, const char *origin, const char *name,
                                  const char *group, const char *text, uint64_t value)
{
    struct tracebpf_home_ *const home = tracebpf_v1_module.home;
    const unsigned frame = TRACEBPF_FRAME_();
    const char *self;
    tracebpf_lane_pointer_ lane;
    int written;
    if (TRACEBPF_RARELY_(!home))
        return TRACEBPF_DECLINED_;
    self = tracebpf_self_();
    lane = tracebpf_find_lane_(home, self);
    if (!lane || (TRACEBPF_RARELY_(lane->busy) && lane->busy != frame))
        return TRACEBPF_DECLINED_;
    lane->busy = frame;
    TRACEBPF_BARRIER_();
    written = is_short ? tracebpf_write_short_(home, lane, self, kind, origin, name)
                       : tracebpf_write_(home, lane, self, kind, origin, name, group, text, value);
    TRACEBPF_BARRIER_();
    lane->busy = 0;
    if (!written)
        return TRACEBPF_DECLINED_;
    return TRACEBPF_RARELY_(lane->interrupted) ? TRACEBPF_OVERTAKEN_ : TRACEBPF_STAMPED_;
}

#endif
