/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: under --fast, writes a marker to the pool without entering the kernel.
 *
 * A thread finds its slot by its thread pointer, since TLS in a loaded library may call malloc or
 * make dlopen fail. Wherever anything is in doubt, this code declines the marker, and slow_path.h
 * hands it to the kernel.
 */
#ifndef TRACEBPF_STAMP_H
#define TRACEBPF_STAMP_H

#include "abi.h"
#include "pool.h"
#include "system.h"

#define TRACEBPF_SHORT_WORDS_ 8
#define TRACEBPF_AHEAD_WORDS_ 128

/* Flags that stay in the process: the string is the header's own copy, so is safe to read. */
#define TRACEBPF_OWN_NAME_ 0x400U
#define TRACEBPF_OWN_GROUP_ 0x800U
#define TRACEBPF_OWN_TEXT_ 0x1000U
#define TRACEBPF_OWN_STRINGS_ 0x1c00U
#define TRACEBPF_SAFE_NAME_ (TRACEBPF_INLINE_ | TRACEBPF_OWN_NAME_)

/* What became of a marker. */
#define TRACEBPF_DECLINED_ 0
#define TRACEBPF_STAMPED_ 1
#define TRACEBPF_OVERTAKEN_ 2 /* stamped after an interrupting handler; tell the tracer */

/*
 * Identifies a marker in progress by its stack pointer. If a slot is busy with the present value, a
 * signal handler must have jumped out of the marker that took it.
 */
#define TRACEBPF_FRAME_() (tracebpf_stack_() | 1U)

/* Keeps the compiler from moving memory accesses past a point where a signal may arrive. */
#define TRACEBPF_BARRIER_() __asm__ __volatile__("" ::: "memory")

/* One thread's lease: its right to write to a block. A lapsed slot can go to another thread. */
struct __attribute__((aligned(64))) tracebpf_slot_ {
    const char *self;
    uint64_t since, clock;
    uint64_t heartbeat; /* the pool's, at the thread's last slow-path request */
    unsigned lease;     /* the generation for which it holds, or 0 */
    unsigned holder;    /* the generation in which the block was taken */
    int identity;       /* the offset of `tid`, checked since thread pointers are reused */
    unsigned tid;
    unsigned block, used;
    unsigned busy; /* the frame of a marker under way; keeps out signal handlers and claimants */
    unsigned interrupted;
};

/* The process state. The kernel gives a forked child zeroes in place of it. */
struct tracebpf_state_ {
    unsigned has_pool;
    unsigned module_count;
    uint64_t vdso_clock;
    struct tracebpf_slot_ slots[TRACEBPF_SLOTS_];
};

typedef uint64_t __attribute__((aligned(1), may_alias)) tracebpf_unaligned_;
typedef volatile struct tracebpf_slot_ *tracebpf_slot_pointer_;

TRACEBPF_HOT_ volatile struct tracebpf_pool_ *tracebpf_pool_of_(struct tracebpf_state_ *state)
{
    return (struct tracebpf_pool_ *)((uintptr_t)state + TRACEBPF_STATE_SIZE_);
}

TRACEBPF_HOT_ uint64_t *tracebpf_block_(struct tracebpf_state_ *state, uint64_t block)
{
    return (uint64_t *)((uintptr_t)state + TRACEBPF_STATE_SIZE_ + block * TRACEBPF_BLOCK_SIZE_);
}

TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_first_slot_(struct tracebpf_state_ *state,
                                                          const char *self)
{
    return &state->slots[(uintptr_t)self * 0x9e3779b97f4a7c15U >> (64 - TRACEBPF_SLOT_BITS_)];
}

TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_find_slot_(struct tracebpf_state_ *state,
                                                         const char *self)
{
    tracebpf_slot_pointer_ slot = tracebpf_first_slot_(state, self);
    unsigned left = TRACEBPF_SLOT_CHOICES_;
    for (; TRACEBPF_RARELY_(slot->self != self); slot++) {
        if (--left == 0)
            return 0;
    }
    return slot;
}

/* How many bytes from `string` on lie in a mapping that the tracer has approved. */
TRACEBPF_HOT_ uint64_t tracebpf_readable_(struct tracebpf_state_ *state, const char *string)
{
    uint64_t range;
    unsigned i;
    for (i = 0; i < TRACEBPF_RANGES_ && (range = tracebpf_pool_of_(state)->readable[i]); i++) {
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

/*
 * Returns the end of the copy, or NULL if the string runs out of `readable` bytes. So too for a
 * name that is over the limit, since the tracer needs all of it to tell it from others.
 */
TRACEBPF_HOT_ uint64_t *tracebpf_copy_(uint64_t *to, const char *from, uint64_t readable,
                                       uint64_t limit)
{
    uint64_t *const end = to + (readable / 8 < limit ? readable / 8 : limit);
    __asm__("" : "+r"(from)); /* hides the size of a literal, which a word may exceed */
    for (; to < end; from += 8) {
        if (tracebpf_put_(to++, tracebpf_load_(from)))
            return to;
    }
    return readable / 8 < limit || limit == TRACEBPF_NAME_WORDS_ ? 0 : to;
}

TRACEBPF_HOT_ uint64_t *tracebpf_add_(uint64_t *to, struct tracebpf_state_ *state,
                                      const char *string, unsigned is_safe, uint64_t limit)
{
    if (!to || !string)
        return to;
    return tracebpf_copy_(to, string, is_safe ? ~0ULL : tracebpf_readable_(state, string), limit);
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

/*
 * Whether the lease is this thread's and covers this module. If not, the thread may be one that is
 * forbidden to read the CPU's counter, and would be killed for it.
 */
TRACEBPF_HOT_ int tracebpf_holds_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                  const char *self, uint64_t grant)
{
    const unsigned generation = tracebpf_pool_of_(state)->generation;
    if (TRACEBPF_RARELY_((slot->lease ^ generation) | ((unsigned)(grant >> 32) ^ generation)))
        return 0;
    return !TRACEBPF_RARELY_(tracebpf_id_at_(self, slot->identity) != slot->tid);
}

/* Starts a record with its time, unless the lease has expired or the block is full. */
TRACEBPF_HOT_ int tracebpf_open_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                 uint64_t *block, uint64_t used, uint64_t now)
{
    if (TRACEBPF_RARELY_(now - slot->since >= tracebpf_pool_of_(state)->length ||
                         used > TRACEBPF_BLOCK_WORDS_ - TRACEBPF_RECORD_WORDS_))
        return 0;
    /* Prefetches for writing, since the tracer's CPU was the last to hold these cache lines. */
    tracebpf_prepare_(block + used + TRACEBPF_AHEAD_WORDS_);
    block[used + 1] = now;
    return 1;
}

TRACEBPF_HOT_ int tracebpf_commit_(tracebpf_slot_pointer_ slot, uint64_t *block, uint64_t used,
                                   uint64_t words, uint64_t head)
{
    if (TRACEBPF_RARELY_(!slot->busy)) /* A signal handler has forked, and this is the child. */
        return 0;
    block[used] = head | words << TRACEBPF_WORDS_SHIFT_;
    slot->used = (unsigned)(used + words);
    /* Pairs with the tracer's acquire: the record is whole before it is counted. */
    __atomic_store_n(block, used + words, __ATOMIC_RELEASE);
    return 1;
}

TRACEBPF_HOT_ uint64_t tracebpf_head_(unsigned kind, const char *origin, uint64_t grant)
{
    return (uint64_t)(uintptr_t)origin << 32 | (uint32_t)grant | (kind & (0xff | TRACEBPF_SCOPED_));
}

TRACEBPF_HOT_ int tracebpf_write_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                  const char *self, unsigned kind, const char *origin,
                                  const char *name, const char *group, const char *text,
                                  uint64_t value)
{
    /* Read before the lease is checked, so that a fork cannot zero them afterwards. */
    uint64_t *const block = tracebpf_block_(state, slot->block);
    const uint64_t used = slot->used;
    const uint64_t clock = slot->clock;
    const uint64_t grant = tracebpf_v1_module.grant;
    const unsigned what = kind & 0xff;
    uint64_t *end = block + used + 2;
    /*
     * Only the kernel may change the pause. Async markers and later kinds are compared between
     * threads, so they read the counter in order.
     */
    if (what == TRACEBPF_PAUSE_ || what == TRACEBPF_RESUME_ ||
        !tracebpf_holds_(state, slot, self, grant) ||
        !tracebpf_open_(state, slot, block, used,
                        tracebpf_clock_(clock, what >= TRACEBPF_ASYNC_BEGIN_)))
        return 0;
    if (what > TRACEBPF_END_)
        *end++ = value;
    end = tracebpf_add_(end, state, name, kind & TRACEBPF_SAFE_NAME_, TRACEBPF_NAME_WORDS_);
    end = tracebpf_add_(end, state, group, kind & TRACEBPF_OWN_GROUP_, TRACEBPF_NAME_WORDS_);
    end = tracebpf_add_(end, state, text, kind & TRACEBPF_OWN_TEXT_, TRACEBPF_TEXT_WORDS_);
    return end && tracebpf_commit_(
                      slot, block, used, (uint64_t)(end - block) - used,
                      tracebpf_head_(kind, origin, grant) | (name ? TRACEBPF_HAS_NAME_ : 0) |
                          (group ? TRACEBPF_HAS_GROUP_ : 0) | (text ? TRACEBPF_HAS_TEXT_ : 0));
}

/* The same for a begin or an end with at most a short name, in half the instructions. */
TRACEBPF_HOT_ int tracebpf_write_short_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                        const char *self, unsigned kind, const char *origin,
                                        const char *name)
{
    uint64_t *const block = tracebpf_block_(state, slot->block);
    const uint64_t used = slot->used;
    const uint64_t grant = tracebpf_v1_module.grant;
    const uint64_t head = tracebpf_head_(kind, origin, grant);
    uint64_t words;
    if (TRACEBPF_RARELY_(slot->clock) ||
        TRACEBPF_RARELY_(!tracebpf_holds_(state, slot, self, grant)) ||
        (name && TRACEBPF_RARELY_(!(kind & TRACEBPF_SAFE_NAME_)) &&
         !tracebpf_readable_(state, name)) ||
        !tracebpf_open_(state, slot, block, used, tracebpf_counter_(0)))
        return 0;
    if (!name)
        return tracebpf_commit_(slot, block, used, 2, head);
    if (TRACEBPF_RARELY_((uintptr_t)name % TRACEBPF_SMALLEST_PAGE_ >
                         TRACEBPF_SMALLEST_PAGE_ - 8 * TRACEBPF_SHORT_WORDS_))
        return 0;
    __asm__("" : "+r"(name));
    for (words = 0; words < TRACEBPF_SHORT_WORDS_; words++) {
        if (tracebpf_put_(block + used + 2 + words, ((const tracebpf_unaligned_ *)name)[words]))
            return tracebpf_commit_(slot, block, used, 3 + words, head | TRACEBPF_HAS_NAME_);
    }
    return 0;
}

/* `is_short` picks the quicker writer, which declines some markers that the other takes. */
TRACEBPF_HOT_ int tracebpf_stamp_(int is_short, unsigned kind, const char *origin, const char *name,
                                  const char *group, const char *text, uint64_t value)
{
    struct tracebpf_state_ *const state = tracebpf_v1_module.state;
    const unsigned frame = TRACEBPF_FRAME_();
    const char *self;
    tracebpf_slot_pointer_ slot;
    int written;
    if (TRACEBPF_RARELY_(!state))
        return TRACEBPF_DECLINED_;
    self = tracebpf_self_();
    slot = tracebpf_find_slot_(state, self);
    if (!slot || (TRACEBPF_RARELY_(slot->busy) && slot->busy != frame))
        return TRACEBPF_DECLINED_;
    slot->busy = frame;
    TRACEBPF_BARRIER_();
    written = is_short ? tracebpf_write_short_(state, slot, self, kind, origin, name)
                       : tracebpf_write_(state, slot, self, kind, origin, name, group, text, value);
    TRACEBPF_BARRIER_();
    slot->busy = 0;
    if (!written)
        return TRACEBPF_DECLINED_;
    return TRACEBPF_RARELY_(slot->interrupted) ? TRACEBPF_OVERTAKEN_ : TRACEBPF_STAMPED_;
}

#endif
