// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * --sched and --stacks. These run at every context switch and wake-up on the machine, so they are
 * loaded only on request, and send nothing for untraced threads. Markers do nothing for them.
 */
#include "bpf/interrupts.h"
#include "bpf/sched_record.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400
#define COPY_PIECE 256

#if defined(__TARGET_ARCH_x86)
enum {
    WORD_FP = 4,
    WORD_PC = 16,
    WORD_SP = 19,
    WORD_LINK = WORD_PC
};
#else
enum {
    WORD_FP = 29,
    WORD_LINK = 30,
    WORD_SP = 31,
    WORD_PC = 32
};
#endif

/* The loader enlarges these two for --stacks. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} stack_ring SEC(".maps");

/* Keyed by serial number. A stack is taken at every block, and sent only if that proves long. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct stack_record);
} blocked SEC(".maps");

/* Only for on_switch(), which runs with interrupts off. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct stack_record);
} stack_scratch SEC(".maps");

static __always_inline struct traced_thread *find_thread(struct task_struct *task)
{
    __u64 key = (__u64)task;

    return bpf_map_lookup_elem(&threads, &key);
}

/* 0 for a task that is not traced. */
static __always_inline __u32 serial_of(struct task_struct *task, bool is_current)
{
    const struct traced_thread *thread;
    __u32 serial;

    if (recall_serial(task, &serial))
        return serial;
    thread = find_thread(task);
    serial = thread ? thread->record.thread : 0;
    if (is_current)
        remember_serial(task, serial);
    return serial;
}

/* Records are written in place, which saves a copy. */
static __always_inline void *reserve_sched_record(__u64 size)
{
    void *record = bpf_ringbuf_reserve(&ring, size, 0);

    if (!record)
        __sync_fetch_and_add(&shared.switches_lost, 1);
    return record;
}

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

/*
 * In pieces, since the stack may end within reach, and by way of our own stack. For a read into a
 * map, kernels before 6.1.36 and 6.3.10 take a lock that can deadlock with the run queue's.
 */
static __noinline void copy_user_stack(struct stack_record *stack)
{
    struct piece {
        __u64 words[COPY_PIECE / sizeof(__u64)];
    } piece, *to = (struct piece *)stack->copy;

    stack->copied_bytes = 0;
    for (__u64 i = 0; i < STACK_COPY_SIZE / COPY_PIECE; i++) {
        if (bpf_probe_read_user(&piece, sizeof piece, (struct piece *)stack->registers.sp + i))
            return;
        to[i] = piece;
        stack->copied_bytes += COPY_PIECE;
    }
}

static __always_inline void take_stack(void *ctx, struct task_struct *task, __u64 now)
{
    const struct traced_thread *thread = find_thread(task);

    /* After a loss, the loader would not know which span it is in. */
    if (!thread || thread->record.gap_from)
        return;
    struct registers *regs = (struct registers *)bpf_task_pt_regs(task);
    struct stack_record *stack = bpf_map_lookup_elem(&stack_scratch, &(__u32){0});

    if (!stack)
        return;
    stack->time = now;
    stack->process_born = task->group_leader->start_time;
    stack->thread = thread->record.thread;
    stack->pid = thread->record.pid;
    stack->parent = visible_pid(task->real_parent);
    stack->registers =
        (struct user_registers){read_register(regs, WORD_PC), read_register(regs, WORD_SP),
                                read_register(regs, WORD_FP), read_register(regs, WORD_LINK)};
    stack->kernel_bytes = bpf_get_stack(ctx, stack->kernel, sizeof stack->kernel, 0);
    stack->chain_bytes = bpf_get_stack(ctx, stack->chain, sizeof stack->chain, BPF_F_USER_STACK);
    copy_user_stack(stack);
    if (bpf_map_update_elem(&blocked, &stack->thread, stack, BPF_ANY))
        __sync_fetch_and_add(&shared.unwatched_blocks, 1);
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
    __u8 reason = reason_to_leave(from, ctx[0], ctx[3]);
    __u32 leaving = serial_of(from, true);
    __u32 arriving = serial_of(to, false);
    __u64 now;

    if (!leaving && !arriving)
        return 0;
    now = bpf_ktime_get_ns();
    if (now > shared.until)
        return 0;
    /* It is still known only if the hook for its exit was skipped. */
    if (leaving && (ctx[3] & TASK_DEAD)) {
        end_thread(from, now, false);
        leaving = 0;
    }
    if (leaving && arriving)
        send_handover(leaving, from, reason, arriving, to, now);
    else if (leaving)
        send_switch(leaving, from, RECORD_OFF_CPU, reason, now);
    else if (arriving)
        send_switch(arriving, to, RECORD_ON_CPU, 0, now + ARRIVAL_DELAY);
    if (!settings.stacks)
        return 0;
    if (reason && leaving)
        take_stack(ctx, from, now);
    /* Still there if the wake-up came before the thread had left. */
    if (arriving)
        bpf_map_delete_elem(&blocked, &(__u32){arriving});
    return 0;
}

/* Returns when the thread blocked, if that is long ago, and else 0. */
static __always_inline __u64 send_stack(__u32 thread, __u64 now)
{
    struct stack_record *stack = bpf_map_lookup_elem(&blocked, &thread);
    __u64 since = 0;

    if (!stack)
        return 0;
    if (now >= stack->time + shared.stack_threshold) {
        since = stack->time;
        /* The loader notices by itself if this is lost. */
        bpf_ringbuf_output(&stack_ring, stack, sizeof *stack, BPF_RB_FORCE_WAKEUP);
    }
    bpf_map_delete_elem(&blocked, &thread);
    return since;
}

static __always_inline void name_waker(struct wake_record *record, struct task_struct *task)
{
    const struct traced_thread *thread;
    const __u64 *name = (const __u64 *)task->comm;

    record->name[0] = name[0];
    record->name[1] = name[1];
    record->pid = task->tgid;
    record->tid = task->pid;
    if (shared.pid_namespace == FIRST_PID_NAMESPACE)
        return;
    thread = find_thread(task);
    record->pid = thread ? thread->record.pid : visible_pid(task);
    record->tid = thread ? thread->record.tid : visible_id(task);
}

SEC("?tp_btf/sched_waking")
int on_waking(__u64 *ctx)
{
    __u32 thread = serial_of((struct task_struct *)ctx[0], false);
    struct wake_record *record;
    struct task_struct *waker;
    __u64 now, since;

    if (!thread)
        return 0;
    now = bpf_ktime_get_ns();
    if (now > shared.until)
        return 0;
    since = settings.stacks ? send_stack(thread, now) : 0;
    record = reserve_sched_record(sizeof *record);
    if (!record)
        return 0;
    *record = (struct wake_record){.head = {.kind = RECORD_WAKE,
                                            .thread = thread,
                                            .time = now,
                                            .value = since,
                                            .origin = bpf_get_smp_processor_id()}};
    waker = bpf_get_current_task_btf();
    if (in_interrupt(ctx, waker))
        record->head.flags = WAKE_BY_INTERRUPT;
    else
        name_waker(record, waker);
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    return 0;
}
