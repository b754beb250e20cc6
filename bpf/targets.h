/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps, and the state kept for each traced process and thread. */
#ifndef BPF_TARGETS_H
#define BPF_TARGETS_H

#include "bpf/kernel.h"
#include "bpf/sched_record.h"
#include "bpf/serials.h"

#define MAX_PID_LEVELS 33

/* Makes the verifier follow this very register, and not a copy that the compiler tested. */
#define PIN(variable) asm volatile("" : "+r"(variable))

struct shared shared;

/* Fixed at load time, so that the verifier drops the code of options that are off. */
const volatile struct settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

/* Keyed by task address, which unlike a TID survives exec. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_THREADS);
    __type(key, __u64);
    __type(value, struct traced_thread);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_PROCESSES);
    __type(key, __u32);
    __type(value, struct traced_process);
} processes SEC(".maps");

/* Targets that have lately exited, for those that the loader learns of only afterwards. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __type(key, __u32);
    __type(value, struct traced_process);
} departed SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_BYSTANDERS);
    __type(key, __u32);
    __type(value, struct bystander);
} bystanders SEC(".maps");

/* Exit records that found the ring full. Not a queue, which 6.1 denies to sleepable programs. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, OVERFLOW_SIZE);
} overflow SEC(".maps");

/*
 * With --stacks, where each thread last blocked, by serial number. A stack is taken at every block,
 * and sent only if that proves long. The loader enlarges this map.
 */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, STACK_HEAD_SIZE + BLOCK_COPY_SIZE);
} blocked SEC(".maps");

static __always_inline void free_block(__u32 thread)
{
    if (!bpf_map_delete_elem(&blocked, &thread))
        __sync_fetch_and_add(&shared.blocked_slots, -1);
}

/* The task's id in the tracer's PID namespace, or 0 if it cannot be seen from there. */
static __noinline __u32 visible_id(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    unsigned int level = BPF_CORE_READ(pid, level);
    void *numbers = (void *)pid + bpf_core_field_offset(struct pid, numbers);

    for (__u64 i = 0; i < MAX_PID_LEVELS; i++) {
        struct upid *number = numbers + i * bpf_core_type_size(struct upid);

        /* Or clang 18 and later merge the two bounds into one that verifiers before 6.8 reject. */
        PIN(level);
        if (i > level)
            break;
        if (BPF_CORE_READ(number, ns, ns.inum) == shared.pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

static __always_inline __u32 visible_pid(struct task_struct *task)
{
    return visible_id(BPF_CORE_READ(task, group_leader));
}

/* The task's id as it sees that itself. */
static __always_inline __u32 innermost_id(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *number = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
                          (__u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);

    return BPF_CORE_READ(number, nr);
}

/* Changes at each exec, and is never 0. */
static __always_inline __u32 exec_id_of(const struct task_struct *task)
{
    return task->self_exec_id << 1 | 1;
}

static __always_inline __u32 next_serial(void)
{
    return __sync_fetch_and_add(&shared.serial, 1) + 1;
}

static __always_inline struct traced_process *add_process(__u32 pid, bool paused)
{
    struct traced_process fresh;

    __builtin_memset(&fresh, 0, sizeof fresh);
    fresh.serial = next_serial();
    fresh.paused = paused;
    fresh.wide = shared.start_wide;
    if (bpf_map_update_elem(&processes, &pid, &fresh, BPF_NOEXIST) == 0)
        __sync_fetch_and_add(&shared.targets, 1);
    return bpf_map_lookup_elem(&processes, &pid);
}

static __always_inline void note_bystander(__u32 pid)
{
    struct bystander bystander = {};

    if (bpf_map_lookup_elem(&bystanders, &pid))
        return;
    bpf_get_current_comm(bystander.name, sizeof bystander.name);
    bpf_map_update_elem(&bystanders, &pid, &bystander, BPF_NOEXIST);
}

static __always_inline void count_untracked(void)
{
    __sync_fetch_and_add(&shared.lost, 1);
    __sync_fetch_and_add(&shared.untracked, 1);
}

static __always_inline void describe_new_thread(struct traced_thread *fresh,
                                                struct task_struct *task,
                                                const struct traced_process *process, __u32 pid)
{
    __builtin_memset(fresh, 0, sizeof *fresh);
    fresh->record.thread = next_serial();
    fresh->record.process = process->serial;
    fresh->record.pid = pid;
    fresh->record.tid = visible_id(task);
    fresh->record.born = BPF_CORE_READ(task, start_time);
    fresh->record.is_seen_from_exec = process->image != 0;
    fresh->record.scheduled = shared.sched;
    fresh->record.cpu = bpf_get_smp_processor_id();
    fresh->stale = true;
}

/*
 * The first marker of a thread decides whether its markers are traced. Untraced threads keep no
 * state.
 */
static __noinline struct traced_thread *
add_thread(struct task_struct *task, struct traced_process *process, __u32 pid, __u64 cookie_bits)
{
    union site_cookie cookie = {.bits = cookie_bits};
    struct traced_thread fresh;
    __u64 key = (__u64)task;

    if (!process && pid && cookie.adopt) {
        process = add_process(pid, shared.start_paused);
        if (!process)
            count_untracked();
    } else if (!process) {
        note_bystander(pid);
    }
    if (!process || process->wide != cookie.wide)
        return NULL;
    process->announced = true;
    process->exec_id = exec_id_of(task);

    describe_new_thread(&fresh, task, process, pid);
    fresh.cost = fresh.exact_cost = shared.costs[COST_MARKER];
    fresh.generation = shared.generation;
    fresh.epoch = shared.epoch - 1;
    fresh.exec_id = exec_id_of(task);
    fresh.wide = process->wide;
    if (bpf_map_update_elem(&threads, &key, &fresh, BPF_NOEXIST)) {
        /* With --stacks, it may have been followed before this marker. */
        const struct traced_thread *unmarked = bpf_map_lookup_elem(&threads, &key);

        if (unmarked)
            fresh.record.thread = unmarked->record.thread;
        if (!unmarked || bpf_map_update_elem(&threads, &key, &fresh, BPF_ANY))
            count_untracked();
    }
    forget_serial(task);
    return bpf_map_lookup_elem(&threads, &key);
}

static __always_inline void widen_gap(struct traced_thread *thread, __u64 from, __u64 until)
{
    if (!thread->record.gap_from)
        thread->record.gap_from = from;
    thread->record.gap_until = until;
    thread->stale = true;
}

/* After a change to a process's state. Only an add whose result is used is a barrier on arm64. */
static __always_inline void raise_epoch(void)
{
    __u32 before = __sync_fetch_and_add(&shared.epoch, 1);

    PIN(before);
}

/* Threads keep a copy of their process's state, so that a marker needs one look-up. */
static __noinline void refresh_thread(struct traced_thread *thread, __u64 now)
{
    struct traced_process *process = bpf_map_lookup_elem(&processes, &thread->record.pid);

    /* A full barrier: the epoch is read before the state that it stands for. */
    __sync_lock_test_and_set(&thread->epoch, shared.epoch);
    if (!process)
        return;
    if (thread->wide != process->wide && shared.links_need_leader && process->leader_exit)
        widen_gap(thread, process->leader_exit, now);
    thread->wide = process->wide;
    thread->record.paused = process->paused;
    if (settings.selectors && !process->has_sent_cgroup)
        thread->stale = true;
}

/* A wake-up costs more than a marker, so the loader polls, and is woken only when it must be. */
static __always_inline __u64 wake_now(void)
{
    if (!shared.sleeping)
        return BPF_RB_NO_WAKEUP;
    shared.sleeping = false;
    return BPF_RB_FORCE_WAKEUP;
}

static __noinline void count_loss(struct traced_thread *thread, __u64 now)
{
    struct traced_process *process = bpf_map_lookup_elem(&processes, &thread->record.pid);

    if (process)
        __sync_fetch_and_add(&process->losses, 1);
    __sync_fetch_and_add(&shared.lost, 1);
    thread->record.lost++;
    widen_gap(thread, now, now);
}

static __always_inline void name_thread(struct thread_record *record, struct task_struct *task)
{
    struct task_struct *leader = BPF_CORE_READ(task, group_leader);

    bpf_core_read(record->name, sizeof record->name, &task->comm);
    bpf_core_read(record->process_name, sizeof record->process_name, &leader->comm);
}

/* Tells the loader who the thread is and what it has lost. */
static __noinline bool send_thread(struct traced_thread *thread, struct task_struct *task,
                                   __u8 kind, __u64 now)
{
    thread->record.kind = kind;
    thread->record.time = now;
    name_thread(&thread->record, task);
    if (bpf_ringbuf_output(&ring, &thread->record, sizeof thread->record, BPF_RB_NO_WAKEUP))
        return false;
    thread->record.lost = 0;
    thread->record.gap_from = 0;
    thread->stale = false;
    return true;
}

/*
 * With --stacks every thread of a target is followed, since any may hold a lock. Its `exec_id` is
 * 0, which sends a first marker to add_thread().
 */
static __noinline struct traced_thread *
add_unmarked_thread(struct task_struct *task, struct traced_process *process, __u32 pid, __u64 now)
{
    struct traced_thread fresh;
    struct traced_thread *thread;
    __u64 key = (__u64)task;

    describe_new_thread(&fresh, task, process, pid);
    fresh.record.is_unmarked = true;
    fresh.record.paused = process->paused;
    process->has_unmarked = true;

    bool is_new = !bpf_map_update_elem(&threads, &key, &fresh, BPF_NOEXIST);
    thread = bpf_map_lookup_elem(&threads, &key);
    if (thread && is_new)
        send_thread(thread, task, RECORD_THREAD, now);
    return thread && thread->has_left ? NULL : thread;
}

#endif
