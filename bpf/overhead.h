/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Estimates what probes cost the thread that hits them. */
#ifndef BPF_OVERHEAD_H
#define BPF_OVERHEAD_H

#include "bpf/targets.h"

#define MARKERS_A_CALIBRATION 127 /* which share its own cost */
#define HITS_A_CHECK 1024
#define MIN_STRETCH_NS 40000000 /* the kernel's count of CPU time is up to a tick late */

/*
 * A calibration directly follows a marker, so the time between the two is one whole trip through
 * the kernel. An interrupt can stretch that, so each moves the estimate by only so much.
 */
static __always_inline void calibrate(struct traced_thread *thread, __u64 now)
{
    __u64 exact = thread->exact_cost, sample = now - thread->marked_at;

    if (!thread->marked_at)
        return;
    sample = sample > 2 * exact ? 2 * exact : sample;
    exact = (7 * exact + sample + sample / MARKERS_A_CALIBRATION) / 8;
    thread->exact_cost = exact;
    /* A capture stores each change, so small ones are left out. */
    if (16 * exact > 17ULL * thread->cost || 17 * exact < 16ULL * thread->cost)
        thread->cost = exact;
}

static __noinline void report_load(struct traced_thread *thread, const struct marker_record *head)
{
    __u64 cpu_time = BPF_CORE_READ(bpf_get_current_task_btf(), se.sum_exec_runtime);
    struct load_record record = {.head = *head,
                                 .elapsed = head->time - thread->load.since,
                                 .cpu_time = cpu_time - thread->load.cpu_time,
                                 .overhead = thread->load.overhead,
                                 .pid = thread->record.pid,
                                 .tid = thread->record.tid,
                                 .hits = thread->load.hits,
                                 .usdt_hits = thread->load.usdt_hits};

    if (thread->load.since && record.elapsed < MIN_STRETCH_NS)
        return;
    record.head.kind = RECORD_LOAD;
    if (thread->load.since)
        bpf_ringbuf_output(&ring, &record, sizeof record, BPF_RB_NO_WAKEUP);
    thread->load.since = head->time;
    thread->load.cpu_time = cpu_time;
    thread->load.overhead = thread->load.hits = thread->load.usdt_hits = 0;
}

static __always_inline void add_load(struct traced_thread *thread, const struct marker_record *head,
                                     __u32 cost)
{
    thread->load.overhead += cost;
    if (++thread->load.hits % HITS_A_CHECK == 0)
        report_load(thread, head);
}

#endif
