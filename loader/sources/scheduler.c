#include "loader/sources/scheduler.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/symbols/resolver.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#define MAX_STEPS (2 * MAX_BLOCKED)

int scheduler_start(struct scheduler *scheduler, const struct program *program,
                    uint64_t stack_threshold)
{
    scheduler->program = program;
    program->shared->sched = true;
    program->shared->stack_threshold = stack_threshold;
    int error = program_hook_scheduler(program, &scheduler->hooks);
    if (error || !stack_threshold)
        return error;
    return resolver_start(&scheduler->resolver,
                          bpf_object__find_map_fd_by_name(program->object, "stack_ring"),
                          program->processes);
}

void scheduler_deliver(struct scheduler *scheduler, struct batch *batch)
{
    if (!scheduler->program)
        return;
    uint64_t lost = scheduler->program->shared->switches_lost;

    if (lost != scheduler->losses_reported) {
        uint64_t now = clock_now();

        batch_add_copy(batch, &EVENT(EVENT_SCHED_GAP, 0, now,
                                     .gap = {lost - scheduler->losses_reported, now}));
        scheduler->losses_reported = lost;
    }
    if (scheduler->resolver)
        scheduler->resolved_until =
            resolver_deliver(scheduler->resolver, scheduler->program->shared->cpu_changes, batch);
}

/* No wake-up may ever send their stacks, and a deadlock is among the best reasons to want one. */
static void add_blocked(struct scheduler *scheduler, struct batch *batch, enum event_kind kind,
                        uint64_t now)
{
    const struct program *program = scheduler->program;
    int map = bpf_object__find_map_fd_by_name(program->object, "blocked");
    struct stack_record stack;
    uint32_t thread;
    void *key = NULL;

    /* The walk starts again whenever its key is deleted, so it needs a bound. */
    for (int step = 0; step < MAX_STEPS && bpf_map_get_next_key(map, key, &thread) == 0; step++) {
        key = &thread;
        if (bpf_map_lookup_elem(map, &thread, &stack) ||
            stack.time + program->shared->stack_threshold > now)
            continue;

        struct event event = EVENT(kind, thread, stack.time);
        if (kind == EVENT_WAIT)
            event.wait.until = now;
        else
            event.stack.pid = stack.pid;
        batch_add(batch, &event);
        resolver_add(scheduler->resolver, &stack);
    }
}

void scheduler_ask_blocked(struct scheduler *scheduler, struct batch *batch, uint64_t now)
{
    if (scheduler->resolver)
        add_blocked(scheduler, batch, EVENT_STACK_PENDING, now);
}

void scheduler_finish(struct scheduler *scheduler, struct batch *batch, uint64_t end)
{
    scheduler_deliver(scheduler, batch);
    if (!scheduler->resolver)
        return;
    add_blocked(scheduler, batch, EVENT_WAIT, end);
    resolver_finish(scheduler->resolver, batch);

    uint64_t unwatched = scheduler->program->shared->unwatched_blocks;
    if (unwatched)
        log_warn("--stacks missed %s block%s, as over %d threads were blocked at once; trace fewer",
                 format_count(unwatched).text, plural(unwatched), MAX_BLOCKED);
}

void scheduler_close(struct scheduler *scheduler)
{
    links_close(&scheduler->hooks);
    resolver_close(scheduler->resolver);
    *scheduler = (struct scheduler){0};
}
