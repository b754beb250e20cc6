/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What an exec or an exit does to the state of threads and processes. The kernel may skip the hooks
 * for both (see lifecycle.bpf.c), so other programs call these too, when they find the state
 * outdated.
 */
#ifndef BPF_TRANSITIONS_H
#define BPF_TRANSITIONS_H

#include "bpf/targets.h"

static __always_inline void send_exit(struct thread_record *record)
{
    if (record->time > shared.until && !record->gap_from)
        return;
    if (bpf_ringbuf_output(&ring, record, sizeof *record, BPF_RB_NO_WAKEUP))
        bpf_ringbuf_output(&overflow, record, sizeof *record, BPF_RB_NO_WAKEUP);
}

/* With `is_late`, the thread has exited at some earlier time, and `task` only has its address. */
static __noinline void end_thread(struct task_struct *task, __u64 now, bool is_late)
{
    __u64 key = (__u64)task;
    struct traced_thread *thread = bpf_map_lookup_elem(&threads, &key);

    if (!thread)
        return;
    if (!is_late)
        name_thread(&thread->record, task);
    thread->record.kind = RECORD_THREAD_EXIT;
    thread->record.time = now;
    thread->record.is_late = is_late;
    send_exit(&thread->record);
    if (settings.stacks)
        free_block(thread->record.thread);
    bpf_map_delete_elem(&threads, &key);
    forget_serial(task);
}

/*
 * Several threads can each find that they are the last. Once one has deleted the entry, the map
 * may give its memory to another process, so it is read first, and only that one reports it.
 */
static __noinline void end_process(const struct traced_process *process, __u32 pid, __u64 now)
{
    struct thread_record record = {.kind = RECORD_PROCESS_EXIT,
                                   .process = process->serial,
                                   .pid = pid,
                                   .wait_status = process->announced ? process->wait_status : 0,
                                   .time = now};
    bool announced = process->announced || process->has_unmarked;

    if (bpf_map_delete_elem(&processes, &pid))
        return;
    if (announced)
        send_exit(&record);
    __sync_fetch_and_add(&shared.targets, -1);
}

static __always_inline bool runs_adopted_file(struct task_struct *task)
{
    __u64 inode = (__u64)BPF_CORE_READ(task, mm, exe_file, f_inode);

    return inode && (inode == shared.adopt_inodes[0] || inode == shared.adopt_inodes[1]);
}

/* The current task, the only one of its process, has called exec. Returns whether it is traced. */
static __noinline bool note_exec(struct traced_process *process, __u32 pid, __u64 now)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 key = (__u64)task;
    struct traced_thread *thread;

    if (shared.leave_on_exec && !runs_adopted_file(task)) {
        end_thread(task, now, false);
        end_process(process, pid, now);
        return false;
    }
    process->exec_id = exec_id_of(task);
    process->markers = process->has_raw_thread = 0;
    process->image++;
    /* No async span may pair across an exec, even if no record tells the loader of it. */
    __sync_fetch_and_add(&process->losses, 1);
    thread = bpf_map_lookup_elem(&threads, &key);
    if (!thread || now > shared.until)
        return true;
    if (!send_thread(thread, task, RECORD_EXEC, now))
        widen_gap(thread, now, now);
    thread->exec_id = thread->record.is_unmarked ? 0 : exec_id_of(task);
    thread->asked_at = 0;
    thread->record.tid = pid; /* A thread that execs takes over the main thread's id. */
    thread->stale = true;
    return true;
}

/* The state of the current process, after any exec that went unseen; NULL if it is no target. */
static __always_inline struct traced_process *current_process(__u32 pid)
{
    struct traced_process *process = bpf_map_lookup_elem(&processes, &pid);
    __u32 exec_id = exec_id_of(bpf_get_current_task_btf());

    if (process && !process->exec_id)
        process->exec_id = exec_id;
    if (process && process->exec_id != exec_id && !note_exec(process, pid, bpf_ktime_get_ns()))
        return NULL;
    return process;
}

/* For a thread's first marker, or its first since an exec. */
static __noinline struct traced_thread *admit_thread(struct task_struct *task, __u64 cookie_bits)
{
    __u32 pid = visible_pid(task);
    struct traced_process *process = current_process(pid);
    __u64 key = (__u64)task;
    struct traced_thread *thread = process ? bpf_map_lookup_elem(&threads, &key) : NULL;

    return thread && !thread->record.is_unmarked ? thread
                                                 : add_thread(task, process, pid, cookie_bits);
}

#endif
