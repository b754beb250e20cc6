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

struct list_head {
    struct list_head *next, *prev;
};

struct sigaction {
    void *sa_handler;
};

struct k_sigaction {
    struct sigaction sa;
};

typedef struct {
    unsigned long sig[1];
} sigset_t;

struct sigpending {
    sigset_t signal;
};

struct signal_struct {
    int group_exit_code;
    atomic_t live;
    struct sigpending shared_pending;
    unsigned int flags;
    struct list_head thread_head;
    unsigned long min_flt, maj_flt, maxrss;
};

struct super_block {
    unsigned long s_magic;
};

struct inode {
    struct super_block *i_sb;
    struct file_lock_context *i_flctx;
    unsigned long i_ino;
    __s64 i_size;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct fs_struct {
    struct path root;
};

struct file {
    struct inode *f_inode;
    struct path f_path;
    void *private_data;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct percpu_counter {
    __s64 count;
};

typedef struct {
    void *vdso;
} mm_context_t;

struct mm_struct {
    mm_context_t context;
    unsigned long def_flags, start_stack;
    struct file *exe_file;
    unsigned long hiwater_rss;
    struct percpu_counter rss_stat[4];
};

typedef struct {
    __s64 counter;
} atomic64_t;

struct mm_rss_stat {
    atomic64_t count[4];
};

/* libbpf ignores all from the three underscores on. */
struct mm_struct___before_6_2 {
    struct mm_rss_stat rss_stat;
};

struct vm_area_struct {
    struct file *vm_file;
    unsigned long vm_start, vm_end, vm_flags, vm_pgoff;
};

struct timespec64 {
    __s64 tv_sec;
    long tv_nsec;
};

struct timens_offsets {
    struct timespec64 monotonic;
};

struct time_namespace {
    struct timens_offsets offsets;
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup {
    struct kernfs_node *kn;
    struct cgroup_root *root;
    int level;
    struct cgroup *ancestors[];
};

struct css_set {
    struct list_head cgrp_links;
};

struct cgroup_namespace {
    struct css_set *root_cset;
};

struct nsproxy {
    struct cgroup_namespace *cgroup_ns;
    struct time_namespace *time_ns;
};

struct seccomp {
    int mode;
};

struct thread_info {
    unsigned long flags;
};

struct rq {
    struct task_struct *curr;
    __u64 clock;
    int cpu;
};

struct cfs_rq {
    struct rq *rq;
    struct task_group *tg;
    int throttled, throttle_count;
};

struct sched_entity {
    struct sched_entity *parent;
    struct cfs_rq *cfs_rq;
    __u64 sum_exec_runtime;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int __state; /* NOLINT(bugprone-reserved-identifier): the kernel's own name */
    unsigned int flags;
    int on_cpu;
    unsigned int in_execve : 1;
    struct css_set *cgroups;
    struct task_group *sched_task_group;
    struct fs_struct *fs;
    struct sigpending pending;
    sigset_t blocked;
    struct seccomp seccomp;
    struct nsproxy *nsproxy;
    int *clear_child_tid;
    int pid, tgid;
    void *stack;
    struct sched_entity se;
    unsigned long nvcsw, nivcsw;
    struct task_struct *real_parent;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct mm_struct *mm;
    struct files_struct *files;
    struct list_head thread_node;
    unsigned long min_flt, maj_flt;
    __u64 start_time, self_exec_id;
    char comm[16];
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
    unsigned long bp, dx, si, di, orig_ax, ip, sp;
    __u16 cs;
};
#else
struct pt_regs {
    __u64 regs[31], sp, pc, pstate, orig_x0;
    __s32 syscallno;
};
#endif

#pragma clang attribute pop

#define FIRST_PID_NAMESPACE 0xeffffffcU /* its inode number */
#define SIGKILL 9
#define SIGCHLD 17
#define SIGURG 23
#define SIGWINCH 28
#define SIGNAL_UNKILLABLE 0x40
#define SIGNAL_GROUP_EXIT 4
#define SECCOMP_STRICT 1
#define VM_READ 1
#define VM_IO 0x4000
#define VM_LOCKED 0x2000
#define VM_UFFD_MISSING 0x200
#define VM_UFFD_MINOR (1ULL << 37) /* in the kernels for which we ask */
#define FUSE_SUPER_MAGIC 0x65735546
#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000
#define PF_IO_WORKER 0x10
#define PF_USER_WORKER 0x4000
#define MM_FILEPAGES 0
#define MM_ANONPAGES 1
#define MM_SHMEMPAGES 3

/* A uprobe's context, whose layout is user-space ABI. */
struct registers {
    __u64 word[34];
};

#if defined(__TARGET_ARCH_x86)
#define ARGUMENT(regs, n) \
    ((regs)->word[(n) == 0 ? 14 : (n) == 1 ? 13 : (n) == 2 ? 12 : (n) == 3 ? 11 : (n) == 4 ? 9 : 8])
#define STACK_POINTER(regs) ((regs)->word[19])
#elif defined(__TARGET_ARCH_arm64)
#define STACK_POINTER(regs) ((regs)->word[31])
#define ARGUMENT(regs, n) ((regs)->word[n])
#else
#error "tracebpf supports x86-64 and arm64"
#endif

#endif
