/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An interrupt runs on whichever task had the CPU, which must not pass for the waker. */
#ifndef BPF_INTERRUPTS_H
#define BPF_INTERRUPTS_H

#include "bpf/targets.h"

#if defined(__TARGET_ARCH_x86)

#define IN_INTERRUPT_BITS 0x7fff0100 /* hard interrupts, NMIs, and a softirq being served */

/*
 * The preemption count is a per-CPU variable, and many kernels give BPF no address for those. But
 * a task leads to its CPU's run queue, which is one too. Returns true if the count is out of reach.
 */
static __always_inline bool is_counted_as_interrupt(struct task_struct *task)
{
    __u32 count;

    if (!settings.preempt_count_offset || !bpf_core_field_exists(task->se.cfs_rq))
        return true;
    void *run_queue = BPF_CORE_READ(task, se.cfs_rq, rq);
    return bpf_probe_read_kernel(&count, sizeof count, run_queue + settings.preempt_count_offset) ||
           (count & IN_INTERRUPT_BITS);
}

#endif

/* `ctx` is on the stack in use, and interrupts mostly have a stack of their own. */
static __always_inline bool in_interrupt(void *ctx, struct task_struct *task)
{
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);

    if (!task->pid || ctx < task->stack || ctx > (void *)regs)
        return true;
#if defined(__TARGET_ARCH_x86)
    /* One that arrives in user mode stays on the task's stack, and looks just like a page fault. */
    return regs->orig_ax == ~0UL && is_counted_as_interrupt(task);
#else
    return false;
#endif
}

#endif
