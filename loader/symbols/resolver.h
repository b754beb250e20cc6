/* Turns stacks into text in a thread of its own, so that no file can hold up the drain. */
#pragma once

#include "bpf/sched_record.h"
#include "lib/stream/source.h"

struct resolver;

/* Takes two BPF maps: the ring of stacks, and the targets. Returns 0 or a negative errno. */
int resolver_start(struct resolver **started, int ring, int targets);
/* For a stack that does not come through the ring. */
void resolver_add(struct resolver *resolver, const struct stack_record *stack);
/*
 * Adds an EVENT_STACK for each that is ready. Returns a time before which no more are to come.
 * `cpu_changes` is as for watch_read(), and is passed by value since the thread may outlive BPF.
 */
uint64_t resolver_deliver(struct resolver *resolver, uint64_t cpu_changes, struct batch *batch);

/* Likewise, but waits a while for the rest. */
void resolver_finish(struct resolver *resolver, struct batch *batch);

/* Takes NULL too. */
void resolver_close(struct resolver *resolver);
