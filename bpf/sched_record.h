/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The records of --sched, --stacks and --profile. */
#ifndef BPF_SCHED_RECORD_H
#define BPF_SCHED_RECORD_H

#include "bpf/record.h"

#define MAX_BLOCKED 6144
#define RESERVED_FOR_MARKED 4096 /* of those slots, which threads without markers leave free */
#define MAX_RUNNABLE 16384
#define MAX_KERNEL_FRAMES 32
#define MAX_USER_FRAMES 64
#define BLOCK_COPY_SIZE 4096 /* of a user stack, each time that a thread blocks */
#define STACK_COPY_SIZE 16384
#define PATH_PART_SIZE 256
#define FUTEX_WORDS 8
#define ARRIVAL_DELAY 1 /* in nanoseconds, so that no viewer sees two threads on one CPU */

/* Each starts with a marker_record, whose `origin` is the CPU. */
enum sched_record_kind {
    RECORD_OFF_CPU = 160, /* `value` is the thread's CPU time so far */
    RECORD_ON_CPU,        /* likewise */
    RECORD_WAKE,          /* `value` is when it blocked, if its stack was taken; else 0 */
    RECORD_HANDOVER,      /* RECORD_OFF_CPU, and RECORD_ON_CPU for the next thread */
    RECORD_TICK,          /* it is still running; `value` is its CPU time so far */
    RECORD_SAMPLE,        /* `value` is the period */
    RECORD_RIVAL,         /* another task had its CPU; `value` is since when */
    RECORD_THROTTLE,      /* its cgroup had used up its quota; likewise */
};

/* In the `flags` of those. */
enum {
    SWITCH_SLEEPS = 1,
    SWITCH_UNINTERRUPTIBLE = 2,
    WAKE_BY_INTERRUPT = 4,
};

struct handover_record {
    struct marker_record head;
    __u64 next_runtime;
    __u32 next_thread;
};

struct wake_record {
    struct marker_record head;
    __u32 pid, tid; /* of the waker */
    __u64 name[COMM_SIZE / 8];
    __u64 weight; /* as in struct wait_event */
};

/* All that is recorded of a task that is no target. An idle CPU has no names. */
struct task_identity {
    __u32 pid, tid;
    __u64 name[COMM_SIZE / 8], process_name[COMM_SIZE / 8];
};

struct rival_record {
    struct marker_record head;
    struct task_identity rival;
};

/* The parts of a path as C strings, the last part first. */
struct reversed_path {
    __u32 size;
    __u32 is_whole;
    char parts[2 * PATH_PART_SIZE];
};

struct throttle_record {
    struct marker_record head;
    struct reversed_path cgroup;
};

/* What a system call's arguments say about a wait in it. */
enum call_kind {
    CALL_PLAIN,
    CALL_ON_FILE, /* the first is a descriptor */
    CALL_POLL,
    CALL_FUTEX,
    CALL_FILE_LOCK,
    CALL_FCNTL, /* a file lock, or else a call on a file */
    CALL_SEMAPHORE,
    CALL_KILL,
};

#define NO_CALL (-1) /* a thread has entered the kernel by a fault or an interrupt */
#define UNKNOWN_CALL (-2)

struct system_call {
    __s32 number;
    __u32 kind; /* an enum call_kind */
    __u64 arguments[3];
};

enum file_kind {
    FILE_UNKNOWN,
    FILE_WITH_PATH,
    FILE_PIPE,
    FILE_ANONYMOUS, /* such as an eventfd; the path has its type */
    FILE_SOCKET,    /* the path has a Unix socket's, if that has one */
};

struct file_identity {
    __u32 kind; /* an enum file_kind */
    __u16 family, protocol;
    __u64 inode;
    __u16 own_port, peer_port; /* the second in network order */
    __u32 own_address[4], peer_address[4];
    struct reversed_path path;
};

struct user_registers {
    __u64 pc, sp, fp;
    __u64 link; /* arm64 only */
};

enum stack_kind {
    STACK_OF_WAIT,
    STACK_OF_SAMPLE,
    STACK_OF_RELEASE, /* of the task that ends a wait, or lets a lock go */
    STACK_OF_SCAN,    /* of any thread of a target; it has frames only if it is blocked */
};

/* These have a ring of their own, where each is cut after `copied_bytes`. */
struct stack_record {
    __u64 time; /* of a wait or a scan: when the thread blocked, or 0 if it has not */
    __u64 process_born;
    __u32 kind; /* an enum stack_kind */
    __u32 thread, parent;
    __u32 own_tid; /* as its own PID namespace has it */
    struct task_identity task;

    /* Of a wait or a scan. */
    struct system_call call;
    __u32 futex_words[FUTEX_WORDS]; /* from the futex on, which may name its owner */
    __u64 switches;                 /* the thread's so far */
    __u64 file_address;             /* in the kernel */
    struct file_identity file;

    /* Of a wait or a release. */
    __u64 lock; /* tells it from other locks; 0 for a wait that no release is recorded of */
    union {
        __u64 woken;      /* a wait */
        __u64 held_since; /* a release: when another task last released it, or 0 */
    };
    struct task_identity waker;
    __u32 has_waker;

    /* Of a scan. */
    __u32 is_only_thread;
    __u32 kernel_pid, file_locker; /* both as the first PID namespace has them */
    __u64 exit_futex;              /* on which pthread_join() waits for it */

    /* Only for BPF, in the map of blocked threads. */
    __u64 short_waits; /* their time since the last that was sampled */
    __u32 has_sent;

    __s32 kernel_bytes, chain_bytes; /* or a negative errno */
    __u32 copied_bytes;
    struct user_registers registers;
    __u64 kernel[MAX_KERNEL_FRAMES];
    __u64 chain[MAX_USER_FRAMES]; /* as frame pointers have it */
    __u8 copy[STACK_COPY_SIZE];   /* from `sp` on, for code that keeps none */
};

#define STACK_HEAD_SIZE __builtin_offsetof(struct stack_record, copy)

#endif
