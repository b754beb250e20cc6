/* --fast: takes over the pools of traced processes, and turns their markers into events. */
#pragma once

#include "lib/stream/source.h"
#include "loader/bpf/program.h"
#include "loader/bpf/ring.h"
#include "loader/probes/markers.h"

struct fast;

/* Returns 0 or a negative errno; call fast_free() either way. `modules` is by module. */
int fast_start(struct fast **started, const struct program *program, struct ring *ring,
               const struct source_sites *modules);

/*
 * The next five add events to the batch. Those that return whether they are done stop when it is
 * full, and must then be called again once its events have been used.
 */

/* Begins a round: looks at the pools. Returns the time before which all their markers are seen. */
uint64_t fast_poll(struct fast *fast, struct batch *batch);
/* Takes the markers that come before one of the kernel's records. Returns whether it is done. */
bool fast_catch_up(struct fast *fast, const void *record, struct batch *batch);
/* Handles that record. Returns whether it concerns --fast alone. */
bool fast_handle(struct fast *fast, const void *record, struct batch *batch);
/* For when the kernel's ring holds nothing before `time`. Returns whether it is done. */
bool fast_advance(struct fast *fast, uint64_t time, struct batch *batch);
/* Once markers are off and the ring is empty: takes the rest. Returns whether it is done. */
bool fast_finish(struct fast *fast, struct batch *batch);

/* How many were stamped in their processes but lost, for want of space in the kernel's ring. */
uint64_t fast_lost(const struct fast *fast);
/* How many markers were stamped in their processes. */
uint64_t fast_markers(const struct fast *fast);
void fast_free(struct fast *fast);

/* Between rounds, once a module's id has been freed. Takes NULL too. */
void fast_forget_markers(struct fast *fast);
