// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * --profile: runs at each tick of a CPU's clock event, in its interrupt. A short record takes its
 * place among the thread's markers, and the stack goes to the ring of stacks.
 */

SEC("?perf_event")
int on_sample(void *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct traced_thread *thread = find_thread(task);
    struct stack_record *stack = bpf_map_lookup_elem(&stack_scratch, &(__u32){0});

    /* After a loss, the loader would not know which span it is in. */
    if (!thread || !stack || thread->record.gap_from)
        return 0;

    struct marker_record record = {.kind = RECORD_SAMPLE,
                                   .thread = thread->record.thread,
                                   .time = bpf_ktime_get_ns(),
                                   .value = settings.sample_period,
                                   .origin = bpf_get_smp_processor_id()};
    if (record.time > shared.until)
        return 0;
    redescribe_unmarked(thread, task, record.time);
    if (bpf_ringbuf_output(&ring, &record, sizeof record, BPF_RB_NO_WAKEUP)) {
        __sync_fetch_and_add(&shared.samples_lost, 1);
        return 0;
    }
    stack->time = record.time;
    describe_stack(stack, task, STACK_OF_SAMPLE, record.thread);
    take_user_stack(ctx, stack, task, STACK_COPY_SIZE);
    stack->kernel_bytes = bpf_get_stack(ctx, stack->kernel, sizeof stack->kernel, 0);
    send_stack(stack, STACK_COPY_SIZE, false);
    return 0;
}
