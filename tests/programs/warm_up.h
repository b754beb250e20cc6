#ifndef WARM_UP_H
#define WARM_UP_H

#include <tracebpf.h>

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

static inline int has_lease(void)
{
    struct tracebpf_state_ *state = tracebpf_v2_module.state;
    tracebpf_slot_pointer_ slot = state ? tracebpf_find_slot_(state, tracebpf_tid_(state)) : NULL;

    return slot && slot->until &&
           (slot->key & ~TRACEBPF_VDSO_BIT_) == tracebpf_key_(state, slot->tid);
}

/*
 * Under --fast, visits the kernel without a marker until this thread may stamp its own, or else
 * tests with few markers would never get that far. A tracer may rightly never allow it.
 */
static inline void warm_up(void)
{
    static pid_t waited;
    const char *timeout = getenv("PUPPET_WARM_UP_MS");
    long left = timeout && waited != getpid() ? strtol(timeout, NULL, 10) : 0;

    waited =
        tracebpf_v2_semaphore & TRACEBPF_FAST_PROBE_ && !tracebpf_on_valgrind_() ? getpid() : 0;
    for (int visits = 0; timeout && waited; visits++) {
        const struct tracebpf_marker_ nothing =
            tracebpf_describe_(0, 0, TRACEBPF_FRAME_(), 0, 0, 0, 0, 0);

        tracebpf_slow_path_(&nothing);
        if (has_lease() || (visits > 100 && (left-- <= 0 || poll(NULL, 0, 1))))
            break;
    }
}

#endif
