/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What an exec, an exit or a selector does to the state of threads and processes. The kernel may
 * skip the hooks for both (see lifecycle.bpf.c), so other programs call these too, when they find
 * the state outdated.
 */
#ifndef BPF_TRANSITIONS_H
#define BPF_TRANSITIONS_H

#include "bpf/selectors.h"

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, JOINS_SIZE);
} joins SEC(".maps");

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
    if (!settings.selectors || !__sync_lock_test_and_set(&thread->has_left, true))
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
static __noinline void end_process(const struct traced_process *process, __u32 pid, __u64 now,
                                   bool runs_on)
{
    struct thread_record record = {.kind = RECORD_PROCESS_EXIT,
                                   .is_late = runs_on,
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
    __sync_fetch_and_add(&shared.departures, 1);
    /* The loader sleeps long while no marker fires, but should end with its last target. */
    void *nothing = !settings.selectors && shared.targets <= 0 && shared.sleeping
                        ? bpf_ringbuf_reserve(&ring, sizeof(__u64), 0)
                        : NULL;
    if (nothing)
        bpf_ringbuf_discard(nothing, wake_now());
}

static __always_inline bool is_selected(const struct traced_process *process)
{
    return process->is_named || process->is_in_cgroup || process->is_descendant;
}

/* Makes a process that matches a selector a target. Returns NULL if it cannot be one. */
static __noinline struct traced_process *join(struct task_struct *task, __u32 pid, bool paused)
{
    if (!pid || BPF_CORE_READ(task, flags) & PF_KTHREAD || pid == shared.own_pid ||
        visible_pid(BPF_CORE_READ(task, real_parent)) == shared.own_pid)
        return NULL;

    struct traced_process *process = add_process(pid, paused);
    if (!process)
        __sync_fetch_and_add(&shared.unfollowed, 1);
    if (!process || BPF_CORE_READ(task, signal, live.counter))
        return process;
    /* It is past the hook that would remove it. */
    if (!bpf_map_delete_elem(&processes, &pid))
        __sync_fetch_and_add(&shared.targets, -1);
    return NULL;
}

static __always_inline void send_join(__u32 pid, __u64 time)
{
    if (bpf_ringbuf_output(&joins, &(struct join_record){time, pid}, sizeof(struct join_record),
                           BPF_RB_FORCE_WAKEUP))
        __sync_fetch_and_add(&shared.joins_lost, 1);
}

/* For a process whose name matches. Returns whether it has become a target. */
static __always_inline bool select_by_name(struct task_struct *task, __u32 pid)
{
    struct traced_process *before = bpf_map_lookup_elem(&processes, &pid);
    struct traced_process *process = before ?: join(task, pid, shared.start_paused);

    if (process)
        process->is_named = true;
    return process && !before;
}

/* A thread with markers may be inside one, so it removes its state itself: at its next, or its
 * exit.
 */
static __noinline void leave_thread(struct task_struct *task)
{
    __u64 key = 0;

    bpf_probe_read_kernel(&key, sizeof key, &task); /* as a number, whatever `task` is */

    struct traced_thread *thread = bpf_map_lookup_elem(&threads, &key);
    if (!thread)
        return;

    struct thread_record record = thread->record;
    if (__sync_lock_test_and_set(&thread->has_left, true))
        return;
    record.kind = RECORD_THREAD_EXIT;
    record.time = bpf_ktime_get_ns();
    record.is_late = true;
    send_exit(&record);
    if (settings.stacks)
        free_block(record.thread);
    if (record.is_unmarked)
        bpf_map_delete_elem(&threads, &key);
    forget_serial_at(key);
}

struct leave_walk {
    struct list_head *head, *at;
};

static long leave_next_thread(__u32 step, struct leave_walk *walk)
{
    struct list_head *at = walk->at;

    (void)step;
    walk->at = BPF_CORE_READ(at, next);
    if (!walk->at || walk->at == walk->head)
        return 1;
    leave_thread((void *)walk->at - bpf_core_field_offset(struct task_struct, thread_node));
    return 0;
}

/* For a process that runs on, but no longer matches a selector. */
static __noinline void leave(struct task_struct *task, const struct traced_process *process,
                             __u32 pid)
{
    struct list_head *head = (void *)BPF_CORE_READ(task, signal) +
                             bpf_core_field_offset(struct signal_struct, thread_head);

    end_process(process, pid, bpf_ktime_get_ns(), true);
    bpf_loop(MAX_THREADS, leave_next_thread, &(struct leave_walk){head, head}, 0);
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

    if (settings.selectors)
        process->is_named = matches_name(task, name_of(task));
    if (settings.selectors ? !is_selected(process)
                           : shared.leave_on_exec && !runs_adopted_file(task)) {
        end_thread(task, now, false);
        end_process(process, pid, now, false);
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

/* For the current process, which is no target, in case the hooks for its new name were skipped. */
static __always_inline struct traced_process *select_late(struct task_struct *task, __u32 pid)
{
    if (!matches_name(task, name_of(task)) || !select_by_name(task, pid))
        return NULL;
    send_join(pid, bpf_ktime_get_ns());
    return bpf_map_lookup_elem(&processes, &pid);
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

/* With selectors, these two go before and after that. Inside it, they would not fit the stack. */
static __noinline void prepare_to_admit(struct task_struct *task)
{
    __u32 pid = visible_pid(task);
    __u64 key = (__u64)task;
    const struct traced_thread *thread = bpf_map_lookup_elem(&threads, &key);

    if (thread && thread->has_left)
        end_thread(task, 0, true);
    if (!bpf_map_lookup_elem(&processes, &pid))
        select_late(task, pid);
}

/* Returns false if the thread's process has left in the meantime. */
static __noinline bool confirm_admitted(const struct traced_thread *thread,
                                        struct task_struct *task)
{
    if (bpf_map_lookup_elem(&processes, &thread->record.pid))
        return true;
    leave_thread(task);
    return false;
}

#endif
