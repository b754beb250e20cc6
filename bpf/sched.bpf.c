// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * --sched and --stacks. These run at every context switch and wake-up on the machine, so they are
 * loaded only on request, and send nothing for untraced threads. Markers do nothing for them.
 */
#include "bpf/stalls.h"
#include "bpf/waits.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400

static __always_inline void describe_switch(struct marker_record *record, __u32 thread,
                                            struct task_struct *task, __u8 kind, __u8 flags,
                                            __u64 now)
{
    *record = (struct marker_record){.kind = kind,
                                     .flags = flags,
                                     .thread = thread,
                                     .time = now,
                                     .value = task->se.sum_exec_runtime,
                                     .origin = bpf_get_smp_processor_id()};
}

static __always_inline void submit_switch(void *record, struct task_struct *task)
{
    /* As good as a count, for a thread that fires no markers meanwhile. */
    bool check_fill = (task->nvcsw + task->nivcsw) % WAKE_CHECK_EVERY == 0;

    bpf_ringbuf_submit(record, wake_flags(check_fill));
}

static __always_inline void send_switch(__u32 thread, struct task_struct *task, __u8 kind,
                                        __u8 flags, __u64 now)
{
    struct marker_record *record = reserve_sched_record(sizeof *record);

    if (!record)
        return;
    describe_switch(record, thread, task, kind, flags, now);
    submit_switch(record, task);
}

/* Taking the ring's lock is the dearest step, so two traced threads share a record. */
static __always_inline void send_handover(__u32 leaving, struct task_struct *from, __u8 reason,
                                          __u32 arriving, struct task_struct *to, __u64 now)
{
    struct handover_record *record = reserve_sched_record(sizeof *record);

    if (!record)
        return;
    describe_switch(&record->head, leaving, from, RECORD_HANDOVER, reason, now);
    record->next_runtime = to->se.sum_exec_runtime;
    record->next_thread = arriving;
    submit_switch(record, from);
}

static __always_inline __u8 reason_to_leave(struct task_struct *task, bool preempted, __u32 state)
{
    /* A pending signal keeps a task runnable, yet older kernels pass the state that it wanted. */
    if (preempted || !state || !task->__state)
        return 0;
    return (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE
               ? SWITCH_UNINTERRUPTIBLE
               : SWITCH_SLEEPS;
}

SEC("?tp_btf/sched_switch")
int on_switch(__u64 *ctx)
{
    struct task_struct *from = (struct task_struct *)ctx[1];
    struct task_struct *to = (struct task_struct *)ctx[2];
    __u32 leaving = serial_of(from, true);
    __u32 arriving = serial_of(to, true);
    __u32 cpu = bpf_get_smp_processor_id();

    note_leaving(from, cpu);
    if (!leaving && !arriving)
        return 0;

    __u8 reason = reason_to_leave(from, ctx[0], ctx[3]);
    __u64 now = bpf_ktime_get_ns();
    if (now > shared.until)
        return 0;
    /* It is still known only if the hook for its exit was skipped. */
    if (leaving && (ctx[3] & TASK_DEAD)) {
        end_thread(from, now, false);
        leaving = 0;
    }
    if (arriving && !note_arrival(to, arriving, cpu, now) && settings.stacks)
        forget_block(arriving);
    if (leaving && arriving)
        send_handover(leaving, from, reason, arriving, to, now);
    else if (leaving)
        send_switch(leaving, from, RECORD_OFF_CPU, reason, now);
    else if (arriving)
        send_switch(arriving, to, RECORD_ON_CPU, 0, now + ARRIVAL_DELAY);
    if (!leaving)
        return 0;
    set_runnable(leaving, reason ? 0 : now, reason ? NULL : throttled_group(from));
    if (reason && settings.stacks)
        note_block(ctx, from, leaving, now);
    return 0;
}

static __always_inline void name_waker(struct wake_record *record, struct task_struct *task)
{
    struct task_identity waker;

    identify_task(&waker, task);
    record->pid = waker.pid;
    record->tid = waker.tid;
    record->name[0] = waker.name[0];
    record->name[1] = waker.name[1];
}

SEC("?tp_btf/sched_waking")
int on_waking(__u64 *ctx)
{
    struct task_struct *task = (struct task_struct *)ctx[0];
    __u32 thread = serial_of(task, false);

    if (!thread) {
        if (settings.stacks && shared.has_shared_locks)
            note_other_wake(ctx, task);
        return 0;
    }

    __u64 now = bpf_ktime_get_ns();
    if (now > shared.until)
        return 0;

    struct task_struct *waker = bpf_get_current_task_btf();
    bool is_interrupt = in_interrupt(ctx, waker);
    __u64 since =
        settings.stacks ? note_wake(ctx, task, thread, is_interrupt ? NULL : waker, now) : 0;
    set_runnable(thread, now, NULL);

    struct wake_record *record = reserve_sched_record(sizeof *record);

    if (!record)
        return 0;
    *record = (struct wake_record){.head = {.kind = RECORD_WAKE,
                                            .thread = thread,
                                            .time = now,
                                            .value = since,
                                            .origin = bpf_get_smp_processor_id()}};
    if (since && now - since < shared.stack_threshold)
        record->weight = shared.stack_threshold;
    if (is_interrupt)
        record->head.flags = WAKE_BY_INTERRUPT;
    else
        name_waker(record, waker);
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("?tp_btf/sched_migrate_task")
int on_migration(__u64 *ctx)
{
    struct task_struct *task = (struct task_struct *)ctx[0];
    __u32 thread = serial_of(task, false);

    if (thread)
        note_migration(task, thread);
    return 0;
}

/*
 * Before 6.18 a thread can be woken into a throttled queue. Later kernels let it run until it
 * would return to user space, and so need no such hook.
 */
SEC("?tp_btf/sched_wakeup")
int on_woken(__u64 *ctx)
{
    struct task_struct *task = (struct task_struct *)ctx[0];
    __u32 thread = is_throttled(task) ? serial_of(task, false) : 0;
    struct runnable_thread *slot = thread ? runnable_slot(thread) : NULL;

    if (slot && slot->thread == thread)
        slot->throttled = throttled_group(task);
    return 0;
}
