/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The counters that are read at a span's begin and end. */
#ifndef BPF_READINGS_H
#define BPF_READINGS_H

#include "bpf/targets.h"

#define MAX_SUMMED_THREADS 16384

struct thread_walk {
    struct list_head *head, *next;
    __u64 minor, major;
};

static __always_inline __s64 resident_pages(struct mm_struct *mm, int kind)
{
    struct mm_struct___before_6_2 *old = (void *)mm;
    __s64 pages = 0;

    if (bpf_core_field_exists(old->rss_stat.count)) {
        void *counts = (void *)old + bpf_core_field_offset(old->rss_stat.count);
        bpf_probe_read_kernel(&pages, sizeof pages, counts + kind * sizeof pages);
    } else {
        struct percpu_counter *counter = (void *)mm + bpf_core_field_offset(mm->rss_stat) +
                                         kind * bpf_core_type_size(struct percpu_counter);
        pages = BPF_CORE_READ(counter, count);
    }
    return pages > 0 ? pages : 0;
}

static __always_inline __u64 peak_pages(struct task_struct *task)
{
    struct mm_struct *mm = BPF_CORE_READ(task, mm);
    __u64 before_exec = BPF_CORE_READ(task, signal, maxrss);
    __u64 peak = BPF_CORE_READ(mm, hiwater_rss);
    __u64 now = resident_pages(mm, MM_FILEPAGES) + resident_pages(mm, MM_ANONPAGES) +
                resident_pages(mm, MM_SHMEMPAGES);

    peak = peak > now ? peak : now;
    return peak > before_exec ? peak : before_exec;
}

static long add_faults(__u32 index, struct thread_walk *walk)
{
    struct list_head *node = walk->next;
    struct task_struct *task =
        (void *)node - bpf_core_field_offset(struct task_struct, thread_node);

    (void)index;
    if (node == walk->head || !node)
        return 1;
    walk->minor += BPF_CORE_READ(task, min_flt);
    walk->major += BPF_CORE_READ(task, maj_flt);
    walk->next = BPF_CORE_READ(node, next);
    return 0;
}

/* Faults are counted for each thread, and move to the process when the thread exits. */
static __always_inline bool sum_faults(struct signal_struct *signal, __u64 *readings)
{
    struct list_head *head = (void *)signal + bpf_core_field_offset(signal->thread_head);
    __u64 of_exited = BPF_CORE_READ(signal, min_flt);
    struct thread_walk walk = {head, BPF_CORE_READ(head, next), of_exited,
                               BPF_CORE_READ(signal, maj_flt)};

    bpf_loop(MAX_SUMMED_THREADS, add_faults, &walk, 0);
    /* We hold no lock, so a sum is void if a thread left in the meantime. */
    if (walk.next != head || BPF_CORE_READ(signal, min_flt) != of_exited)
        return false;
    readings[READING_MINOR_FAULTS] = walk.minor + 1;
    readings[READING_MAJOR_FAULTS] = walk.major + 1;
    return true;
}

/* --memory: what getrusage() would give the current process, if a consistent reading can be had. */
static __noinline void read_memory(__u64 *readings)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct signal_struct *signal = BPF_CORE_READ(task, signal);

    for (int attempt = 0; attempt < 2 && !readings[READING_MAX_RSS]; attempt++) {
        if (sum_faults(signal, readings))
            readings[READING_MAX_RSS] = peak_pages(task) * settings.page_kb + 1;
    }
}

/* Not with --fast, where only the few spans that go through the kernel would have them. */
static __always_inline bool reads_page_faults(void)
{
    return settings.sched && !settings.fast;
}

/* How many words a marker's record has for them. To the verifier this is a constant. */
static __always_inline __u64 reading_count(void)
{
    return settings.memory ? READING_COUNT : reads_page_faults() ? READING_PAGE_FAULTS + 1 : 0;
}

/* `readings` starts zeroed. Only the first reading_count() are touched. */
static __always_inline void take_readings(__u64 *readings)
{
    if (reads_page_faults()) {
        struct task_struct *task = bpf_get_current_task_btf();

        readings[READING_PAGE_FAULTS] = task->min_flt + task->maj_flt + 1;
    }
    if (settings.memory)
        read_memory(readings);
}

#endif
