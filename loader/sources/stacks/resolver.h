/* Turns stacks into events in a thread of its own, so that no file can hold up the drain. */
#pragma once

#include "bpf/sched_record.h"
#include "lib/stream/source.h"
#include "loader/bpf/program.h"

struct resolver;

/* Returns 0 or a negative errno. */
int resolver_start(struct resolver **started, const struct program *program);
/* Until then it would not keep up with short-lived processes. */
bool resolver_is_ready(const struct resolver *resolver);
/* Takes the record of a thread that is still blocked, which so does not come through the ring. */
void resolver_add_blocked(struct resolver *resolver, const struct stack_record *stack);
/* Has those resolved as waits that last until then, and looks for deadlocks. */
void resolver_look_at_blocked(struct resolver *resolver, uint64_t until);
/*
 * Adds the events that are ready. Returns a time before which no more are to come.
 * `cpu_changes` is as for watch_read(), and is passed by value since the thread may outlive BPF.
 */
uint64_t resolver_deliver(struct resolver *resolver, uint64_t cpu_changes, struct batch *batch);

/* Likewise, but waits a while for the rest. */
void resolver_finish(struct resolver *resolver, struct batch *batch);

/* Takes NULL too. */
void resolver_close(struct resolver *resolver);

/* As scheduler_set_idle(). */
void resolver_set_idle(struct resolver *resolver, bool is_idle);
