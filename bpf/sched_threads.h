/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the scheduler's hooks need to know of a task, and how they send their records. */
#ifndef BPF_SCHED_THREADS_H
#define BPF_SCHED_THREADS_H

#include "bpf/targets.h"

static __always_inline struct traced_thread *find_thread(struct task_struct *task)
{
    __u64 key = (__u64)task;
    struct traced_thread *thread = bpf_map_lookup_elem(&threads, &key);

    return settings.selectors && thread && thread->has_left ? NULL : thread;
}

/* `is_switching` is whether it is leaving or getting a CPU. */
static __noinline __u32 look_up_serial(struct task_struct *task, bool is_switching)
{
    struct traced_thread *thread = find_thread(task);

    if (settings.stacks && !thread && is_switching && !(task->flags & PF_EXITING)) {
        __u32 pid = visible_pid(task);
        struct traced_process *process = bpf_map_lookup_elem(&processes, &pid);
        __u64 now = bpf_ktime_get_ns();

        if (process && now > shared.until)
            return 0;
        thread = process ? add_unmarked_thread(task, process, pid, now) : NULL;
    }

    __u32 serial = thread ? thread->record.thread : 0;
    if (is_switching)
        remember_serial(task, serial);
    return serial;
}

/* 0 for a task that is not traced. */
static __always_inline __u32 serial_of(struct task_struct *task, bool is_switching)
{
    __u32 serial;

    return recall_serial(task, &serial) ? serial : look_up_serial(task, is_switching);
}

static __noinline void identify_task(struct task_identity *identity, struct task_struct *task)
{
    const __u64 *name = (const __u64 *)task->comm;
    const __u64 *process_name = (const __u64 *)task->group_leader->comm;

    *identity = (struct task_identity){
        task->tgid, task->pid, {name[0], name[1]}, {process_name[0], process_name[1]}};
    if (shared.pid_namespace == FIRST_PID_NAMESPACE)
        return;

    const struct traced_thread *thread = find_thread(task);
    identity->pid = thread ? thread->record.pid : visible_pid(task);
    identity->tid = thread ? thread->record.tid : visible_id(task);
}

/* A thread without markers has no other occasion to report a new name. */
static __always_inline void redescribe_unmarked(struct traced_thread *thread,
                                                struct task_struct *task, __u64 now)
{
    const __u64 *name = (const __u64 *)task->comm;

    if (thread->record.is_unmarked &&
        (thread->stale || name[0] != thread->record.name[0] || name[1] != thread->record.name[1]))
        send_thread(thread, task, RECORD_THREAD, now);
}

/* Records are written in place, which saves a copy. */
static __always_inline void *reserve_sched_record(__u64 size)
{
    void *record = bpf_ringbuf_reserve(&ring, size, 0);

    if (!record)
        __sync_fetch_and_add(&shared.switches_lost, 1);
    return record;
}

#endif
