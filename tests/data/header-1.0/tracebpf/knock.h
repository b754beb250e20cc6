/* SPDX-License-Identifier: MIT */
/* Internal to <tracebpf.h>: under --fast, hands a marker to the kernel, and starts a new lease. */
#ifndef TRACEBPF_KNOCK_H
#define TRACEBPF_KNOCK_H

/* This is C, whatever warnings the program asks for. */
#pragma GCC diagnostic push
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuseless-cast"
#endif
#endif

#include "home.h"

TRACEBPF_HOT_ tracebpf_lane_pointer_ tracebpf_claim_lane_(struct tracebpf_home_ *home,
                                                          const char *self)
{
    const uint64_t beat = tracebpf_pool_of_(home)->beat;
    tracebpf_lane_pointer_ lane = tracebpf_first_lane_(home, self);
    unsigned i;
    for (i = 0; i < TRACEBPF_LANE_CHOICES_; i++, lane++) {
        const char *const holder = lane->self;
        const int lapsed = !holder || (int64_t)(beat - lane->beat) > 1;
        if (lapsed && !lane->busy && TRACEBPF_SWAP_(&lane->self, holder, self))
            return lane;
    }
    return 0;
}

/* The lowest free block, so that no more memory is touched than the tracer's delay needs. */
TRACEBPF_HOT_ unsigned short tracebpf_take_block_(struct tracebpf_home_ *home)
{
    volatile unsigned char *const states = tracebpf_pool_of_(home)->states;
    unsigned short block;
    for (block = 1; block < TRACEBPF_LETTERBOX_; block++) {
        if (states[block] == TRACEBPF_FREE_ &&
            TRACEBPF_SWAP_(&states[block], TRACEBPF_FREE_, TRACEBPF_HELD_))
            return block;
    }
    return 0;
}

TRACEBPF_HOT_ void tracebpf_give_up_block_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane)
{
    const unsigned block = lane->block;
    lane->block = 0;
    if (block)
        __atomic_store_n(&tracebpf_pool_of_(home)->states[block], TRACEBPF_FULL_, __ATOMIC_RELEASE);
}

/* Whether the tracer has approved both this thread and this module. */
TRACEBPF_HOT_ int tracebpf_approved_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                     const struct tracebpf_knock_ *knock, unsigned generation)
{
    const uint64_t pass = tracebpf_pool_of_(home)->passes[knock->ticket % TRACEBPF_PASSES_];
    const uint64_t thread = tracebpf_pool_of_(home)->threads[knock->lane];
    const int identity = (int)(thread >> 32) % (int)TRACEBPF_SMALLEST_PAGE_;
    const unsigned tid = (unsigned)thread;
    if (pass >> 32 != knock->ticket || !tid ||
        tracebpf_id_at_((const char *)(uintptr_t)knock->self, identity) != tid)
        return 0;
    lane->identity = identity;
    lane->tid = tid;
    tracebpf_v1_module.pass = (uint64_t)generation << 32 | (uint32_t)pass;
    return 1;
}

/* Decides whether a lease follows this knock, and in which block. */
TRACEBPF_HOT_ void tracebpf_plan_lease_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                        struct tracebpf_knock_ *knock, unsigned generation)
{
    volatile struct tracebpf_pool_ *const pool = tracebpf_pool_of_(home);
    lane->beat = pool->beat;
    if (!tracebpf_approved_(home, lane, knock, generation)) {
        knock->lacks = 1;
        return;
    }
    knock->uses_vdso = pool->uses_vdso != 0;
    lane->clock = knock->uses_vdso ? home->vdso_clock : 0;
    if (!pool->length || (knock->uses_vdso && !lane->clock))
        return;
    lane->since = tracebpf_clock_(lane->clock, 0);
    if (lane->since > pool->deadline) {
        knock->lacks = 1;
        return;
    }
    knock->next = knock->block && knock->used < TRACEBPF_BLOCK_WORDS_ - TRACEBPF_RECORD_WORDS_
                      ? knock->block
                      : tracebpf_take_block_(home);
    knock->leases = knock->next || knock->block;
}

TRACEBPF_HOT_ void tracebpf_start_lease_(struct tracebpf_home_ *home, tracebpf_lane_pointer_ lane,
                                         const struct tracebpf_knock_ *knock, unsigned generation)
{
    uint64_t *const block = tracebpf_block_(home, knock->next);
    const unsigned used = knock->next == knock->block ? knock->used : 1U;
    if (knock->next != knock->block)
        tracebpf_give_up_block_(home, lane);
    if (!knock->next)
        return;
    block[used] = TRACEBPF_FENCE_;
    __atomic_store_n(block, used + 1, __ATOMIC_RELEASE);
    lane->block = knock->next;
    lane->used = used + 1;
    lane->holder = generation;
    lane->lease = generation;
}

/* Names a string for the tracer to look up, and by choice one that may not yet be read. */
TRACEBPF_HOT_ void tracebpf_mention_(struct tracebpf_home_ *home, struct tracebpf_knock_ *knock,
                                     const char *string)
{
    if (!string || knock->lacks)
        return;
    knock->string = (uintptr_t)string;
    knock->lacks = !tracebpf_readable_(home, string);
}

/* Ends the thread's lease. Returns its lane, locked, unless it has none or is interrupting it. */
TRACEBPF_HOT_ tracebpf_lane_pointer_ tracebpf_enter_lane_(struct tracebpf_home_ *home,
                                                          struct tracebpf_knock_ *knock,
                                                          unsigned generation, unsigned frame)
{
    const char *const self = tracebpf_self_();
    tracebpf_lane_pointer_ lane = tracebpf_find_lane_(home, self);
    lane = lane ? lane : tracebpf_claim_lane_(home, self);
    if (!lane)
        return 0;
    knock->interrupted = lane->busy != frame && !TRACEBPF_SWAP_(&lane->busy, 0U, frame);
    lane->interrupted = knock->interrupted;
    lane->lease = 0;
    if (!knock->interrupted && lane->holder != generation)
        tracebpf_give_up_block_(home, lane);
    knock->self = (uintptr_t)self;
    knock->lane = (unsigned short)(lane - home->lanes);
    knock->block = (unsigned short)lane->block;
    knock->used = (unsigned short)lane->used;
    return knock->interrupted ? 0 : lane;
}

TRACEBPF_COLD_ void tracebpf_enter_(unsigned kind, const char *origin, const char *name,
                                    const char *group, const char *text, uint64_t value)
{
    struct tracebpf_home_ *const candidate = tracebpf_seek_home_();
    struct tracebpf_home_ *const home = tracebpf_usable_(tracebpf_v1_module.home);
    /* Read before the approvals, which a tracer clears before it starts a generation. */
    const unsigned generation =
        home ? __atomic_load_n(&tracebpf_pool_of_(home)->generation, __ATOMIC_ACQUIRE) : 0;
    struct tracebpf_knock_ knock;
    tracebpf_lane_pointer_ lane;
    __builtin_memset(&knock, 0, sizeof knock);
    knock.home = (uintptr_t)home;
    knock.candidate = (uintptr_t)candidate;
    knock.ticket = tracebpf_v1_module.ticket;
    lane = home ? tracebpf_enter_lane_(home, &knock, generation, TRACEBPF_FRAME_()) : 0;
    if (lane) {
        tracebpf_mention_(home, &knock, kind & TRACEBPF_SAFE_NAME_ ? 0 : name);
        tracebpf_mention_(home, &knock, kind & TRACEBPF_OWN_GROUP_ ? 0 : group);
        tracebpf_mention_(home, &knock, kind & TRACEBPF_OWN_TEXT_ ? 0 : text);
        tracebpf_plan_lease_(home, lane, &knock, generation);
    }
    tracebpf_v1_fast(name, (uint64_t)(uintptr_t)origin << 32 | (kind & (0xff | TRACEBPF_SCOPED_)),
                     value, (uintptr_t)group, (uintptr_t)text, (uintptr_t)&knock);
    if (!lane || !lane->busy) /* or a signal handler has forked, and this is the child */
        return;
    if (knock.leases)
        tracebpf_start_lease_(home, lane, &knock, generation);
    __atomic_store_n(&lane->busy, 0, __ATOMIC_RELEASE);
    if (lane->interrupted)
        lane->lease = 0;
}

/* Returns whether the marker is recorded. */
TRACEBPF_HOT_ int tracebpf_settle_(int outcome)
{
    if (TRACEBPF_RARELY_(outcome == TRACEBPF_OVERTAKEN_))
        tracebpf_enter_(0, 0, 0, 0, 0, 0);
    return outcome != TRACEBPF_DECLINED_;
}

#pragma GCC diagnostic pop

#endif
