// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Keeps the set of targets true through fork, exec and exit, and at the loader's request.
 *
 * From 7.0 a tracepoint's program can be preempted, and the kernel skips it for every other task on
 * that CPU until it has finished. Only hooks that run with interrupts off are sure to run. The one
 * for forks does, and clears what a skipped exit has left at the new task's address or PID. A
 * skipped exec is noticed at the next marker or fork, and loader/attach/membership.c does the rest.
 */
#include "bpf/preemption.h"
#include "bpf/transitions.h"

static __always_inline void retire_process(struct traced_process *process, __u32 pid, __u64 now)
{
    process->exited_at = now;
    bpf_map_update_elem(&departed, &pid, process, BPF_NOEXIST);
    end_process(process, pid, now, false);
}

static __always_inline void note_child(__u32 pid, const struct traced_process *parent)
{
    struct traced_process *process;

    __sync_fetch_and_add(&shared.forks, 1);
    if (!shared.follow)
        return;
    process = add_process(pid, parent->paused);
    if (process)
        process->exec_id = parent->exec_id;
    else
        __sync_fetch_and_add(&shared.unfollowed, 1);
}

/* Runs in the parent, before the child can, and unlike sched_process_fork with interrupts off. */
SEC("tp_btf/sched_wakeup_new")
int on_fork(const __u64 *ctx)
{
    struct task_struct *child = (struct task_struct *)ctx[0];
    __u32 pid = visible_pid(bpf_get_current_task_btf());
    struct traced_process *parent = current_process(pid);
    struct traced_process *former;
    __u64 now = bpf_ktime_get_ns();

    end_thread(child, now, true);
    forget_serial(child);
    if (BPF_CORE_READ(child, group_leader) != child) {
        if (settings.fast && parent && is_raw_thread(child))
            parent->has_raw_thread = true;
        return 0;
    }
    pid = visible_id(child);
    former = bpf_map_lookup_elem(&processes, &pid);
    if (former)
        end_process(former, pid, now, false);
    bpf_map_delete_elem(&departed, &pid);
    if (settings.selectors)
        select_child(child, pid, parent);
    else if (parent)
        note_child(pid, parent);
    return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 pid = visible_id(task);
    struct traced_process *process = bpf_map_lookup_elem(&processes, &pid);

    stay_on_task_stack(ctx);
    if (settings.selectors && !process)
        process = select_late(task, pid);
    if (process)
        note_exec(process, pid, bpf_ktime_get_ns());
    else if (pid && runs_adopted_file(task))
        add_process(pid, shared.start_paused);
    return 0;
}

SEC("raw_tp/sched_process_exit")
int on_task_exit(void *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 pid = visible_pid(task);
    __u64 now = bpf_ktime_get_ns();
    struct traced_process *process;

    stay_on_task_stack(ctx);
    end_thread(task, now, false);
    process = bpf_map_lookup_elem(&processes, &pid);
    if (!process)
        return 0;
    bool ends_group = BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT;
    if (ends_group)
        process->wait_status = BPF_CORE_READ(task, signal, group_exit_code);
    if (BPF_CORE_READ(task, signal, live.counter) == 0)
        retire_process(process, pid, now);
    else if (ends_group)
        process->is_exiting = true;
    else if (BPF_CORE_READ(task, group_leader) == task)
        process->leader_exit = now;
    return 0;
}

/* SIGKILL without a group exit only ends the other threads of one that calls exec. */
static __always_inline bool is_fatal(__u32 signal, const struct k_sigaction *action, __u32 flags)
{
    bool spares =
        signal == SIGKILL || signal == SIGWINCH || (signal >= SIGCHLD && signal <= SIGURG);
    void *handler = NULL;

    bpf_core_read(&handler, sizeof handler, &action->sa.sa_handler);
    return !spares && !(flags & SIGNAL_UNKILLABLE) && !handler;
}

/* Runs with interrupts off, so a fatal signal is recorded even if the exit hook is skipped. */
SEC("raw_tp/signal_deliver")
int on_signal(struct bpf_raw_tracepoint_args *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 flags = BPF_CORE_READ(task, signal, flags);
    __u32 status = ctx->args[0];

    stay_on_task_stack(ctx);
    if (flags & SIGNAL_GROUP_EXIT)
        status = BPF_CORE_READ(task, signal, group_exit_code);
    else if (!is_fatal(status, (const void *)ctx->args[2], flags))
        return 0;
    __u32 pid = visible_pid(task);
    struct traced_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process)
        process->wait_status = status;
    return 0;
}

/* Fires at each of the many steps that take a CPU online or offline. */
SEC("raw_tp/cpuhp_exit")
int on_cpu_change(void)
{
    __sync_fetch_and_add(&shared.cpu_changes, 1);
    return 0;
}

static long note_mapped_inode(struct task_struct *task, struct vm_area_struct *area, void *unused)
{
    (void)task;
    (void)unused;
    shared.inodes[0] = (__u64)BPF_CORE_READ(area, vm_file, f_inode);
    return 0;
}

/* On overlayfs the mapped inode, on which uprobes sit, differs from the opened one. */
static __always_inline long find_inodes(__u64 address, __u32 descriptor)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct file **table = BPF_CORE_READ(task, files, fdt, fd);
    struct file *file = NULL;

    bpf_probe_read_kernel(&file, sizeof(void *), table + descriptor);
    shared.inodes[1] = (__u64)BPF_CORE_READ(file, f_inode);
    return bpf_find_vma(task, address, note_mapped_inode, NULL, 0);
}

static __always_inline void widen_process(struct traced_process *process)
{
    process->wide = true;
    if (shared.links_need_leader)
        __sync_fetch_and_add(&process->losses, 1);
    raise_epoch();
}

/* Never attached: the loader runs it. Returns 0 on success. */
SEC("raw_tp")
int control(struct bpf_raw_tracepoint_args *ctx)
{
    __u64 request = ctx->args[0];
    __u32 pid = ctx->args[1];
    struct traced_process *process;

    stay_on_task_stack(ctx);
    if (request == CONTROL_INODES)
        return find_inodes(ctx->args[1], ctx->args[2]) != 0;
    if (request == CONTROL_FLAGS)
        return BPF_CORE_READ(bpf_get_current_task_btf(), thread_info.flags);
    if (settings.selectors && request == CONTROL_ROOT_CGROUPS) {
        struct task_struct *task = bpf_get_current_task_btf();

        shared.root_cgroups = (__u64)BPF_CORE_READ(task, nsproxy, cgroup_ns, root_cset);
        return 0;
    }
    process = request == CONTROL_ADD ? add_process(pid, shared.start_paused)
                                     : bpf_map_lookup_elem(&processes, &pid);
    if (!process)
        return 1;
    if (request == CONTROL_ADD)
        process->announced = process->is_descendant = true;
    if (request == CONTROL_REMOVE)
        end_process(process, pid, bpf_ktime_get_ns(), false);
    if (request == CONTROL_EXITED && process->serial == ctx->args[2])
        retire_process(process, pid, bpf_ktime_get_ns());
    if (request == CONTROL_LEADER_EXITED && !process->leader_exit && !process->is_exiting)
        process->leader_exit = ctx->args[2];
    if (request == CONTROL_WIDEN)
        widen_process(process);
    return 0;
}
