/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: how a module, which is an executable or library, gets the process state
 * and the pool of --fast.
 *
 * Until they share memory, all that a tracer can change in a process is a semaphore. So it raises
 * the setup semaphore. The module then maps a candidate state and pool, and the tracer writes in
 * that pool's mailbox which state to use, since another module may have made one first.
 */
#ifndef TRACEBPF_SETUP_H
#define TRACEBPF_SETUP_H

#include "stamp.h"

#define TRACEBPF_SWAP_(place, old, wanted) __sync_bool_compare_and_swap(place, old, wanted)
#define TRACEBPF_SETUP_REQUESTS_ 100

TRACEBPF_HOT_ void tracebpf_send_request_(const struct tracebpf_request_ *request)
{
    tracebpf_v2_fast(0, 0, 0, 0, 0, (uintptr_t)request);
}

/* Returns NULL if there is no process state, or if a fork has wiped it. */
TRACEBPF_HOT_ struct tracebpf_state_ *tracebpf_usable_(struct tracebpf_state_ *state)
{
    return state && TRACEBPF_READ_(state->has_pool) ? state : 0;
}

TRACEBPF_HOT_ volatile struct tracebpf_mailbox_ *tracebpf_mailbox_of_(struct tracebpf_state_ *state)
{
    return (struct tracebpf_mailbox_ *)(void *)tracebpf_at_(
        state, tracebpf_offset_of_block_(TRACEBPF_MAILBOX_));
}

/*
 * Whether the tracer wants a pool made, and system calls are safe. If the thread has installed a
 * seccomp filter since the setup semaphore was raised, BPF delays each of these requests until the
 * tracer has lowered it. A forked child inherits the raised semaphore, and the kernel lowers the
 * child's copy when the child hits the setup probe.
 */
TRACEBPF_HOT_ int tracebpf_may_set_up_(void)
{
    struct tracebpf_request_ request;
    int left = TRACEBPF_SETUP_REQUESTS_;
    if (!tracebpf_v2_setup_semaphore)
        return 0;
    __builtin_memset(&request, 0, sizeof request);
    request.setup_semaphore = (uintptr_t)&tracebpf_v2_setup_semaphore;
    tracebpf_v2_setup();
    while (left-- && tracebpf_v2_setup_semaphore)
        tracebpf_send_request_(&request);
    return tracebpf_v2_setup_semaphore && (tracebpf_v2_semaphore & TRACEBPF_FAST_PROBE_);
}

TRACEBPF_HOT_ struct tracebpf_state_ *tracebpf_make_state_(void)
{
    const long size = TRACEBPF_STATE_SIZE_ + TRACEBPF_POOL_SIZE_;
    const long start = tracebpf_map_(0, size, TRACEBPF_PRIVATE_ANONYMOUS_);
    struct tracebpf_state_ *const state = (struct tracebpf_state_ *)start;
    if (start < 0)
        return 0;
    if (tracebpf_map_(start + TRACEBPF_STATE_SIZE_, TRACEBPF_POOL_SIZE_,
                      TRACEBPF_SHARED_IN_PLACE_) < 0 ||
        tracebpf_advise_(start, TRACEBPF_STATE_SIZE_, TRACEBPF_WIPE_ON_FORK_) < 0 ||
        tracebpf_advise_(start + size - TRACEBPF_BLOCK_SIZE_, TRACEBPF_BLOCK_SIZE_,
                         TRACEBPF_DO_NOT_FORK_) < 0) {
        tracebpf_unmap_(start, size);
        return 0;
    }
    tracebpf_pool_of_(state)->generation = 1ULL << TRACEBPF_GENERATION_SHIFT_;
    tracebpf_mailbox_of_(state)->magic = TRACEBPF_POOL_MAGIC_;
    state->has_pool = 1;
    return state;
}

TRACEBPF_HOT_ void tracebpf_adopt_choice_(struct tracebpf_state_ *candidate)
{
    volatile struct tracebpf_mailbox_ *const mailbox = tracebpf_mailbox_of_(candidate);
    struct tracebpf_state_ *state;
    if (!__atomic_load_n(&mailbox->decided, __ATOMIC_ACQUIRE))
        return;
    state = (struct tracebpf_state_ *)(uintptr_t)mailbox->chosen;
    state->vdso_clock = mailbox->vdso_clock;
    tracebpf_v2_module.key = 0;
    tracebpf_v2_module.module_id = __sync_add_and_fetch(&state->module_count, 1);
    __atomic_store_n(&tracebpf_v2_module.state, state, __ATOMIC_RELEASE);
    tracebpf_v2_module.candidate = 0;
    if (state != candidate && tracebpf_may_set_up_())
        tracebpf_unmap_((long)(uintptr_t)candidate, TRACEBPF_STATE_SIZE_ + TRACEBPF_POOL_SIZE_);
}

/* Takes the next step of the setup. Returns the candidate that the tracer has yet to accept. */
TRACEBPF_COLD_ struct tracebpf_state_ *tracebpf_set_up_(void)
{
    struct tracebpf_state_ *candidate = 0;
    if (!tracebpf_v2_setup_semaphore && !tracebpf_v2_module.candidate) {
        /* A fork can have left the lock with no owner. */
        if (tracebpf_v2_module.tried || tracebpf_v2_module.setup_lock) {
            tracebpf_v2_module.tried = 0;
            tracebpf_v2_module.setup_lock = 0;
        }
        return 0;
    }
    if (!TRACEBPF_SWAP_(&tracebpf_v2_module.setup_lock, 0U, 1U))
        return 0;
    if (tracebpf_usable_(tracebpf_v2_module.candidate)) {
        tracebpf_adopt_choice_(tracebpf_v2_module.candidate);
    } else if (!tracebpf_usable_(tracebpf_v2_module.state) && !tracebpf_v2_module.tried &&
               tracebpf_may_set_up_()) {
        tracebpf_v2_module.candidate = tracebpf_make_state_();
        tracebpf_v2_module.tried = !tracebpf_v2_module.candidate;
    }
    candidate = tracebpf_usable_(tracebpf_v2_module.candidate);
    __atomic_store_n(&tracebpf_v2_module.setup_lock, 0, __ATOMIC_RELEASE);
    return candidate;
}

#endif
