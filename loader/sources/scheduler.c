#include "loader/sources/scheduler.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/symbols/resolver.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <unistd.h>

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

static void add_stack(void *builder, uint32_t thread, uint32_t pid, uint64_t time, struct text text)
{
    struct event event = {.kind = EVENT_STACK,
                          .thread = thread,
                          .time = time,
                          .pid = pid,
                          .number = (text.size + TEXT_MAX_BYTES - 1) / TEXT_MAX_BYTES};

    for (size_t at = 0; event.number-- > 0; at += TEXT_MAX_BYTES) {
        event.text = (struct text){text.data + at, event.number ? TEXT_MAX_BYTES : text.size - at};
        builder_add(builder, &event);
    }
}

void scheduler_deliver(struct scheduler *scheduler, struct builder *builder)
{
    if (!scheduler->program)
        return;
    uint64_t lost = scheduler->program->shared->switches_lost;

    if (lost != scheduler->losses_told) {
        uint64_t now = clock_now();

        builder_add(builder, &(struct event){.kind = EVENT_SWITCH_GAP,
                                             .time = now,
                                             .until = now,
                                             .number = lost - scheduler->losses_told});
        scheduler->losses_told = lost;
    }
    if (!scheduler->resolver)
        return;
    resolver_note_cpus(scheduler->resolver, scheduler->program->shared->cpu_changes);
    scheduler->resolved_until = resolver_deliver(scheduler->resolver, add_stack, builder);
}

/* No wake-up may ever send their stacks, and a deadlock is among the best reasons to want one. */
static void add_blocked(struct scheduler *scheduler, struct builder *builder, enum event_kind kind,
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
        builder_add(builder, &(struct event){.kind = kind,
                                             .thread = thread,
                                             .time = stack.time,
                                             .number = kind == EVENT_STACK,
                                             .pid = stack.pid,
                                             .until = now});
        resolver_add(scheduler->resolver, &stack);
    }
}

void scheduler_ask_blocked(struct scheduler *scheduler, struct builder *builder, uint64_t now)
{
    /* An empty first part tells the builder that the stack is on its way. */
    if (scheduler->resolver)
        add_blocked(scheduler, builder, EVENT_STACK, now);
}

void scheduler_finish(struct scheduler *scheduler, struct builder *builder, uint64_t end)
{
    scheduler_deliver(scheduler, builder);
    if (!scheduler->resolver)
        return;
    add_blocked(scheduler, builder, EVENT_WAIT, end);
    resolver_finish(scheduler->resolver, add_stack, builder);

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
