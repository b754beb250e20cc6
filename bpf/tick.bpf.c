// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * --sched: a running thread's CPU time at each timer tick, which shows what a hypervisor or
 * interrupts took from it. The tick has no tracepoint, so look for a timer that updates the count.
 */

struct timer_start {
    __u64 timer, runtime;
};

/* Timers that run as softirqs can be interrupted or preempted, so each entry names its timer. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct timer_start);
} timer_starts SEC(".maps");

SEC("?tp_btf/hrtimer_expire_entry")
int before_timer(const __u64 *ctx)
{
    struct timer_start *start = bpf_map_lookup_elem(&timer_starts, &(__u32){0});

    if (start)
        *start = (struct timer_start){ctx[0], bpf_get_current_task_btf()->se.sum_exec_runtime};
    return 0;
}

SEC("?tp_btf/hrtimer_expire_exit")
int after_timer(const __u64 *ctx)
{
    struct timer_start *start = bpf_map_lookup_elem(&timer_starts, &(__u32){0});
    struct task_struct *task = bpf_get_current_task_btf();

    if (!start || start->timer != ctx[0])
        return 0;
    start->timer = 0;
    /* A count that has not moved may be a whole tick old. */
    if (start->runtime == task->se.sum_exec_runtime)
        return 0;
    __u32 thread = serial_of(task, false);
    __u64 now = bpf_ktime_get_ns();

    if (!thread || now > shared.until)
        return 0;
    struct marker_record *record = reserve_sched_record(sizeof *record);

    if (!record)
        return 0;
    describe_switch(record, thread, task, RECORD_TICK, 0, now);
    bpf_ringbuf_submit(record, wake_flags(true));
    return 0;
}
