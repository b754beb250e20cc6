/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: how an executable or library comes by the process's home and pool.
 *
 * Until they share memory, all that a tracer can tell a process is a semaphore. So on that
 * invitation a module makes a candidate, and the tracer writes there which home to use.
 */
#ifndef TRACEBPF_HOME_H
#define TRACEBPF_HOME_H

#include "stamp.h"

#define TRACEBPF_SWAP_(place, old, wanted) __sync_bool_compare_and_swap(place, old, wanted)
#define TRACEBPF_WARNINGS_ 100

TRACEBPF_HOT_ void tracebpf_say_(const struct tracebpf_knock_ *knock)
{
    tracebpf_v1_fast(0, 0, 0, 0, 0, (uintptr_t)knock);
}

/* NULL for none, and for what a forked child has from its parent. */
TRACEBPF_HOT_ struct tracebpf_home_ *tracebpf_usable_(struct tracebpf_home_ *home)
{
    return home && *(volatile unsigned *)&home->has_pool ? home : 0;
}

TRACEBPF_HOT_ volatile struct tracebpf_letterbox_ *
tracebpf_letterbox_of_(struct tracebpf_home_ *home)
{
    return (struct tracebpf_letterbox_ *)(void *)tracebpf_block_(home, TRACEBPF_LETTERBOX_);
}

/*
 * Whether system calls are safe. If the thread has been sandboxed since it was invited, BPF delays
 * each warning until the invitation is withdrawn. A forked child loses its copy at the door.
 */
TRACEBPF_HOT_ int tracebpf_invited_(void)
{
    struct tracebpf_knock_ knock;
    int left = TRACEBPF_WARNINGS_;
    if (!tracebpf_v1_invitation)
        return 0;
    __builtin_memset(&knock, 0, sizeof knock);
    knock.invitation = (uintptr_t)&tracebpf_v1_invitation;
    tracebpf_v1_door();
    while (left-- && tracebpf_v1_invitation)
        tracebpf_say_(&knock);
    return tracebpf_v1_invitation && (tracebpf_v1_semaphore & TRACEBPF_FAST_SITE_);
}

TRACEBPF_HOT_ struct tracebpf_home_ *tracebpf_make_home_(void)
{
    const long size = TRACEBPF_HOME_SIZE_ + TRACEBPF_POOL_SIZE_;
    const long start = tracebpf_map_(0, size, TRACEBPF_PRIVATE_ANONYMOUS_);
    struct tracebpf_home_ *const home = (struct tracebpf_home_ *)start;
    if (start < 0)
        return 0;
    if (tracebpf_map_(start + TRACEBPF_HOME_SIZE_, TRACEBPF_POOL_SIZE_, TRACEBPF_SHARED_IN_PLACE_) <
            0 ||
        tracebpf_advise_(start, TRACEBPF_HOME_SIZE_, TRACEBPF_WIPE_ON_FORK_) < 0 ||
        tracebpf_advise_(start + size - TRACEBPF_BLOCK_SIZE_, TRACEBPF_BLOCK_SIZE_,
                         TRACEBPF_DO_NOT_FORK_) < 0) {
        tracebpf_unmap_(start, size);
        return 0;
    }
    tracebpf_pool_of_(home)->generation = 1;
    tracebpf_letterbox_of_(home)->magic = TRACEBPF_POOL_MAGIC_;
    home->has_pool = 1;
    return home;
}

TRACEBPF_HOT_ void tracebpf_obey_(struct tracebpf_home_ *candidate)
{
    volatile struct tracebpf_letterbox_ *const letterbox = tracebpf_letterbox_of_(candidate);
    struct tracebpf_home_ *home;
    if (!__atomic_load_n(&letterbox->decided, __ATOMIC_ACQUIRE))
        return;
    home = (struct tracebpf_home_ *)(uintptr_t)letterbox->verdict;
    home->vdso_clock = letterbox->vdso_clock;
    tracebpf_v1_module.pass = 0;
    tracebpf_v1_module.ticket = __sync_add_and_fetch(&home->tickets, 1);
    __atomic_store_n(&tracebpf_v1_module.home, home, __ATOMIC_RELEASE);
    tracebpf_v1_module.candidate = 0;
    if (home != candidate && tracebpf_invited_())
        tracebpf_unmap_((long)(uintptr_t)candidate, TRACEBPF_HOME_SIZE_ + TRACEBPF_POOL_SIZE_);
}

/* Takes one step, and returns the candidate that awaits a verdict, if any. */
TRACEBPF_COLD_ struct tracebpf_home_ *tracebpf_seek_home_(void)
{
    struct tracebpf_home_ *candidate = 0;
    if (!tracebpf_v1_invitation && !tracebpf_v1_module.candidate) {
        /* A fork can have left the lock with no owner. */
        if (tracebpf_v1_module.tried || tracebpf_v1_module.seeking) {
            tracebpf_v1_module.tried = 0;
            tracebpf_v1_module.seeking = 0;
        }
        return 0;
    }
    if (!TRACEBPF_SWAP_(&tracebpf_v1_module.seeking, 0U, 1U))
        return 0;
    if (tracebpf_usable_(tracebpf_v1_module.candidate)) {
        tracebpf_obey_(tracebpf_v1_module.candidate);
    } else if (!tracebpf_usable_(tracebpf_v1_module.home) && !tracebpf_v1_module.tried &&
               tracebpf_invited_()) {
        tracebpf_v1_module.candidate = tracebpf_make_home_();
        tracebpf_v1_module.tried = !tracebpf_v1_module.candidate;
    }
    candidate = tracebpf_usable_(tracebpf_v1_module.candidate);
    __atomic_store_n(&tracebpf_v1_module.seeking, 0, __ATOMIC_RELEASE);
    return candidate;
}

#endif
