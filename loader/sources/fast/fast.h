/* --fast: takes over the pools of traced processes, and feeds their markers to the builder. */
#ifndef LOADER_SOURCES_FAST_FAST_H
#define LOADER_SOURCES_FAST_FAST_H

#include "lib/spans/builder.h"
#include "loader/bpf/program.h"
#include "loader/bpf/ring.h"

struct fast;

/* Where the markers go. */
struct feed {
    struct builder *const *builder; /* set by the first poll */
    bool (*may_continue)(void *context);
    void *context;
    const bool *may_ask_seldom; /* every few markers, and not after each */
    bool *stopped;
};

/* Returns 0 or a negative errno; call fast_free() either way. */
int fast_start(struct fast **started, const struct program *program, struct ring *ring,
               struct feed feed);

/* Begins a round: looks at the pools. Returns the time before which all their markers are seen. */
uint64_t fast_poll(struct fast *fast);
/* Takes what comes before one of the kernel's records. Returns whether that was ours alone. */
bool fast_meet(struct fast *fast, const void *record);
/* For when the kernel's ring holds nothing earlier than `time`. */
void fast_advance(struct fast *fast, uint64_t time);
/* Once markers are off and the ring is empty: takes the rest. */
void fast_finish(struct fast *fast);

/* How many were stamped in their processes but lost, for want of room in the kernel's ring. */
uint64_t fast_lost(const struct fast *fast);
/* How many markers were stamped in their processes. */
uint64_t fast_markers(const struct fast *fast);

void fast_free(struct fast *fast);

#endif
