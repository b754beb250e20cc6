/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Why a runnable thread had no CPU. Each CPU keeps a short history of who ran on it. When a traced
 * thread ends a long wait on that CPU's queue, the history says whom it waited for.
 *
 * Throttling has no tracepoint. It shows when a task of the cgroup leaves the CPU or is woken, and
 * it ends when the cgroup's timer refills the quota.
 */
#ifndef BPF_STALLS_H
#define BPF_STALLS_H

#include "bpf/paths.h"
#include "bpf/sched_threads.h"

#define HISTORY_LENGTH 64
#define HISTORY_STEP 50000 /* in nanoseconds; quicker switches share an entry, and cost little */
#define SHORTEST_STALL 100000
#define SHORTEST_PART 10000
#define MAX_CGROUP_LEVELS 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct cgroup_subsys_state {
    struct cgroup *cgroup;
};

struct hrtimer {
    __s64 _softexpires;
};

struct cfs_bandwidth {
    __s64 period;
    struct hrtimer period_timer;
};

struct task_group {
    struct cgroup_subsys_state css;
    struct task_group *parent;
    struct cfs_bandwidth cfs_bandwidth;
};

#pragma clang attribute pop

/* It began where the one before it ended. */
struct history_entry {
    __u64 end;
    struct task_group *throttled; /* at its end, or NULL */
    struct task_identity task;
};

/* Guarded by the lock of its CPU's run queue. */
struct cpu_history {
    __u64 queue_clock; /* at the last entry */
    __u64 count;
    struct history_entry entries[HISTORY_LENGTH];
    struct throttle_record scratch;
};

/* The loader enlarges these two for --sched. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cpu_history));
} histories SEC(".maps");

struct runnable_thread {
    __u64 thread;
    __u64 since; /* 0 if it is not waiting for a CPU */
    struct task_group *throttled;
};

/* Indexed by a serial number's low bits, as a hash table would cost more than the rest of a switch.
 */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct runnable_thread));
} runnable SEC(".maps");

static __always_inline bool is_throttled(struct task_struct *task)
{
    return bpf_core_field_exists(struct cfs_rq, throttle_count) && task->se.cfs_rq->throttle_count;
}

/* For a task that is throttled: the cgroup whose quota is used up, which may be above its own. */
static __noinline struct task_group *find_throttled_group(struct task_struct *task)
{
    struct sched_entity *entity = &task->se;

    for (int level = 0; level < MAX_CGROUP_LEVELS && entity; level++) {
        struct cfs_rq *queue = BPF_CORE_READ(entity, cfs_rq);

        if (BPF_CORE_READ_BITFIELD_PROBED(queue, throttled))
            return BPF_CORE_READ(queue, tg);
        entity = BPF_CORE_READ(entity, parent);
    }
    return NULL;
}

static __always_inline struct task_group *throttled_group(struct task_struct *task)
{
    return is_throttled(task) ? find_throttled_group(task) : NULL;
}

static __noinline void add_to_history(struct cpu_history *history, struct task_struct *task)
{
    struct history_entry *entry = &history->entries[history->count++ % HISTORY_LENGTH];

    entry->end = bpf_ktime_get_ns();
    entry->throttled = throttled_group(task);
    if (task->pid)
        identify_task(&entry->task, task);
    else
        entry->task = (struct task_identity){0};
}

/* At every switch on the machine, so it goes by the run queue's clock, which costs only a load. */
static __always_inline void note_leaving(struct task_struct *task, __u32 cpu)
{
    struct cpu_history *history = bpf_map_lookup_elem(&histories, &cpu);
    __u64 clock =
        bpf_core_field_exists(task->se.cfs_rq) ? task->se.cfs_rq->rq->clock : bpf_ktime_get_ns();

    if (!history || (clock - history->queue_clock < HISTORY_STEP && !is_throttled(task)))
        return;
    history->queue_clock = clock;
    add_to_history(history, task);
}

static __always_inline struct runnable_thread *runnable_slot(__u32 thread)
{
    return bpf_map_lookup_elem(&runnable, &(__u32){thread % MAX_RUNNABLE});
}

static __always_inline void set_runnable(__u32 thread, __u64 since, struct task_group *throttled)
{
    struct runnable_thread *slot = runnable_slot(thread);

    if (slot)
        *slot = (struct runnable_thread){thread, since, throttled};
}

struct stall_walk {
    struct cpu_history *history;
    __u32 thread, cpu;
    __u64 since, until;
    struct task_group *own_group, *throttled;
    __u64 throttled_from, throttled_until;
};

/* Counts back from the newest. */
static __always_inline struct history_entry *history_entry(struct cpu_history *history, __u64 age)
{
    return &history->entries[(history->count - 1 - age) % HISTORY_LENGTH];
}

/* Another task of the cgroup may have used up the quota while the thread was in the queue. */
static long find_throttling(__u32 age, struct stall_walk *walk)
{
    struct history_entry *entry = history_entry(walk->history, age);
    struct task_group *group = walk->own_group, *throttled = entry->throttled;

    if (entry->end <= walk->since)
        return 1;
    for (int level = 0; throttled && level < MAX_CGROUP_LEVELS && group; level++) {
        if (group == throttled) {
            walk->throttled = group;
            walk->throttled_from = entry->end;
            break;
        }
        group = BPF_CORE_READ(group, parent);
    }
    return 0;
}

static __always_inline struct marker_record stall_head(const struct stall_walk *walk, __u8 kind,
                                                       __u64 from, __u64 until)
{
    return (struct marker_record){
        .kind = kind, .thread = walk->thread, .time = until, .value = from, .origin = walk->cpu};
}

static __always_inline void send_throttling(struct stall_walk *walk)
{
    struct task_group *group = walk->throttled;
    struct throttle_record *record = &walk->history->scratch;
    __u64 refilled = BPF_CORE_READ(group, cfs_bandwidth.period_timer._softexpires) -
                     BPF_CORE_READ(group, cfs_bandwidth.period);

    /* Between refills, a cgroup can get back what its other CPUs have left unused. */
    walk->throttled_until =
        refilled > walk->throttled_from && refilled < walk->until ? refilled : walk->until;
    record->head = stall_head(walk, RECORD_THROTTLE, walk->throttled_from, walk->throttled_until);
    name_cgroup(&record->cgroup, BPF_CORE_READ(group, css.cgroup, kn));
    bpf_ringbuf_output(&ring, record, sizeof *record, BPF_RB_NO_WAKEUP);
}

/* A record that finds the ring full leaves only its part of the wait unexplained. */
static __noinline void send_rival(const struct stall_walk *walk, const struct task_identity *rival,
                                  __u64 from, __u64 until)
{
    from = from > walk->since ? from : walk->since;
    if (until < from + SHORTEST_PART)
        return;

    struct rival_record record = {stall_head(walk, RECORD_RIVAL, from, until), *rival};
    bpf_ringbuf_output(&ring, &record, sizeof record, BPF_RB_NO_WAKEUP);
}

static long send_entry(__u32 age, struct stall_walk *walk)
{
    struct history_entry *entry = history_entry(walk->history, age);
    __u64 from = history_entry(walk->history, age + 1)->end;
    __u64 until = entry->end < walk->until ? entry->end : walk->until;

    if (until <= walk->since)
        return 1;
    send_rival(walk, &entry->task, from,
               until < walk->throttled_from ? until : walk->throttled_from);
    send_rival(walk, &entry->task, from > walk->throttled_until ? from : walk->throttled_until,
               until);
    return 0;
}

/* For a thread that has long been in the queue of this CPU, and is about to leave that. */
static __noinline void send_stalls(struct task_struct *task, const struct runnable_thread *slot,
                                   __u32 cpu, __u64 now)
{
    struct stall_walk walk = {
        bpf_map_lookup_elem(&histories, &cpu), slot->thread, cpu, slot->since, now,
        .throttled = slot->throttled};
    struct cpu_history *history = walk.history;

    if (!history)
        return;
    if (bpf_core_field_exists(struct cfs_rq, throttle_count)) {
        walk.own_group = BPF_CORE_READ(task, sched_task_group);
        if (walk.throttled)
            walk.throttled_from = walk.since;
        else
            bpf_loop(HISTORY_LENGTH, find_throttling, &walk, 0);
        if (walk.throttled)
            send_throttling(&walk);
    }
    bpf_loop(HISTORY_LENGTH - 1, send_entry, &walk, 0);
}

/* Returns false if the thread was not known to be runnable. */
static __always_inline bool note_arrival(struct task_struct *task, __u32 thread, __u32 cpu,
                                         __u64 now)
{
    struct runnable_thread *slot = runnable_slot(thread);

    if (!slot || slot->thread != thread || !slot->since)
        return false;
    if (now >= slot->since + SHORTEST_STALL)
        send_stalls(task, slot, cpu, now);
    slot->since = 0;
    return true;
}

/* The thread has waited on one CPU, and will go on waiting on another. */
static __always_inline void note_migration(struct task_struct *task, __u32 thread)
{
    struct runnable_thread *slot = runnable_slot(thread);

    if (!slot || slot->thread != thread || !slot->since)
        return;

    __u64 now = bpf_ktime_get_ns();
    /* One that is still being woken is in no queue, whose lock we then do not hold. */
    if (bpf_core_field_exists(task->se.cfs_rq) && now >= slot->since + SHORTEST_STALL &&
        now <= shared.until && !task->__state) {
        struct rq *queue = task->se.cfs_rq->rq;
        __u32 cpu = queue->cpu;
        struct cpu_history *history = bpf_map_lookup_elem(&histories, &cpu);

        if (history)
            add_to_history(history, queue->curr);
        send_stalls(task, slot, cpu, now);
    }
    *slot = (struct runnable_thread){thread, now, NULL};
}

#endif
