#include "loader/attach/coverage.h"

#include "lib/base/units.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <errno.h>

#define POLL_EVERY (100 * MILLISECOND)

/* Returns the arming if it is in place. */
static const struct arming *arm(struct coverage *coverage, struct module *module, pid_t pid)
{
    bool is_new = !module_arming(module, pid, true);
    const struct arming *arming = coverage_arm(coverage, module, pid, true);

    if (is_new && arming->error && arming->error != -ESRCH)
        notices_post(&coverage->notices, pid, 0, clock_now(), TO_THE_END, module->path,
                     "could not be attached to");
    return arming->error ? NULL : arming;
}

void hot_cover_mapping(struct coverage *coverage, struct module *module,
                       const struct mapping *mapping)
{
    uint64_t mapped = mapping->time ? mapping->time : coverage->scan_time;
    const struct arming *arming = arm(coverage, module, mapping->pid);
    uint64_t armed = arming ? arming->time : clock_now();

    /* The report of a fork covers what the child mapped in the meantime. */
    if (coverage->start && !module->is_withheld && armed > coverage->start && armed > mapped &&
        !(arming && arming->forked))
        notices_post(&coverage->notices, mapping->pid, 0, mapped, armed, mapping->path,
                     "was mapped before its per-process probes were attached");
    if (arming && !mapping->time && !modules_landed(&coverage->modules, module, arming, mapping))
        notices_post(
            &coverage->notices, mapping->pid, 0, mapped, TO_THE_END, mapping->path,
            "did not take its per-process probes; trace it with -x, or restart the process");
}

void hot_cover_targets(struct coverage *coverage, struct module *module)
{
    uint32_t pid;
    size_t count = 0;

    /* The walk starts again if a process leaves under it. */
    for (void *key = NULL; count++ < 2 * (size_t)MAX_PROCESSES &&
                           bpf_map_get_next_key(coverage->program->processes, key, &pid) == 0;
         key = &pid)
        arm(coverage, module, (pid_t)pid);
}

/* The child may map any of the files by the time that we could look, so it gets them all. */
void hot_cover_child(void *context, pid_t parent, pid_t child, uint64_t time)
{
    struct coverage *coverage = context;
    const volatile struct shared *shared = coverage->program->shared;
    struct links stale = {0};
    bool is_late = false;

    /* The fork can be seen before BPF has made the child a target, so ask about the parent. */
    if (!coverage->modules.hot_apart || !shared->follow || !coverage_has(coverage, parent) ||
        (coverage->start && time > shared->until))
        return;
    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        struct arming *arming = module_arming(module, child, true);

        if (!module->hot_count || module->guard == GUARD_YIELDED)
            continue;
        if (arming && arming->time < time)
            module_disarm(module, arming, &stale); /* Its PID has been reused. */
        arm(coverage, module, child);
        arming = module_arming(module, child, true);
        if (arming)
            arming->forked = true;
        is_late = true;
    }
    if (is_late && coverage->start)
        notices_post(&coverage->notices, child, 0, time, clock_now(), "",
                     "it was forked before its per-process probes were attached");
    if (stale.count)
        links_close_later(&stale);
}

/* Links for a PID hang on its main thread, which also goes when another thread calls exec. */
static void check_arming(struct coverage *coverage, struct module *module, struct arming *arming,
                         struct links *closing, bool is_last)
{
    struct traced_process state = {0};
    struct process_info info;
    /* A new child may have yet to become a target, and with selectors a process can cease to be. */
    bool is_gone = !program_is_target(coverage->program, arming->pid, &state) &&
                   (!proc_info(arming->pid, &info) ||
                    (coverage->target->selectors && clock_now() - arming->time > SECOND));

    if (is_gone)
        program_was_target(coverage->program, arming->pid, &state);
    if (state.leader_exit && (is_gone || is_last))
        notices_post(
            &coverage->notices, arming->pid, 0, state.leader_exit, clock_now(), module->path,
            "may have lost its per-process probes when the main thread exited; -x keeps them");
    if (is_gone && !is_last)
        module_disarm(module, arming, closing);
}

void hot_poll(struct coverage *coverage, bool is_last)
{
    struct links closing = {0};
    uint64_t now = clock_now();

    if (!is_last && now - coverage->polled_at < POLL_EVERY)
        return;
    coverage->polled_at = now;
    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        for (struct arming *arming = module->armings, *next; arming; arming = next) {
            next = arming->next;
            if (arming->hot)
                check_arming(coverage, module, arming, &closing, is_last);
        }
    }
    if (closing.count)
        links_close_later(&closing);
}
