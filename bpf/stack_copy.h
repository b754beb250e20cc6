/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Takes a task's registers and the top of its user stack, for the loader to unwind. */
#ifndef BPF_STACK_COPY_H
#define BPF_STACK_COPY_H

#include "bpf/sched_threads.h"

#define COPY_PIECE 128
#define LARGEST_STACK (64 << 20)
#define STACK_WAKE_MARK (2 << 20)

/* The loader enlarges it for --stacks and --profile. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} stack_ring SEC(".maps");

/* Only for programs that run with interrupts off. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct stack_record);
} stack_scratch SEC(".maps");

static __always_inline struct pt_regs *user_registers_of(struct task_struct *task)
{
    return (struct pt_regs *)bpf_task_pt_regs(task);
}

static __always_inline struct user_registers read_user_registers(const struct pt_regs *regs)
{
#if defined(__TARGET_ARCH_x86)
    return (struct user_registers){regs->ip, regs->sp, regs->bp, regs->ip};
#else
    return (struct user_registers){regs->pc, regs->sp, regs->regs[29], regs->regs[30]};
#endif
}

/*
 * How much of the stack is in use, up to `most`. A main thread's stack ends below its arguments,
 * and another's below its pthread structure. Reading past the end would cost a page fault.
 */
static __always_inline __u64 stack_depth(struct task_struct *task, __u64 sp, __u64 most)
{
    __u64 of_main = task->mm->start_stack - sp;
    __u64 of_other = (__u64)BPF_CORE_READ(task, clear_child_tid) - sp;

    most = of_main < most ? of_main : most;
    return of_other < most ? of_other : most;
}

/*
 * By way of our own stack, since for a read into a map, kernels before 6.1.36 and 6.3.10 take a
 * lock that can deadlock with the run queue's. It also finds the end of a fiber's stack.
 */
static __always_inline void copy_by_pieces(struct stack_record *stack, __u64 size, __u64 capacity)
{
    struct piece {
        __u64 words[COPY_PIECE / sizeof(__u64)];
    } piece, *to = (struct piece *)stack->copy;

    for (__u64 i = 0; i < capacity / COPY_PIECE; i++) {
        if (stack->copied_bytes >= size ||
            bpf_probe_read_user(&piece, sizeof piece, (struct piece *)stack->registers.sp + i))
            return;
        to[i] = piece;
        stack->copied_bytes += COPY_PIECE;
    }
}

/* For the current task. `capacity` is a constant. */
static __noinline void take_user_stack(void *ctx, struct stack_record *stack,
                                       struct task_struct *task, __u64 capacity)
{
    stack->registers = read_user_registers(user_registers_of(task));

    __u64 size = stack_depth(task, stack->registers.sp, capacity);
    PIN(size);
    stack->copied_bytes = stack->chain_bytes = stack->kernel_bytes = 0;
    if (size > capacity)
        return;
    if (!settings.copies_by_pieces &&
        !bpf_probe_read_user(stack->copy, size, (void *)stack->registers.sp))
        stack->copied_bytes = size;
    else
        copy_by_pieces(stack, stack_depth(task, stack->registers.sp, capacity), capacity);
    if (stack->copied_bytes == capacity &&
        stack->registers.fp - stack->registers.sp < LARGEST_STACK)
        stack->chain_bytes =
            bpf_get_stack(ctx, stack->chain, sizeof stack->chain, BPF_F_USER_STACK);
}

/* What the loader needs to find the task's mappings. */
static __always_inline void describe_stack(struct stack_record *stack, struct task_struct *task,
                                           __u32 kind, __u32 thread)
{
    stack->kind = kind;
    stack->thread = thread;
    stack->process_born = task->group_leader->start_time;
    stack->parent = visible_pid(task->real_parent);
    identify_task(&stack->task, task);
}

/*
 * The loader notices by itself if one is lost. It polls, but has to be quick where a process may
 * be gone before its mappings have been read.
 */
static __always_inline void send_stack(struct stack_record *stack, __u64 capacity, bool is_urgent)
{
    __u64 size = stack->copied_bytes;

    is_urgent |= bpf_ringbuf_query(&stack_ring, BPF_RB_AVAIL_DATA) > STACK_WAKE_MARK;
    PIN(size);
    if (size <= capacity)
        bpf_ringbuf_output(&stack_ring, stack, STACK_HEAD_SIZE + size,
                           is_urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

#endif
