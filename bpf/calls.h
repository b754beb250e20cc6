/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The system call that a task is in. Its registers tell, for as long as it is in the kernel, so no
 * hook has to run at every call on the machine.
 */
#ifndef BPF_CALLS_H
#define BPF_CALLS_H

#include "bpf/stack_copy.h"

#define FUTEX_PRIVATE_FLAG 128
#define FUTEX_CMD_MASK 127
#define FUTEX_LOCK_PI 6
#define FUTEX_LOCK_PI2 13
#define F_SETLKW 7
#define F_OFD_SETLKW 38

static __always_inline __s32 call_number(const struct pt_regs *regs)
{
#if defined(__TARGET_ARCH_x86)
    const __u16 code_64 = 0x33;

    return regs->cs == code_64 ? (__s32)regs->orig_ax : UNKNOWN_CALL;
#else
    const __u64 mode_32 = 0x10;

    return regs->pstate & mode_32 ? UNKNOWN_CALL : regs->syscallno;
#endif
}

static __always_inline __u32 call_kind(__s32 number)
{
    __u64 index = (__u32)number;

    PIN(index);
    return index < MAX_SYSTEM_CALLS ? shared.call_kinds[index] : CALL_PLAIN;
}

static __always_inline void read_call(struct system_call *call, struct task_struct *task)
{
    const struct pt_regs *regs = user_registers_of(task);
    __s32 number = call_number(regs);

#if defined(__TARGET_ARCH_x86)
    *call = (struct system_call){number, call_kind(number), {regs->di, regs->si, regs->dx}};
#else
    *call = (struct system_call){
        number, call_kind(number), {regs->orig_x0, regs->regs[1], regs->regs[2]}};
#endif
    if (call->kind == CALL_FCNTL)
        call->kind = call->arguments[1] == F_SETLKW || call->arguments[1] == F_OFD_SETLKW
                         ? CALL_FILE_LOCK
                         : CALL_ON_FILE;
}

/* NULL if it is not open. */
static __always_inline struct file *file_at(struct task_struct *task, __u32 descriptor)
{
    struct fdtable *table = task->files->fdt;
    struct file *file = NULL;

    if (descriptor < table->max_fds)
        bpf_probe_read_kernel(&file, sizeof(void *), table->fd + descriptor);
    return file;
}

static __always_inline struct file *file_of_call(struct task_struct *task,
                                                 const struct system_call *call)
{
    return call->kind == CALL_ON_FILE || call->kind == CALL_FILE_LOCK
               ? file_at(task, call->arguments[0])
               : NULL;
}

/* A lock's word is never 0 while it is held. Condition variables and semaphores wait for that. */
static __always_inline bool may_have_owner(const struct system_call *call)
{
    __u32 command = call->arguments[1] & FUTEX_CMD_MASK;

    return call->kind == CALL_FUTEX &&
           ((__u32)call->arguments[2] || command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2);
}

static __always_inline bool is_shared_lock(const struct system_call *call)
{
    return call->kind == CALL_FILE_LOCK || call->kind == CALL_SEMAPHORE ||
           (call->kind == CALL_FUTEX && !(call->arguments[1] & FUTEX_PRIVATE_FLAG));
}

/* Tells the lock that a task waits for from all others, or is 0. */
static __always_inline __u64 lock_of_call(struct task_struct *task, const struct system_call *call)
{
    if (call->kind == CALL_FILE_LOCK) {
        struct file *file = file_of_call(task, call);

        return (__u64)BPF_CORE_READ(file, f_inode);
    }
    if (is_shared_lock(call))
        return call->kind == CALL_SEMAPHORE ? ~call->arguments[0] << 1 | 1 : call->arguments[0];
    return may_have_owner(call) ? call->arguments[0] ^ (__u64)task->tgid << 42 : 0;
}

#endif
