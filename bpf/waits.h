/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * --stacks: what a thread was blocked on, and who ended the wait.
 *
 * Only a running task's memory can be read, so each block saves the top of the user stack. All else
 * is left to the wake-up, and done only if the wait was long. Short waits are sampled: one is sent
 * each time that they add up to the threshold.
 *
 * While a lock has waiters, each release wakes one of them. So the wake-ups of a lock's waiters
 * divide its time among its holders, whatever kind of lock it is.
 */
#ifndef BPF_WAITS_H
#define BPF_WAITS_H

#include "bpf/calls.h"
#include "bpf/interrupts.h"
#include "bpf/paths.h"

#define LOCK_BITS 12
#define URGENT_WAIT 10000000 /* in nanoseconds */

struct lock_history {
    __u64 lock;
    __u64 released_at;
    __u64 held_since;   /* by `releaser`, who may have released it several times in a row */
    __u64 waiter_since; /* when `waiter` blocked */
    __u32 releaser;
    __u32 waiter; /* of a shared lock: the last traced thread to block on it, or 0 once woken */
};

/* A cache, in which a lock that is displaced loses only the time of its last release. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << LOCK_BITS);
    __type(key, __u32);
    __type(value, struct lock_history);
} locks SEC(".maps");

static __always_inline struct lock_history *lock_slot(__u64 lock)
{
    return bpf_map_lookup_elem(&locks, &(__u32){lock * 0x9e3779b97f4a7c15 >> (64 - LOCK_BITS)});
}

static __always_inline struct lock_history *history_of_lock(__u64 lock)
{
    struct lock_history *history = lock_slot(lock);

    if (history && history->lock != lock)
        *history = (struct lock_history){.lock = lock};
    return history;
}

static __always_inline struct stack_record *find_block(__u32 thread)
{
    return bpf_map_lookup_elem(&blocked, &thread);
}

static __noinline struct stack_record *add_block(struct task_struct *task, __u32 thread)
{
    const struct traced_thread *state = find_thread(task);
    bool is_refused = state && state->record.is_unmarked &&
                      shared.blocked_slots >= MAX_BLOCKED - RESERVED_FOR_MARKED;
    struct stack_record *fresh = bpf_map_lookup_elem(&stack_scratch, &(__u32){0});

    if (!fresh)
        return NULL;
    fresh->time = fresh->short_waits = fresh->has_sent = fresh->process_born = 0;
    if (is_refused || bpf_map_update_elem(&blocked, &thread, fresh, BPF_NOEXIST)) {
        __sync_fetch_and_add(&shared.unwatched_blocks, 1);
        return NULL;
    }
    __sync_fetch_and_add(&shared.blocked_slots, 1);
    return find_block(thread);
}

static __noinline void read_call_memory(struct stack_record *stack)
{
    struct system_call *call = &stack->call;
    struct {
        __u32 words[FUTEX_WORDS];
    } read; /* not straight into the map; see copy_by_pieces() */

    if (may_have_owner(call)) {
        bpf_probe_read_user(&read, sizeof read, (void *)call->arguments[0]);
        __builtin_memcpy(stack->futex_words, &read, sizeof read);
    } else if (call->kind == CALL_POLL && call->arguments[1] == 1 &&
               !bpf_probe_read_user(&read, sizeof(int), (void *)call->arguments[0])) {
        call->kind = CALL_ON_FILE;
        call->arguments[0] = read.words[0];
    }
}

/* For the current task, as it blocks. */
static __always_inline void note_block(void *ctx, struct task_struct *task, __u32 thread, __u64 now)
{
    struct stack_record *stack = find_block(thread) ?: add_block(task, thread);

    if (!stack)
        return;
    /* The loader may look at a thread that is never woken. */
    if (!stack->process_born)
        describe_stack(stack, task, STACK_OF_WAIT, thread);
    stack->switches = task->nvcsw + task->nivcsw;
    read_call(&stack->call, task);
    read_call_memory(stack);
    stack->file_address = (__u64)file_of_call(task, &stack->call);
    stack->lock = lock_of_call(task, &stack->call);
    take_user_stack(ctx, stack, task, BLOCK_COPY_SIZE);
    stack->time = now;

    struct lock_history *history =
        is_shared_lock(&stack->call) ? history_of_lock(stack->lock) : NULL;
    if (history) {
        history->waiter = thread;
        history->waiter_since = now;
        shared.has_shared_locks = true;
    }
}

/* For a thread that gets a CPU with no wake-up seen since it blocked. */
static __always_inline void forget_block(__u32 thread)
{
    struct stack_record *stack = find_block(thread);

    if (stack)
        stack->time = 0;
}

/* A signal also ends a wait for a lock, but its sender has released nothing. */
static __always_inline bool is_release(struct task_struct *task, const struct system_call *call,
                                       struct task_struct *waker)
{
    __u64 signals = task->pending.signal.sig[0] | task->signal->shared_pending.signal.sig[0];

    if (signals & ~task->blocked.sig[0])
        return false;
    /* The kernel releases a robust mutex as its owner exits. */
    return call->kind != CALL_FUTEX || waker->flags & PF_EXITING ||
           call_kind(call_number(user_registers_of(waker))) == CALL_FUTEX;
}

/* Returns since when the waker has held it, or 0 if that is not known. */
static __always_inline __u64 note_release(struct lock_history *history, struct task_struct *waker,
                                          __u64 now)
{
    if (history->releaser != (__u32)waker->pid)
        history->held_since = history->released_at;
    history->releaser = waker->pid;
    history->released_at = now;
    return history->held_since;
}

/* With the stack of the current task, which is the only one that is taken of a task that is no
 * target. */
static __noinline void send_release(void *ctx, __u64 lock, __u64 held_since, __u64 now)
{
    struct task_struct *waker = bpf_get_current_task_btf();
    struct stack_record *stack = bpf_map_lookup_elem(&stack_scratch, &(__u32){0});
    __u32 thread = serial_of(waker, false);

    if (!stack)
        return;
    stack->time = now;
    stack->lock = lock;
    stack->held_since = held_since;
    stack->own_tid = innermost_id(waker);
    describe_stack(stack, waker, STACK_OF_RELEASE, thread);
    take_user_stack(ctx, stack, waker, STACK_COPY_SIZE);
    send_stack(stack, STACK_COPY_SIZE, !thread);
}

/* For a task that is not traced, but may be ahead of a traced one in the queue of a lock. */
static __noinline void note_other_wake(void *ctx, struct task_struct *task)
{
    struct task_struct *waker = bpf_get_current_task_btf();
    struct system_call call;

    read_call(&call, task);
    if (!is_shared_lock(&call) || !task->mm)
        return;

    __u64 lock = lock_of_call(task, &call);
    struct lock_history *history = lock_slot(lock);
    if (!history || history->lock != lock || !history->waiter || in_interrupt(ctx, waker) ||
        !is_release(task, &call, waker))
        return;

    __u64 now = bpf_ktime_get_ns();
    __u64 held_since = note_release(history, waker, now);
    const struct stack_record *wait = find_block(history->waiter);
    if (wait && wait->time == history->waiter_since && now >= wait->time + shared.stack_threshold &&
        now <= shared.until)
        send_release(ctx, lock, held_since, now);
}

/* `waker` is NULL for an interrupt. */
static __always_inline void see_release(void *ctx, struct stack_record *stack,
                                        struct task_struct *task, struct task_struct *waker,
                                        bool is_sent)
{
    struct lock_history *history = stack->lock ? history_of_lock(stack->lock) : NULL;

    if (history && history->waiter == stack->thread)
        history->waiter = 0;
    if (!waker)
        return;
    if (history && is_release(task, &stack->call, waker)) {
        __u64 held_since = note_release(history, waker, stack->woken);

        if (is_sent)
            send_release(ctx, stack->lock, held_since, stack->woken);
    } else if (is_sent && !history && serial_of(waker, false) &&
               call_kind(call_number(user_registers_of(waker))) == CALL_KILL) {
        /* This is how PostgreSQL hands over a lock. No address is as low as a serial number. */
        stack->lock = stack->thread;
        send_release(ctx, stack->lock, 0, stack->woken);
    }
}

static __noinline void send_wait(struct stack_record *stack, struct task_struct *task,
                                 struct task_struct *waker, bool is_long)
{
    struct file *file = file_of_call(task, &stack->call);

    describe_stack(stack, task, STACK_OF_WAIT, stack->thread);
    /* A kernel thread only passes on the end of some I/O. */
    stack->has_waker = waker && !(waker->flags & PF_KTHREAD);
    if (waker)
        identify_task(&stack->waker, waker);
    /* Another thread may have closed the descriptor, and opened another file. */
    identify_file(&stack->file, (__u64)file == stack->file_address ? file : NULL, task);
    stack->kernel_bytes = bpf_get_task_stack(task, stack->kernel, sizeof stack->kernel, 0);
    send_stack(stack, BLOCK_COPY_SIZE, !stack->has_sent || is_long);
    stack->has_sent = true;
}

/* Returns when the thread blocked, if its stack is sent, and else 0. */
static __always_inline __u64 note_wake(void *ctx, struct task_struct *task, __u32 thread,
                                       struct task_struct *waker, __u64 now)
{
    struct stack_record *stack = find_block(thread);
    __u64 since = stack ? stack->time : 0;

    if (!stack || !since)
        return 0;

    /* A wake-up can overtake the block that it ends. */
    bool is_off_cpu =
        stack->switches == task->nvcsw + task->nivcsw && !BPF_CORE_READ_BITFIELD(task, on_cpu);
    __u64 waited = is_off_cpu && now > since ? now - since : 0;
    bool is_sent = waited >= shared.stack_threshold;

    if (!is_sent && (stack->short_waits += waited) >= shared.stack_threshold) {
        stack->short_waits -= shared.stack_threshold;
        is_sent = true;
    }

    struct traced_thread *state = is_sent ? find_thread(task) : NULL;
    if (state)
        redescribe_unmarked(state, task, now);
    /* After a loss, the loader would not know which span it is in. */
    is_sent = state && !state->record.gap_from;
    stack->woken = now;
    see_release(ctx, stack, task, waker, is_sent);
    if (is_sent)
        send_wait(stack, task, waker, waited >= URGENT_WAIT);
    stack->time = 0;
    return is_sent ? since : 0;
}

#endif
