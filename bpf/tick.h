/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * --sched: a running thread's CPU time at each timer tick, which shows what a hypervisor or
 * interrupts took from it. The tick has no tracepoint, so look for a timer that updates the count.
 */
#ifndef BPF_TICK_H
#define BPF_TICK_H

#include "bpf/sched.h"

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
} runtime_before SEC(".maps");

SEC("?tp_btf/hrtimer_expire_entry")
int before_timer(void)
{
    __u64 *before = bpf_map_lookup_elem(&runtime_before, &(__u32){0});

    if (before)
        *before = bpf_get_current_task_btf()->se.sum_exec_runtime;
    return 0;
}

SEC("?tp_btf/hrtimer_expire_exit")
int after_timer(void)
{
    const __u64 *before = bpf_map_lookup_elem(&runtime_before, &(__u32){0});
    struct task_struct *task = bpf_get_current_task_btf();

    /* A count that has not moved may be a whole tick old. */
    if (!before || *before == task->se.sum_exec_runtime)
        return 0;
    __u32 thread = serial_of(task, false);
    __u64 now = bpf_ktime_get_ns();

    if (!thread || now > shared.until)
        return 0;
    struct marker_record *record = reserve_news(sizeof *record);

    if (!record)
        return 0;
    describe_switch(record, thread, task, RECORD_TICK, 0, now);
    bpf_ringbuf_submit(record, wake_flags(true));
    return 0;
}

#endif
