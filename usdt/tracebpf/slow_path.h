/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: under --fast, hands a marker to the kernel, and starts a new lease.
 *
 * A signal is most likely to arrive as the kernel returns. If its handler jumps away, the tracer
 * has heard of a lease that never starts, and the thread's next request replaces it.
 */
#ifndef TRACEBPF_SLOW_PATH_H
#define TRACEBPF_SLOW_PATH_H

#include "bare.h"
#include "setup.h"

#define TRACEBPF_LEASES_A_CALIBRATION_ 16

TRACEBPF_HOT_ int tracebpf_is_locked_(uint64_t key)
{
    return key && !(key & TRACEBPF_KEY_BIT_);
}

TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_claim_slot_(struct tracebpf_state_ *state,
                                                          unsigned tid)
{
    const uint64_t heartbeat = TRACEBPF_READ_(tracebpf_pool_of_(state)->heartbeat);
    tracebpf_slot_pointer_ slot = tracebpf_first_slot_(state, tid);
    unsigned i;
    for (i = 0; i < TRACEBPF_SLOT_CHOICES_; i++, slot++) {
        const unsigned holder = TRACEBPF_READ_(slot->tid);
        const int lapsed = !holder || (int64_t)(heartbeat - TRACEBPF_READ_(slot->heartbeat)) > 1;
        if (lapsed && !tracebpf_is_locked_(TRACEBPF_READ_(slot->key)) &&
            TRACEBPF_SWAP_(&slot->tid, holder, tid)) {
            slot->heartbeat = heartbeat;
            return slot;
        }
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

TRACEBPF_HOT_ unsigned short tracebpf_block_of_(tracebpf_slot_pointer_ slot)
{
    const uint64_t offset = TRACEBPF_READ_(slot->block);
    return (unsigned short)(offset ? (offset - TRACEBPF_STATE_SIZE_) / TRACEBPF_BLOCK_SIZE_ : 0);
}

TRACEBPF_HOT_ void tracebpf_give_up_(struct tracebpf_state_ *state, unsigned block)
{
    if (block)
        __atomic_store_n(&tracebpf_pool_of_(state)->block_states[block], TRACEBPF_FULL_,
                         __ATOMIC_RELEASE);
}

/* Moves on to the spare block, or to none. Being cut short here can only leave a block unused. */
TRACEBPF_HOT_ void tracebpf_next_block_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot)
{
    const unsigned old = tracebpf_block_of_(slot), next = slot->spare;
    slot->spare = 0;
    TRACEBPF_BARRIER_();
    slot->block = next ? tracebpf_offset_of_block_(next) : 0;
    TRACEBPF_BARRIER_();
    tracebpf_give_up_(state, old);
}

/* Takes up the module's grant. Returns its part of a key, or 0 if the tracer has given it none. */
TRACEBPF_HOT_ uint64_t tracebpf_take_grant_(struct tracebpf_state_ *state, unsigned module_id,
                                            uint64_t generation)
{
    const uint64_t grant =
        TRACEBPF_READ_(tracebpf_pool_of_(state)->grants[module_id % TRACEBPF_GRANTS_]);
    const uint64_t key = TRACEBPF_KEY_BIT_ | generation << 16;
    if (grant >> 32 != module_id)
        return 0;
    if (TRACEBPF_READ_(tracebpf_v2_module.key) == key)
        return key;
    tracebpf_v2_module.grant = (unsigned)grant;
    tracebpf_allow_bare_(state);
    __atomic_store_n(&tracebpf_v2_module.key, key, __ATOMIC_RELEASE);
    return key;
}

/* What a thread will put in its slot once the kernel has heard of its lease. */
struct tracebpf_lease_ {
    uint64_t key, until;
};

/* Decides whether the thread takes a new lease after this request, and in which block. */
TRACEBPF_HOT_ void tracebpf_plan_lease_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                        struct tracebpf_request_ *request, uint64_t generation,
                                        struct tracebpf_lease_ *lease)
{
    volatile struct tracebpf_pool_ *const pool = tracebpf_pool_of_(state);
    const uint64_t module_key = tracebpf_take_grant_(state, request->module_id, generation);
    const unsigned tid = tracebpf_tid_(state);
    const uint64_t length = pool->length;
    uint64_t now;
    slot->heartbeat = pool->heartbeat;
    if (!module_key || pool->threads[request->slot - 1] != tid) {
        request->needs_approval = 1;
        return;
    }
    request->uses_vdso = pool->uses_vdso != 0;
    if (!length || (request->uses_vdso && !state->vdso_clock))
        return;
    now = tracebpf_clock_(request->uses_vdso ? state->vdso_clock : 0, 0);
    if (now > pool->deadline) {
        request->needs_approval = 1;
        return;
    }
    lease->key = (tid + generation + module_key) | (request->uses_vdso ? TRACEBPF_VDSO_BIT_ : 0);
    lease->until = now + length;
    if (!slot->spare && (!request->block || 8U * request->used >= TRACEBPF_LAST_START_))
        slot->spare = tracebpf_take_block_(state);
    request->next = slot->spare                                 ? slot->spare
                    : 8U * request->used < TRACEBPF_LAST_START_ ? request->block
                                                                : 0;
    if (request->next || request->block)
        request->leases = slot->lease_number = (unsigned char)(slot->lease_number % 240 + 1);
}

TRACEBPF_HOT_ void tracebpf_start_lease_(struct tracebpf_state_ *state, tracebpf_slot_pointer_ slot,
                                         const struct tracebpf_request_ *request, uint64_t until)
{
    const int stays = request->next == request->block;
    const uint64_t cursor =
        tracebpf_offset_of_block_(request->next) + 8 * (uint64_t)(stays ? request->used : 1);
    if (!stays)
        tracebpf_next_block_(state, slot);
    if (!request->next)
        return;
    *tracebpf_at_(state, cursor) = TRACEBPF_FENCE_ | request->leases;
    tracebpf_commit_(state, slot, cursor + 8);
    slot->until = until;
}

/* Has the kernel look up the mapping of one string: if possible, one not yet known as readable. */
TRACEBPF_HOT_ void tracebpf_note_string_(struct tracebpf_state_ *state,
                                         struct tracebpf_request_ *request, const char *string,
                                         uint64_t is_safe)
{
    if (!string || is_safe || request->needs_approval)
        return;
    request->string = (uintptr_t)string;
    request->needs_approval = !tracebpf_readable_(state, string);
}

/*
 * Ends the thread's lease, and returns its slot, locked. Returns NULL if it can have no slot, or
 * if this is a signal handler that has interrupted a marker.
 */
TRACEBPF_HOT_ tracebpf_slot_pointer_ tracebpf_enter_slot_(struct tracebpf_state_ *state,
                                                          struct tracebpf_request_ *request,
                                                          uint64_t generation, uint64_t frame)
{
    const unsigned tid = tracebpf_pool_of_(state)->identity ? tracebpf_tid_(state) : 0;
    tracebpf_slot_pointer_ slot = tid ? tracebpf_find_slot_(state, tid) : 0;
    uint64_t key;
    request->self = (uintptr_t)tracebpf_self_();
    request->needs_approval = !tid;
    slot = slot || !tid ? slot : tracebpf_claim_slot_(state, tid);
    if (!slot)
        return 0;
    do {
        key = TRACEBPF_READ_(slot->key);
        request->interrupted = tracebpf_is_locked_(key) && key != frame;
    } while (!request->interrupted && !TRACEBPF_SWAP_(&slot->key, key, frame));
    slot->interrupted = request->interrupted;
    slot->until = 0;
    if (!request->interrupted && slot->holder != generation) {
        tracebpf_next_block_(state, slot);
        tracebpf_next_block_(state, slot);
        slot->holder = generation;
    }
    request->slot = (unsigned short)(slot - state->slots + 1);
    request->block = tracebpf_block_of_(slot);
    request->used = (uint16_t)TRACEBPF_READ_(*tracebpf_at_(state, slot->block)) / 8;
    request->used += !request->used;
    return request->interrupted ? 0 : slot;
}

TRACEBPF_QUICK_ void tracebpf_calibrate_bare_(uint64_t frame)
{
    tracebpf_stamp_bare_(TRACEBPF_BARE_KINDS_, (const char *)(uintptr_t)&tracebpf_v2_semaphore,
                         frame);
}

TRACEBPF_QUICK_ int tracebpf_stamp_any_(const struct tracebpf_marker_ *marker)
{
    return tracebpf_stamp_(marker);
}

/* Stamps records in a row with each writer, whose times tell the tracer what a marker costs. */
TRACEBPF_HOT_ void tracebpf_calibrate_pool_(uint64_t frame)
{
    const uint64_t kind = (uint64_t)TRACEBPF_CALIBRATE_ << 32;
    const struct tracebpf_marker_ marker = {kind, 0, 0, 0, 0, frame, 0, 0};
    unsigned i;
    for (i = 0; i < TRACEBPF_CALIBRATIONS_; i++)
        tracebpf_calibrate_bare_(frame);
    for (i = 0; i < TRACEBPF_CALIBRATIONS_; i++)
        tracebpf_stamp_any_(&marker);
}

TRACEBPF_HOT_ void tracebpf_call_probe_(tracebpf_probe_ *probe,
                                        const struct tracebpf_marker_ *marker, uint64_t last)
{
    probe(marker->name, marker->head, marker->text ? (uintptr_t)marker->text : marker->value,
          (uintptr_t)marker->group, marker->frame, last);
}

TRACEBPF_COLD_ void tracebpf_slow_path_(const struct tracebpf_marker_ *marker)
{
    struct tracebpf_state_ *const candidate = tracebpf_set_up_();
    struct tracebpf_state_ *const state =
        tracebpf_usable_(TRACEBPF_READ_(tracebpf_v2_module.state));
    /* Read before the approvals, which a tracer clears before it starts a generation. */
    const uint64_t generation =
        state ? __atomic_load_n(&tracebpf_pool_of_(state)->generation, __ATOMIC_ACQUIRE) : 0;
    struct tracebpf_lease_ lease = {0, 0};
    struct tracebpf_request_ request;
    tracebpf_slot_pointer_ slot;
#if defined(__clang__) && __clang_major__ >= 15 && defined(__cplusplus) && __cplusplus >= 202002L
    TRACEBPF_DEFINE_PROBES_(); /* From a C++ module, clang keeps no assembly outside functions. */
#endif
    __builtin_memset(&request, 0, sizeof request);
    request.anchor = marker->anchor;
    request.state = (uintptr_t)state;
    request.candidate = (uintptr_t)candidate;
    request.module_id = tracebpf_v2_module.module_id;
    slot = state ? tracebpf_enter_slot_(state, &request, generation, marker->frame) : 0;
    if (slot) {
        tracebpf_note_string_(state, &request, marker->name, marker->safe & TRACEBPF_SAFE_NAME_);
        tracebpf_note_string_(state, &request, marker->group, marker->safe & TRACEBPF_SAFE_GROUP_);
        tracebpf_note_string_(state, &request, marker->text, marker->safe & TRACEBPF_SAFE_TEXT_);
        tracebpf_plan_lease_(state, slot, &request, generation, &lease);
    }
    tracebpf_call_probe_(tracebpf_v2_fast, marker, (uintptr_t)&request);
    if (!slot || !slot->key) /* A fork in a signal handler clears the key in the child. */
        return;
    if (request.leases)
        tracebpf_start_lease_(state, slot, &request, lease.until);
    __atomic_store_n(&slot->key, request.next ? lease.key : 0, __ATOMIC_RELEASE);
    TRACEBPF_BARRIER_();
    if (slot->interrupted)
        slot->until = 0;
    else if (request.next && request.leases % TRACEBPF_LEASES_A_CALIBRATION_ == 1)
        tracebpf_calibrate_pool_(marker->frame);
}

#endif
