/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: under --fast, writes a marker to the pool without entering the kernel.
 *
 * A thread finds its slot by its id, since TLS in a loaded library may call malloc or make dlopen
 * fail. Wherever anything is in doubt, this code declines the marker, and slow_path.h hands it to
 * the kernel.
 *
 * A signal handler may run between any two instructions here. It may fire markers, fork, or jump
 * away for good, so a marker counts only once its last store has published it.
 */
#ifndef TRACEBPF_STAMP_H
#define TRACEBPF_STAMP_H

#include "abi.h"
#include "pool.h"
#include "system.h"

/* Flags that stay in the process: the string is a literal or our own copy, so is safe to read. */
#define TRACEBPF_SAFE_NAME_ 0x1000U
#define TRACEBPF_SAFE_GROUP_ 0x2000U
#define TRACEBPF_SAFE_TEXT_ 0x4000U
#define TRACEBPF_NAME_IN_SITE_ 0x8000U
#define TRACEBPF_NEEDS_SITE_ 0x10000U /* a NULL one is garbage, and must not pass for none */

#define TRACEBPF_KEY_BIT_ (1ULL << 63)  /* in every key, and in no frame */
#define TRACEBPF_VDSO_BIT_ (1ULL << 31) /* in a key, it keeps a thread off the CPU's counter */
#define TRACEBPF_LAST_START_ (TRACEBPF_BLOCK_SIZE_ - 8 * (TRACEBPF_RECORD_WORDS_ + 2))
#define TRACEBPF_SLOT_STRIDE_ (633U * 64)
#define TRACEBPF_AHEAD_BYTES_ 1024

/* What became of a marker. */
#define TRACEBPF_DECLINED_ 0
#define TRACEBPF_STAMPED_ 1
#define TRACEBPF_OVERTAKEN_ 2 /* stamped after an interrupting handler; tell the tracer */

/* Keeps the compiler from moving memory accesses past a point where a signal may arrive. */
#define TRACEBPF_BARRIER_() __asm__ __volatile__("" ::: "memory")
/* Reads what another thread may be writing. */
#define TRACEBPF_READ_(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)

struct __attribute__((aligned(8))) tracebpf_marker_ {
    uint64_t head;
    const char *name, *group, *text;
    uint64_t value;
    uint64_t frame;  /* of the function that fired it */
    uint64_t anchor; /* an address in that function's coroutine state, or 0 */
    uint64_t safe;   /* the flags above */
};

/* One thread's lease: its right to write to a block. A lapsed slot can go to another thread. */
struct __attribute__((aligned(64))) tracebpf_slot_ {
    /*
     * Under a lease, the sum of the thread's id and of the generations of the pool and the module,
     * so that one comparison checks all three. While a marker is under way, that marker's frame,
     * which keeps out signal handlers. If the same frame finds it there, a handler has jumped away.
     */
    uint64_t key;
    uint64_t until;         /* when the lease ends; 0 once it has been ended early */
    uint64_t block, cursor; /* in bytes from the process state, or 0 */
    uint64_t heartbeat;     /* the pool's, at the thread's last slow-path request */
    uint64_t holder;        /* the generation in which the blocks were taken */
    unsigned tid;
    unsigned short spare; /* a block that is taken, but not yet in use */
    unsigned char lease_number;
    unsigned char interrupted;
};

/* The process state. The kernel gives a forked child zeroes in place of it. */
struct __attribute__((aligned(64))) tracebpf_state_ {
    uint64_t scratch[6]; /* takes a write through a slot that a fork has just wiped */
    uint64_t vdso_clock;
    unsigned has_pool;
    unsigned module_count;
    struct tracebpf_slot_ slots[TRACEBPF_SLOTS_];
};

typedef struct tracebpf_slot_ *tracebpf_slot_pointer_;

TRACEBPF_HOT_ struct tracebpf_pool_ *tracebpf_pool_of_(struct tracebpf_state_ *state)
{
    return (struct tracebpf_pool_ *)(void *)((char *)state + TRACEBPF_STATE_SIZE_);
}

TRACEBPF_HOT_ uint64_t *tracebpf_at_(struct tracebpf_state_ *state, uint64_t offset)
{
    return (uint64_t *)(void *)((char *)state + offset);
}

TRACEBPF_HOT_ uint64_t tracebpf_offset_of_block_(uint64_t block)
{
    return TRACEBPF_STATE_SIZE_ + block * TRACEBPF_BLOCK_SIZE_;
}

TRACEBPF_HOT_ unsigned tracebpf_kind_of_(uint64_t head)
{
    return (unsigned)(head >> 32) & TRACEBPF_KIND_MASK_;
}

TRACEBPF_HOT_ unsigned tracebpf_tid_(struct tracebpf_state_ *state)
{
    return tracebpf_thread_word_(tracebpf_pool_of_(state)->identity);
}

/* Any 1,024 ids in a row get different slots, each with free ones after it. */
TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_first_slot_(struct tracebpf_state_ *state,
                                                          unsigned tid)
{
    return (tracebpf_slot_pointer_)(void *)((char *)state->slots +
                                            (uint16_t)(tid * TRACEBPF_SLOT_STRIDE_));
}

TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_find_slot_(struct tracebpf_state_ *state,
                                                         unsigned tid)
{
    tracebpf_slot_pointer_ slot = tracebpf_first_slot_(state, tid);
    unsigned left = TRACEBPF_SLOT_CHOICES_;
    for (; TRACEBPF_RARELY_(TRACEBPF_READ_(slot->tid) != tid); slot++) {
        if (--left == 0)
            return 0;
    }
    return slot;
}

TRACEBPF_HOT_ uint64_t tracebpf_key_(struct tracebpf_state_ *state, unsigned tid)
{
    return tid + tracebpf_pool_of_(state)->generation + tracebpf_v2_module.key;
}

/*
 * Locks the slot if its lease is this thread's and covers this module. If not, the thread may be
 * one that is forbidden to read the CPU's counter, and would be killed for it.
 */
TRACEBPF_HOT_ int tracebpf_lock_(tracebpf_slot_pointer_ slot, uint64_t key, uint64_t frame)
{
    if (TRACEBPF_RARELY_(slot->key != key))
        return 0;
    return tracebpf_exchange_own_(&slot->key, key, frame);
}

TRACEBPF_HOT_ void tracebpf_unlock_(tracebpf_slot_pointer_ slot, uint64_t key)
{
    TRACEBPF_BARRIER_();
    slot->key = key;
}

/* `cursor` must have been read first, so that a fork cannot zero it once this has passed. */
TRACEBPF_HOT_ int tracebpf_may_write_(tracebpf_slot_pointer_ slot, uint64_t cursor, uint64_t now)
{
    TRACEBPF_BARRIER_();
    return !TRACEBPF_RARELY_(now >= slot->until) &&
           !TRACEBPF_RARELY_((uint16_t)cursor > TRACEBPF_LAST_START_);
}

TRACEBPF_HOT_ void tracebpf_commit_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                    uint64_t cursor)
{
    slot->cursor = cursor;
    TRACEBPF_BARRIER_();
    /* Pairs with the tracer's acquire: the record is whole before it is counted. */
    __atomic_store_n(tracebpf_at_(state, slot->block), cursor, __ATOMIC_RELEASE);
}

/* How many bytes from `string` on lie in a mapping that the tracer has approved. */
TRACEBPF_HOT_ uint64_t tracebpf_readable_(struct tracebpf_state_ *state, const char *string)
{
    const volatile tracebpf_word_ *const ranges = tracebpf_pool_of_(state)->readable;
    uint64_t range;
    unsigned i;
    for (i = 0; i < TRACEBPF_RANGES_ && (range = ranges[i]); i++) {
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
                         1)) {
        __builtin_memcpy(&word, from, sizeof word);
        return word;
    }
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
                                      const char *string, uint64_t is_safe, uint64_t limit)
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

/* The slot is locked. Returns whether the marker is written. */
TRACEBPF_HOT_ int tracebpf_write_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                  const struct tracebpf_marker_ *marker, uint64_t vdso_clock)
{
    const unsigned kind = tracebpf_kind_of_(marker->head);
    const uint64_t cursor = slot->cursor;
    /* These markers are compared between threads, so they read the counter in order. */
    const uint64_t now =
        tracebpf_clock_(vdso_clock, kind >= TRACEBPF_ASYNC_BEGIN_ || marker->anchor);
    uint64_t *const record = tracebpf_at_(state, cursor);
    uint64_t *end = record + TRACEBPF_BARE_WORDS_;
    uint64_t words;
    if (!tracebpf_may_write_(slot, cursor, now))
        return 0;
    /* Prefetches for writing, since the tracer's CPU was the last to hold these cache lines. */
    tracebpf_prepare_(tracebpf_at_(state, cursor + TRACEBPF_AHEAD_BYTES_));
    record[1] = now;
    record[2] = marker->frame;
    if (marker->anchor)
        *end++ = marker->anchor;
    if (kind > TRACEBPF_END_)
        *end++ = marker->value;
    if (!(marker->safe & TRACEBPF_NAME_IN_SITE_))
        end = tracebpf_add_(end, state, marker->name, marker->safe & TRACEBPF_SAFE_NAME_,
                            TRACEBPF_NAME_WORDS_);
    end = tracebpf_add_(end, state, marker->group, marker->safe & TRACEBPF_SAFE_GROUP_,
                        TRACEBPF_NAME_WORDS_);
    end = tracebpf_add_(end, state, marker->text, marker->safe & TRACEBPF_SAFE_TEXT_,
                        TRACEBPF_TEXT_WORDS_);
    if (TRACEBPF_RARELY_(!end))
        return 0;
    words = (uint64_t)(end - record);
    record[0] = (marker->head ^ TRACEBPF_SITE_BIAS_) |
                (words << TRACEBPF_WORDS_SHIFT_ | tracebpf_v2_module.grant) << 32;
    tracebpf_commit_(state, slot, cursor + 8 * words);
    return 1;
}

/* Any marker, on either clock. Returns what became of it. */
TRACEBPF_HOT_ int tracebpf_stamp_(const struct tracebpf_marker_ *marker)
{
    struct tracebpf_state_ *const state = tracebpf_v2_module.state;
    const unsigned kind = tracebpf_kind_of_(marker->head);
    tracebpf_slot_pointer_ slot;
    uint64_t key, vdso_clock;
    unsigned tid;
    int written;
    /* Only the kernel may change the pause. */
    if (TRACEBPF_RARELY_(!state) || kind == TRACEBPF_PAUSE_ || kind == TRACEBPF_RESUME_)
        return TRACEBPF_DECLINED_;
    tid = tracebpf_tid_(state);
    slot = tracebpf_find_slot_(state, tid);
    if (TRACEBPF_RARELY_(!slot))
        return TRACEBPF_DECLINED_;
    vdso_clock = TRACEBPF_RARELY_(slot->key & TRACEBPF_VDSO_BIT_) ? state->vdso_clock : 0;
    key = tracebpf_key_(state, tid) | (vdso_clock ? TRACEBPF_VDSO_BIT_ : 0);
    if (!tracebpf_lock_(slot, key, marker->frame))
        return TRACEBPF_DECLINED_;
    written = tracebpf_write_(state, slot, marker, vdso_clock);
    tracebpf_unlock_(slot, key);
    TRACEBPF_BARRIER_();
    if (!written)
        return TRACEBPF_DECLINED_;
    return TRACEBPF_RARELY_(slot->interrupted) ? TRACEBPF_OVERTAKEN_ : TRACEBPF_STAMPED_;
}

#endif
