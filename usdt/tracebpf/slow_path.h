/* SPDX-License-Identifier: MIT */
/* Internal to <tracebpf.h>: under --fast, hands a marker to the kernel, and starts a new lease. */
#ifndef TRACEBPF_SLOW_PATH_H
#define TRACEBPF_SLOW_PATH_H

/* This is C, whatever warnings the program asks for. */
#pragma GCC diagnostic push
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuseless-cast"
#endif
#endif

#include "setup.h"

TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_claim_slot_(struct tracebpf_state_ *state,
                                                          const char *self)
{
    const uint64_t heartbeat = tracebpf_pool_of_(state)->heartbeat;
    tracebpf_slot_pointer_ slot = tracebpf_first_slot_(state, self);
    unsigned i;
    for (i = 0; i < TRACEBPF_SLOT_CHOICES_; i++, slot++) {
        const char *const holder = slot->self;
        const int lapsed = !holder || (int64_t)(heartbeat - slot->heartbeat) > 1;
        if (lapsed && !slot->busy && TRACEBPF_SWAP_(&slot->self, holder, self))
            return slot;
    }
    return 0;
}

/* The lowest free block, so that no more memory is touched than the tracer's delay needs. */
TRACEBPF_HOT_ unsigned short tracebpf_take_block_(struct tracebpf_state_ *state)
{
    volatile unsigned char *const states = tracebpf_pool_of_(state)->block_states;
    unsigned short block;
    for (block = 1; block < TRACEBPF_MAILBOX_; block++) {
        if (states[block] == TRACEBPF_FREE_ &&
            TRACEBPF_SWAP_(&states[block], TRACEBPF_FREE_, TRACEBPF_HELD_))
            return block;
    }
    return 0;
}

TRACEBPF_HOT_ void tracebpf_give_up_block_(struct tracebpf_state_ *state,
                                           tracebpf_slot_pointer_ slot)
{
    const unsigned block = slot->block;
    slot->block = 0;
    if (block)
        __atomic_store_n(&tracebpf_pool_of_(state)->block_states[block], TRACEBPF_FULL_,
                         __ATOMIC_RELEASE);
}

/* Whether the tracer has approved both this thread and this module. */
TRACEBPF_HOT_ int tracebpf_approved_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                     const struct tracebpf_request_ *request, unsigned generation)
{
    const uint64_t grant = tracebpf_pool_of_(state)->grants[request->module_id % TRACEBPF_GRANTS_];
    const uint64_t thread = tracebpf_pool_of_(state)->threads[request->slot];
    const int identity = (int)(thread >> 32) % (int)TRACEBPF_SMALLEST_PAGE_;
    const unsigned tid = (unsigned)thread;
    if (grant >> 32 != request->module_id || !tid ||
        tracebpf_id_at_((const char *)(uintptr_t)request->self, identity) != tid)
        return 0;
    slot->identity = identity;
    slot->tid = tid;
    tracebpf_v1_module.grant = (uint64_t)generation << 32 | (uint32_t)grant;
    return 1;
}

/* Decides whether the thread takes a new lease after this request, and in which block. */
TRACEBPF_HOT_ void tracebpf_plan_lease_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                        struct tracebpf_request_ *request, unsigned generation)
{
    volatile struct tracebpf_pool_ *const pool = tracebpf_pool_of_(state);
    slot->heartbeat = pool->heartbeat;
    if (!tracebpf_approved_(state, slot, request, generation)) {
        request->needs_approval = 1;
        return;
    }
    request->uses_vdso = pool->uses_vdso != 0;
    slot->clock = request->uses_vdso ? state->vdso_clock : 0;
    if (!pool->length || (request->uses_vdso && !slot->clock))
        return;
    slot->since = tracebpf_clock_(slot->clock, 0);
    if (slot->since > pool->deadline) {
        request->needs_approval = 1;
        return;
    }
    request->next = request->block && request->used < TRACEBPF_BLOCK_WORDS_ - TRACEBPF_RECORD_WORDS_
                        ? request->block
                        : tracebpf_take_block_(state);
    request->leases = request->next || request->block;
}

TRACEBPF_HOT_ void tracebpf_start_lease_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                         const struct tracebpf_request_ *request,
                                         unsigned generation)
{
    uint64_t *const block = tracebpf_block_(state, request->next);
    const unsigned used = request->next == request->block ? request->used : 1U;
    if (request->next != request->block)
        tracebpf_give_up_block_(state, slot);
    if (!request->next)
        return;
    block[used] = TRACEBPF_FENCE_;
    __atomic_store_n(block, used + 1, __ATOMIC_RELEASE);
    slot->block = request->next;
    slot->used = used + 1;
    slot->holder = generation;
    slot->lease = generation;
}

/* Has the kernel look up the mapping of one string: if possible, one not yet known as readable. */
TRACEBPF_HOT_ void tracebpf_note_string_(struct tracebpf_state_ *state,
                                         struct tracebpf_request_ *request, const char *string)
{
    if (!string || request->needs_approval)
        return;
    request->string = (uintptr_t)string;
    request->needs_approval = !tracebpf_readable_(state, string);
}

/*
 * Ends the thread's lease, and returns its slot, locked. Returns NULL if no slot is free, or if
 * this is a signal handler that has interrupted a marker.
 */
TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_enter_slot_(struct tracebpf_state_ *state,
                                                          struct tracebpf_request_ *request,
                                                          unsigned generation, unsigned frame)
{
    const char *const self = tracebpf_self_();
    tracebpf_slot_pointer_ slot = tracebpf_find_slot_(state, self);
    slot = slot ? slot : tracebpf_claim_slot_(state, self);
    if (!slot)
        return 0;
    request->interrupted = slot->busy != frame && !TRACEBPF_SWAP_(&slot->busy, 0U, frame);
    slot->interrupted = request->interrupted;
    slot->lease = 0;
    if (!request->interrupted && slot->holder != generation)
        tracebpf_give_up_block_(state, slot);
    request->self = (uintptr_t)self;
    request->slot = (unsigned short)(slot - state->slots);
    request->block = (unsigned short)slot->block;
    request->used = (unsigned short)slot->used;
    return request->interrupted ? 0 : slot;
}

TRACEBPF_COLD_ void tracebpf_slow_path_(unsigned kind, const char *origin, const char *name,
                                        const char *group, const char *text, uint64_t value)
{
    struct tracebpf_state_ *const candidate = tracebpf_set_up_();
    struct tracebpf_state_ *const state = tracebpf_usable_(tracebpf_v1_module.state);
    /* Read before the approvals, which a tracer clears before it starts a generation. */
    const unsigned generation =
        state ? __atomic_load_n(&tracebpf_pool_of_(state)->generation, __ATOMIC_ACQUIRE) : 0;
    struct tracebpf_request_ request;
    tracebpf_slot_pointer_ slot;
    __builtin_memset(&request, 0, sizeof request);
    request.state = (uintptr_t)state;
    request.candidate = (uintptr_t)candidate;
    request.module_id = tracebpf_v1_module.module_id;
    slot = state ? tracebpf_enter_slot_(state, &request, generation, TRACEBPF_FRAME_()) : 0;
    if (slot) {
        tracebpf_note_string_(state, &request, kind & TRACEBPF_SAFE_NAME_ ? 0 : name);
        tracebpf_note_string_(state, &request, kind & TRACEBPF_OWN_GROUP_ ? 0 : group);
        tracebpf_note_string_(state, &request, kind & TRACEBPF_OWN_TEXT_ ? 0 : text);
        tracebpf_plan_lease_(state, slot, &request, generation);
    }
    tracebpf_v1_fast(name, (uint64_t)(uintptr_t)origin << 32 | (kind & (0xff | TRACEBPF_SCOPED_)),
                     value, (uintptr_t)group, (uintptr_t)text, (uintptr_t)&request);
    if (!slot || !slot->busy) /* A fork in a signal handler clears `busy` in the child. */
        return;
    if (request.leases)
        tracebpf_start_lease_(state, slot, &request, generation);
    __atomic_store_n(&slot->busy, 0, __ATOMIC_RELEASE);
    if (slot->interrupted)
        slot->lease = 0;
}

/* Given the outcome of stamping a marker, returns whether the marker is recorded. */
TRACEBPF_HOT_ int tracebpf_settle_(int outcome)
{
    if (TRACEBPF_RARELY_(outcome == TRACEBPF_OVERTAKEN_))
        tracebpf_slow_path_(0, 0, 0, 0, 0, 0);
    return outcome != TRACEBPF_DECLINED_;
}

#pragma GCC diagnostic pop

#endif
