/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Keeps the set of targets true through fork, exec and exit, and at the loader's request. */
#ifndef BPF_LIFECYCLE_H
#define BPF_LIFECYCLE_H

#include "bpf/leases.h"

static __always_inline void send_exit(struct thread_record *record)
{
    if (record->time > shared.until && !record->gap_from)
        return;
    if (bpf_ringbuf_output(&ring, record, sizeof *record, BPF_RB_NO_WAKEUP))
        bpf_map_push_elem(&overflow, record, 0);
}

static __noinline void end_thread(struct task_struct *task, __u64 now)
{
    __u64 key = (__u64)task;
    struct thread_state *thread = bpf_map_lookup_elem(&threads, &key);

    if (!thread)
        return;
    describe_thread(&thread->record, task, RECORD_THREAD_EXIT, now);
    send_exit(&thread->record);
    bpf_map_delete_elem(&threads, &key);
    forget_serial();
}

static __noinline void end_process(struct process_state *process, __u32 pid, __u64 now)
{
    struct thread_record record = {
        .kind = RECORD_PROCESS_EXIT, .process = process->serial, .time = now};

    if (process->announced)
        send_exit(&record);
    remove_process(pid);
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
    struct task_struct *child = (struct task_struct *)ctx->args[1];
    struct process_state *parent;
    __u32 pid;

    if (BPF_CORE_READ(child, group_leader) != child) {
        if (settings.fast)
            mind_thread(child);
        return 0;
    }
    pid = visible_pid((struct task_struct *)ctx->args[0]);
    parent = bpf_map_lookup_elem(&processes, &pid);
    pid = visible_id(child);
    bpf_map_delete_elem(&departed, &pid);
    if (!parent)
        return 0;
    __sync_fetch_and_add(&shared.forks, 1);
    if (shared.follow && !add_process(pid, parent->paused))
        __sync_fetch_and_add(&shared.unfollowed, 1);
    return 0;
}

static __always_inline bool runs_adopted_file(struct task_struct *task)
{
    __u64 inode = (__u64)BPF_CORE_READ(task, mm, exe_file, f_inode);

    return inode && (inode == shared.adopt_inodes[0] || inode == shared.adopt_inodes[1]);
}

SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
    struct task_struct *task = (struct task_struct *)ctx->args[0];
    __u32 pid = visible_id(task);
    struct process_state *process = bpf_map_lookup_elem(&processes, &pid);
    __u64 key = (__u64)task;
    __u64 now = bpf_ktime_get_ns();
    struct thread_state *thread;

    if (!process) {
        if (pid && runs_adopted_file(task))
            add_process(pid, shared.start_paused);
        return 0;
    }
    if (shared.leave_on_exec && !runs_adopted_file(task)) {
        end_thread(task, now);
        end_process(process, pid, now);
        return 0;
    }
    process->markers = process->has_raw_thread = 0;
    process->image++;
    /* No async span may pair across an exec, even if no record tells the loader of it. */
    __sync_fetch_and_add(&process->losses, 1);
    thread = bpf_map_lookup_elem(&threads, &key);
    if (!thread || now > shared.until)
        return 0;
    if (!send_thread(thread, task, RECORD_EXEC, now))
        widen_gap(thread, now, now);
    thread->asked_at = 0;
    thread->record.tid = pid; /* A thread that execs takes over the main thread's id. */
    thread->stale = true;
    return 0;
}

SEC("raw_tp/sched_process_exit")
int on_task_exit(struct bpf_raw_tracepoint_args *ctx)
{
    struct task_struct *task = (struct task_struct *)ctx->args[0];
    __u32 pid = visible_pid(task);
    struct process_state *process = bpf_map_lookup_elem(&processes, &pid);
    __u64 now = bpf_ktime_get_ns();

    end_thread(task, now);
    if (!process)
        return 0;
    if (BPF_CORE_READ(task, signal, live.counter) == 0) {
        bpf_map_update_elem(&departed, &pid, process, BPF_ANY);
        end_process(process, pid, now);
    } else if (BPF_CORE_READ(task, group_leader) == task &&
               !(BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT)) {
        process->leader_exit = now;
    }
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

/* Never attached: the loader runs it. Returns 0 on success. */
SEC("raw_tp")
int control(struct bpf_raw_tracepoint_args *ctx)
{
    __u64 request = ctx->args[0];
    __u32 pid = ctx->args[1];
    struct process_state *process;

    if (request == CONTROL_INODES)
        return find_inodes(ctx->args[1], ctx->args[2]) != 0;
    if (request == CONTROL_FLAGS)
        return BPF_CORE_READ(bpf_get_current_task_btf(), thread_info.flags);
    if (request == CONTROL_ADD)
        return !add_process(pid, shared.start_paused);
    if (request == CONTROL_REMOVE) {
        remove_process(pid);
        return 0;
    }
    process = bpf_map_lookup_elem(&processes, &pid);
    if (!process)
        return 1;
    process->wide = true;
    if (shared.links_need_leader)
        __sync_fetch_and_add(&process->losses, 1);
    __sync_fetch_and_add(&shared.epoch, 1);
    return 0;
}

#endif
