/* Lets a program say when each of its spans really began and ended, for a test to compare. */
#ifndef TRUTH_H
#define TRUTH_H

#include <tracebpf.h>

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#ifdef TRACEBPF_SITE_MAGIC_
#include "warm_up.h"
#else
#define warm_up()
#endif

/* Readings of the clock on either side of the two markers. */
struct truth {
    uint64_t before, inside, last;
};

static inline uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

/* Longer than a trace's times can be out, so that no marker can pass for its neighbour. */
static inline void work(void)
{
    for (uint64_t begin = now(); now() - begin < 30000;)
        ;
}

static inline void tell(const char *name, long id, const struct truth *truth)
{
    uint64_t after = now();

    printf("%s %ld %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", name, id, truth->before,
           truth->inside, truth->last, after);
    work();
}

#define OPEN(truth, name)       \
    do {                        \
        (truth).before = now(); \
        TRACEBPF_BEGIN(name);   \
        (truth).inside = now(); \
        work();                 \
    } while (0)
#define CLOSE(truth, name)        \
    do {                          \
        (truth).last = now();     \
        TRACEBPF_END();           \
        tell(name, -1, &(truth)); \
    } while (0)
/* A block with a scope, which has the id as an argument. */
#define SCOPED(name, id, ...)                \
    do {                                     \
        struct truth truth_ = {now(), 0, 0}; \
        {                                    \
            TRACEBPF_SCOPE(name);            \
            truth_.inside = now();           \
            work();                          \
            __VA_ARGS__;                     \
            TRACEBPF_ARG_INT("id", id);      \
            truth_.last = now();             \
        }                                    \
        tell(name, id, &truth_);             \
    } while (0)

#endif
