/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The few kernel fields that we read. CO-RE finds their real offsets at load time. */
#ifndef BPF_KERNEL_H
#define BPF_KERNEL_H

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
    unsigned int flags;
};

struct file {
    struct inode *f_inode;
};

struct fdtable {
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct mm_struct {
    struct file *exe_file;
};

struct vm_area_struct {
    struct file *vm_file;
};

struct task_struct {
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct mm_struct *mm;
    struct files_struct *files;
    __u64 start_time;
    char comm[16];
};

#pragma clang attribute pop

#define SIGNAL_GROUP_EXIT 4

/* A uprobe's context, whose layout is user-space ABI. */
struct registers {
    __u64 word[34];
};

#if defined(__TARGET_ARCH_x86)
#define ARGUMENT(regs, n) \
    ((regs)->word[(n) == 0 ? 14 : (n) == 1 ? 13 : (n) == 2 ? 12 : (n) == 3 ? 11 : (n) == 4 ? 9 : 8])
#elif defined(__TARGET_ARCH_arm64)
#define ARGUMENT(regs, n) ((regs)->word[n])
#else
#error "tracebpf supports x86-64 and arm64"
#endif

#endif
