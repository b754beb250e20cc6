// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * --name, --cgroup and --unit: makes a process a target for as long as it matches. The kernel
 * decides that, so a service that restarts is traced from its first marker.
 *
 * The hooks for forks and for moves between cgroups run with interrupts off, and are never skipped.
 * Those for a new name can be (see lifecycle.bpf.c), so a first marker also checks the name, and
 * the loader scans again if the kernel has counted a miss.
 */
#include "bpf/preemption.h"
#include "bpf/transitions.h"

static __always_inline void set_hierarchy(struct traced_process *process, __s64 hierarchy)
{
    process->is_in_cgroup = hierarchy != NO_HIERARCHY;
    process->hierarchy = hierarchy == NO_HIERARCHY ? 0 : hierarchy;
}

/* For a new process. `parent` is NULL if that is no target. */
static __noinline void select_child(struct task_struct *child, __u32 pid,
                                    const struct traced_process *parent)
{
    struct task_struct *task = bpf_get_current_task_btf();
    bool is_named = (parent && parent->is_named) || matches_name(child, name_of(child));
    bool is_descendant = parent && shared.selects_descendants;
    __s64 hierarchy = parent && parent->is_in_cgroup ? parent->hierarchy : NO_HIERARCHY;

    if (cgroups_of(child) != cgroups_of(task) || !visible_pid(task))
        hierarchy = match_cgroups(child);
    if (!is_named && !is_descendant && hierarchy == NO_HIERARCHY)
        return;

    struct traced_process *process =
        join(child, pid, parent ? parent->paused : shared.start_paused);
    if (!process)
        return;
    process->is_named = is_named;
    process->is_descendant = is_descendant;
    set_hierarchy(process, hierarchy);
    process->exec_id = parent ? parent->exec_id : 0;
    if (!parent)
        send_join(pid, bpf_ktime_get_ns());
}

/* `time` is for its join_record. Returns whether the process has become a target. */
static __noinline bool select_by_cgroup(struct task_struct *task, __u32 pid, __u64 time)
{
    __s64 hierarchy = match_cgroups(task);
    struct traced_process *process = bpf_map_lookup_elem(&processes, &pid);
    bool is_new = !process && hierarchy != NO_HIERARCHY;

    if (is_new)
        process = join(task, pid, shared.start_paused);
    if (!process)
        return false;
    set_hierarchy(process, hierarchy);
    if (is_new)
        send_join(pid, time);
    else if (!is_selected(process))
        leave(task, process, pid);
    return is_new;
}

/* Runs once the task has moved. A process goes by the cgroup of its main thread. */
SEC("?raw_tp/cgroup_attach_task")
int on_cgroup_move(struct bpf_raw_tracepoint_args *ctx)
{
    struct task_struct *task = (struct task_struct *)ctx->args[2];
    __u32 pid = visible_pid(task);

    stay_on_task_stack(ctx);
    select_by_cgroup(task, pid, bpf_ktime_get_ns());

    struct traced_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process && process->has_sent_cgroup) {
        process->has_sent_cgroup = false;
        raise_epoch();
    }
    return 0;
}

/* An exec renames its process before it maps anything, so the loader sees a target's mappings. */
SEC("?raw_tp/task_rename")
int on_rename(struct bpf_raw_tracepoint_args *ctx)
{
    struct task_struct *task = (struct task_struct *)ctx->args[0];
    bool is_exec = BPF_CORE_READ_BITFIELD_PROBED(task, in_execve);

    stay_on_task_stack(ctx);
    if (BPF_CORE_READ(task, group_leader) != task)
        return 0;

    __u32 pid = visible_id(task);
    if (matches_name(task, (const char *)ctx->args[1])) {
        if (select_by_name(task, pid) && !is_exec)
            send_join(pid, bpf_ktime_get_ns());
        return 0;
    }

    /* A daemon that only changes its title stays a target. */
    struct traced_process *process = is_exec ? bpf_map_lookup_elem(&processes, &pid) : NULL;
    if (process)
        process->is_named = false;
    if (process && !is_selected(process))
        leave(task, process, pid);
    return 0;
}

/* Finds the processes that match already. */
SEC("?iter/task")
int scan_selected(struct bpf_iter__task *ctx)
{
    struct task_struct *task = ctx->task;

    stay_on_task_stack(ctx);
    if (!task || task->pid != task->tgid)
        return 0;

    __u32 pid = visible_id(task);
    if (matches_name(task, name_of(task)) && select_by_name(task, pid))
        send_join(pid, 0);
    /* A move just before the process became a target has found nothing to remove. */
    if (select_by_cgroup(task, pid, 0))
        select_by_cgroup(task, pid, 0);
    return 0;
}
