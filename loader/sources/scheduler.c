#include "loader/sources/scheduler.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/sources/stacks/calls.h"
#include "loader/sources/stacks/resolver.h"

#include <bpf/bpf.h>
#include <poll.h>

#define CACHED_UNTRACED 1 /* see bpf/serials.h */
#define MAX_STEPS (2 * MAX_BLOCKED)

int scheduler_start(struct scheduler *scheduler, const struct program *program,
                    uint64_t stack_threshold)
{
    const struct settings *settings = &program->settings;

    scheduler->program = program;
    program->shared->sched = (__u8)settings->sched;
    program->shared->stack_threshold = stack_threshold;
    for (int number = 0; number < MAX_SYSTEM_CALLS; number++)
        program->shared->call_kinds[number] = (__u8)system_call_kind(number);

    int error = program_hook_scheduler(program, &scheduler->hooks);
    if (error || !(settings->stacks || settings->sample_period))
        return error;
    return resolver_start(&scheduler->resolver, program);
}

void scheduler_await_resolver(const struct scheduler *scheduler)
{
    while (scheduler->resolver && !resolver_is_ready(scheduler->resolver))
        poll(NULL, 0, 1);
}

/*
 * A task may be in the cache as untraced, and since have become part of a target. A hook that is
 * running now may still put it there, so the cache is emptied in the next round as well.
 */
static void refresh_serials(struct scheduler *scheduler)
{
    volatile struct shared *shared = scheduler->program->shared;
    uint64_t serial = shared->serial;

    for (size_t i = 0; serial != scheduler->serials_seen[1] && i < COUNT_OF(shared->serials); i++) {
        if ((uint32_t)shared->serials[i] == CACHED_UNTRACED)
            shared->serials[i] = 0;
    }
    scheduler->serials_seen[1] = scheduler->serials_seen[0];
    scheduler->serials_seen[0] = serial;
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
    if (scheduler->program->settings.stacks)
        refresh_serials(scheduler);
    sampler_poll(&scheduler->sampler, batch);
    if (scheduler->resolver)
        scheduler->resolved_until =
            resolver_deliver(scheduler->resolver, scheduler->program->shared->cpu_changes, batch);
}

void scheduler_set_idle(const struct scheduler *scheduler, bool is_idle)
{
    if (scheduler->resolver)
        resolver_set_idle(scheduler->resolver, is_idle);
}

/* No wake-up may ever send their stacks, and a deadlock is among the best reasons to want one. */
static void add_blocked(struct scheduler *scheduler, struct batch *batch, enum event_kind kind,
                        uint64_t now)
{
    const struct program *program = scheduler->program;
    int map = program->blocked;
    struct stack_record stack;
    uint32_t thread;
    void *key = NULL;

    /* The walk starts again whenever its key is deleted, so it needs a bound. */
    for (int step = 0; step < MAX_STEPS && bpf_map_get_next_key(map, key, &thread) == 0; step++) {
        key = &thread;
        if (bpf_map_lookup_elem(map, &thread, &stack) || !stack.time ||
            stack.time + program->shared->stack_threshold > now)
            continue;

        struct event event = EVENT(kind, thread, stack.time);
        if (kind == EVENT_WAIT)
            event.wait.until = now;
        else
            event.stack.pid = stack.task.pid;
        batch_add(batch, &event);
        resolver_add_blocked(scheduler->resolver, &stack);
    }
    resolver_look_at_blocked(scheduler->resolver, now);
}

void scheduler_ask_blocked(struct scheduler *scheduler, struct batch *batch, uint64_t now)
{
    if (scheduler->resolver && scheduler->program->settings.stacks)
        add_blocked(scheduler, batch, EVENT_STACK_PENDING, now);
}

void scheduler_finish(struct scheduler *scheduler, struct batch *batch, uint64_t end)
{
    scheduler_deliver(scheduler, batch);
    if (!scheduler->resolver)
        return;
    sampler_stop(&scheduler->sampler);
    if (scheduler->program->settings.stacks)
        add_blocked(scheduler, batch, EVENT_WAIT, end);
    resolver_finish(scheduler->resolver, batch);

    uint64_t unwatched = scheduler->program->shared->unwatched_blocks;
    if (unwatched)
        log_warn("--stacks missed %s block%s, as it watches at most %d threads, and those without "
                 "markers only among the first %d; trace fewer",
                 format_count(unwatched).text, plural(unwatched), MAX_BLOCKED,
                 MAX_BLOCKED - RESERVED_FOR_MARKED);
}

void scheduler_close(struct scheduler *scheduler)
{
    sampler_stop(&scheduler->sampler);
    links_close(&scheduler->hooks);
    resolver_close(scheduler->resolver);
    *scheduler = (struct scheduler){0};
}
