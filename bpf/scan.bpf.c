// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * --stacks: lists the threads of the targets when the loader asks, with what each is blocked on.
 * No hook ever runs for a deadlocked thread, which may even have blocked before the trace began.
 */

#define SCAN_PIECE 1024

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct file_lock_context {
    struct list_head flc_flock, flc_posix;
};

struct file_lock {
    struct list_head fl_list;
    unsigned int fl_pid;
};

/* From 6.9. */
struct file_lock_core {
    struct list_head flc_list;
    int flc_pid;
};

#pragma clang attribute pop

/* Only the resolver thread scans. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct stack_record);
} scan_scratch SEC(".maps");

/* The process that has locked the file, if there is just one lock on it; or else 0. */
static __noinline __u32 find_file_locker(struct file *file)
{
    struct file_lock_context *context = BPF_CORE_READ(file, f_inode, i_flctx);
    struct list_head *head = (void *)context + bpf_core_field_offset(context->flc_flock);
    struct list_head *other = (void *)context + bpf_core_field_offset(context->flc_posix);

    if (BPF_CORE_READ(head, next) == head)
        head = other;
    else if (BPF_CORE_READ(other, next) != other)
        return 0;

    struct list_head *first = BPF_CORE_READ(head, next);
    if (!context || first == head || BPF_CORE_READ(first, next) != head)
        return 0;
    if (bpf_core_field_exists(struct file_lock, fl_pid)) {
        struct file_lock *lock = (void *)first - bpf_core_field_offset(struct file_lock, fl_list);

        return BPF_CORE_READ(lock, fl_pid);
    }

    struct file_lock_core *core =
        (void *)first - bpf_core_field_offset(struct file_lock_core, flc_list);
    return BPF_CORE_READ(core, flc_pid);
}

static __always_inline void copy_blocked_stack(struct stack_record *stack, struct task_struct *task)
{
    __u64 size = stack_depth(task, stack->registers.sp, STACK_COPY_SIZE);

    for (__u64 at = 0; at < STACK_COPY_SIZE; at += SCAN_PIECE) {
        PIN(size);
        if (at >= size || bpf_copy_from_user_task(stack->copy + at, SCAN_PIECE,
                                                  (void *)stack->registers.sp + at, task, 0))
            return;
        stack->copied_bytes += SCAN_PIECE;
    }
}

static __always_inline void scan_blocked(struct stack_record *stack, struct task_struct *task,
                                         bool wants_stack)
{
    const struct stack_record *block = find_block(stack->thread);

    /* Without a block of its own on record, it has been blocked since before it was followed. */
    stack->time = block && block->time && block->switches == stack->switches ? block->time : 1;
    read_call(&stack->call, task);
    stack->lock = lock_of_call(task, &stack->call);
    if (may_have_owner(&stack->call))
        bpf_copy_from_user_task(stack->futex_words, sizeof stack->futex_words,
                                (void *)stack->call.arguments[0], task, 0);
    if (stack->call.kind == CALL_FILE_LOCK)
        stack->file_locker = find_file_locker(file_of_call(task, &stack->call));
    if (!wants_stack)
        return;
    if (block && stack->time == block->time)
        stack->call = block->call;
    stack->registers = read_user_registers(user_registers_of(task));
    stack->kernel_bytes = bpf_get_task_stack(task, stack->kernel, sizeof stack->kernel, 0);
    identify_file(&stack->file, file_of_call(task, &stack->call), task);
    copy_blocked_stack(stack, task);
}

static __always_inline int scan_task(struct bpf_iter__task *ctx, bool wants_stack)
{
    struct task_struct *task = ctx->task;
    struct stack_record *stack = bpf_map_lookup_elem(&scan_scratch, &(__u32){0});

    stay_on_task_stack(ctx);
    if (!task || !stack || task->flags & PF_EXITING)
        return 0;

    __u32 pid = visible_pid(task);
    struct traced_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (!process)
        return 0;

    struct traced_thread *thread = find_thread(task);
    __u64 now = bpf_ktime_get_ns();
    if (now <= shared.until && thread)
        redescribe_unmarked(thread, task, now);
    else if (now <= shared.until)
        thread = add_unmarked_thread(task, process, pid, now);
    if (!thread)
        return 0;
    /* It may have run its exit hook since the test above. */
    if (task->flags & PF_EXITING && thread->record.is_unmarked) {
        end_thread(task, now, false);
        return 0;
    }
    describe_stack(stack, task, STACK_OF_SCAN, thread->record.thread);
    stack->time = stack->copied_bytes = stack->kernel_bytes = stack->file_locker = 0;
    stack->own_tid = innermost_id(task);
    stack->kernel_pid = task->tgid;
    stack->is_only_thread = task->signal->live.counter == 1;
    stack->exit_futex = (__u64)BPF_CORE_READ(task, clear_child_tid);
    stack->switches = task->nvcsw + task->nivcsw;
    if (task->__state && !BPF_CORE_READ_BITFIELD(task, on_cpu))
        scan_blocked(stack, task, wants_stack);
    if (stack->switches != task->nvcsw + task->nivcsw || !task->__state)
        stack->time = 0;

    __u64 size = stack->copied_bytes;
    PIN(size);
    if (size <= STACK_COPY_SIZE)
        bpf_seq_write(ctx->meta->seq, stack, STACK_HEAD_SIZE + size);
    return 0;
}

SEC("?iter.s/task")
int scan_threads(struct bpf_iter__task *ctx)
{
    return scan_task(ctx, false);
}

SEC("?iter.s/task")
int scan_stacks(struct bpf_iter__task *ctx)
{
    return scan_task(ctx, true);
}
