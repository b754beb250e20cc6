/* Turns stacks into text in a thread of its own, so that no file can hold up the drain. */
#ifndef LOADER_SYMBOLS_RESOLVER_H
#define LOADER_SYMBOLS_RESOLVER_H

#include "bpf/sched_record.h"
#include "lib/base/text.h"

struct resolver;

/* Takes two BPF maps: the ring of stacks, and the targets. Returns 0 or a negative errno. */
int resolver_start(struct resolver **started, int ring, int targets);
/* For a stack that does not come through the ring. */
void resolver_add(struct resolver *resolver, const struct stack_record *stack);
/* `text` has a line for each frame, innermost first. The rest is from the stack's record. */
typedef void stack_visitor(void *context, uint32_t thread, uint32_t pid, uint64_t time,
                           struct text text);

/* Visits the stacks that are ready. Returns a time before which no more are to come. */
uint64_t resolver_deliver(struct resolver *resolver, stack_visitor *visit, void *context);

/* Likewise, but waits a while for the rest. */
void resolver_finish(struct resolver *resolver, stack_visitor *visit, void *context);

/* Takes NULL too. */
void resolver_close(struct resolver *resolver);

/* Passes on the kernel side's count, which the thread may outlive. */
void resolver_note_cpus(struct resolver *resolver, uint64_t cpu_changes);

#endif
