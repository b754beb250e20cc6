/* SPDX-License-Identifier: MIT */
/* Internal to the Python and Rust packages: markers that <tracebpf.h> has no macros for. */
#ifndef TRACEBPF_PACKAGE_H
#define TRACEBPF_PACKAGE_H

#include "../tracebpf.h"

/* On these kinds, TRACEBPF_SCOPED_ has a meaning of its own. */

/* With an argument's kind: it is for the thread's next instant or async begin. */
#define TRACEBPF_FOR_NEXT_ TRACEBPF_SCOPED_
/* The name is the thread's. */
#define TRACEBPF_THREAD_NAME_ (TRACEBPF_INSTANT_ | TRACEBPF_SCOPED_)
/* The module's innermost scope on this thread goes on as the async span with this id. */
#define TRACEBPF_MAKE_ASYNC_ (TRACEBPF_ASYNC_BEGIN_ | TRACEBPF_SCOPED_)
/* Not all work for the async span is between enters and leaves, so it gets no scheduler times. */
#define TRACEBPF_INEXACT_LEAVE_ (TRACEBPF_ASYNC_LEAVE_ | TRACEBPF_SCOPED_)

/* A marker with no site. Each string is NULL, or safe to read up to its NUL. */
TRACEBPF_HOT_ void tracebpf_fire_trusted_(unsigned kind, const char *name, const char *group,
                                          const char *text, uint64_t value)
{
    if (tracebpf_v2_semaphore)
        tracebpf_record_(kind | TRACEBPF_SAFE_NAME_ | TRACEBPF_SAFE_GROUP_ | TRACEBPF_SAFE_TEXT_, 0,
                         TRACEBPF_FRAME_(), 0, name, group, text, value);
}

/* Each module starts at a different number, by its address, since ids hold for the process. */
TRACEBPF_HOT_ uint64_t tracebpf_automatic_id_(uint64_t number)
{
    const uint64_t start = (uintptr_t)&tracebpf_v2_semaphore % 997 * 1000000000;

    return TRACEBPF_FIRST_AUTOMATIC_ID_ + (start + number) % TRACEBPF_AUTOMATIC_IDS_;
}

#endif
