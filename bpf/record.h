/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the BPF programs and the loader share. Both ship in one binary, so this may change. */
#ifndef BPF_RECORD_H
#define BPF_RECORD_H

#include <linux/types.h>

#define SERIAL_BITS 12
#define OVERFLOW_SIZE (2 << 20)
#define MAX_THREADS 65536
#define MAX_PROCESSES 32768
#define MAX_BYSTANDERS 256
#define COMM_SIZE 16
#define MAX_SYSTEM_CALLS 512

/* The first byte of a record is a marker kind from tracebpf.h, or one of these. */
enum record_kind {
    RECORD_THREAD = 128, /* new, renamed, or after a loss */
    RECORD_EXEC,
    RECORD_THREAD_EXIT,
    RECORD_PROCESS_EXIT,
    RECORD_LOAD, /* what probes have cost a busy thread lately */
    RECORD_CGROUP = 144,

    /* For --fast. */
    RECORD_APPROVAL = 192, /* a thread needs a pool, or approval to stamp markers in it */
    RECORD_POSITION,       /* how full a thread's block is, at a marker that takes the slow path */
    RECORD_LEASE,          /* a thread will write after the next fence in a block */
};

enum {
    MARKER_SCOPED = 1,
    MARKER_PAUSED = 2,
    MARKER_OFF_STACK = 4, /* on a lease: its frame is not on its thread's own stack */
};

enum {
    STRING_NAME = 1,
    STRING_GROUP = 2,
    STRING_TEXT = 4,
};

/*
 * What is read at a span's begin and end. A record holds the first few, each as a word that is one
 * more than its value, or 0 if it was not read.
 */
enum reading_word {
    READING_PAGE_FAULTS,
    READING_MAX_RSS,
    READING_MINOR_FAULTS,
    READING_MAJOR_FAULTS,
    READING_COUNT,
};

/* How most records start. */
struct marker_record {
    __u8 kind;
    __u8 flags;
    __u16 module;
    __u32 thread;
    __u64 time;
    __u64 value;
    __u32 origin; /* the calling function; for async markers, the process's losses so far */
    __u8 present;
    __u8 unreadable;
    __u16 readings; /* how many */
};

/* Followed by its readings, and then the strings in `present`. The last may lack its NUL. */
struct marker_hit {
    struct marker_record head;
    __u32 site; /* its distance from the semaphore, or 0 */
    __u32 cost;
    __u64 frame, anchor; /* as in struct place */
};

/* What kind of instruction a probe is on, which decides its cost. */
enum probe_cost {
    COST_MARKER,  /* a probe of tracebpf.h */
    COST_TRAP,    /* one that the kernel can carry out itself, such as a nop */
    COST_STEPPED, /* one that it has to single-step, which takes a second trap */
    COST_COUNT,
};

/* Of the stretch that ends at the head's time. The head's module is that of the last probe hit. */
struct load_record {
    struct marker_record head;
    __u64 elapsed, cpu_time, overhead;
    __u32 pid, tid;
    __u32 hits, usdt_hits;
};

/* Threads and processes go by serial numbers, because the kernel reuses ids. */
struct thread_record {
    __u8 kind;
    __u8 paused;
    __u8 scheduled; /* with --sched */
    __u8 is_late;   /* for an exit: it happened before `time`, or only the tracing ends then */
    __u32 thread;
    __u32 process;
    __u32 pid; /* as the tracer's PID namespace sees them */
    __u32 tid;
    union {
        __u32 cpu;         /* at its first marker */
        __u32 wait_status; /* for the exit of a process */
    };
    __u64 time;
    __u64 born;
    __u64 lost;     /* markers since the last record of this thread */
    __u64 gap_from; /* non-zero if markers may be missing, even when none was counted */
    __u64 gap_until;
    __u64 name[COMM_SIZE / 8];
    __u64 process_name[COMM_SIZE / 8];
    __u32 is_seen_from_exec; /* its process was a target when it started its program */
    __u32 is_unmarked;       /* it has fired no marker, and is followed for --stacks */
};

enum refusal {
    NOT_REFUSED,
    REFUSED_SANDBOX,
    REFUSED_STRICT,
    REFUSED_LOCKED,
    REFUSED_NO_COUNTER,
    REFUSED_NO_IDENTITY,
    REFUSED_RAW_THREAD, /* so no thread of the process can be told from another */
};

/* Fields that are also in struct tracebpf_request_ come from there, so may hold anything. */
struct approval_record {
    struct marker_record head;
    __u64 process_state, candidate, self;
    __u64 range; /* the mapping around its string, as in struct tracebpf_pool_, or 0 */
    __u64 vdso;
    __u64 clock_offset; /* of its time namespace */
    __u32 process, pid, tid;
    __u32 own_id;
    __s32 identity;
    __u32 module_id;
    __u16 slot; /* one more than the thread's, or 0 */
    __u8 wide;
    __u8 refusal;
    __u32 image;
};

/* For a lease, the head has the process's pause and losses, and as its value a range. */
struct pool_record {
    struct marker_record head;
    __u32 process;
    __u16 block, used, next;
    __u8 leases, uses_vdso, interrupted;
    __u8 unused[3];
};

struct traced_thread {
    struct thread_record record;
    __u64 asked[2], asked_at; /* digests of its latest approval records */
    __u32 reported_fill;      /* the block and fill in its last position record */
    __u32 epoch;
    __u32 exec_id;
    __u32 sent;
    __u64 marked_at;        /* the time of its last marker */
    __u32 cost, exact_cost; /* of a marker; the first follows the second in steps */
    struct {
        __u64 since, cpu_time, overhead;
        __u32 hits, usdt_hits;
    } load;          /* see overhead.h */
    __u8 generation; /* of the links whose probe hits it records; see usdt.bpf.c */
    __u8 stale;      /* the loader needs `record` before the next marker */
    __u8 wide;
    __u32 has_left; /* its exit has been sent, as its process no longer matches a selector */
};

struct traced_process {
    __u32 serial;
    __u32 losses;
    __u64 leader_exit;
    __u64 exited_at; /* in the map of departed processes */
    __u32 markers;   /* counted until there are enough to be worth a pool */
    __u32 image;     /* how many times it has called exec */
    __u32 exec_id;   /* the kernel's own count of that, or 0 until we see one of its tasks */
    __u8 has_raw_thread;
    __u8 is_exiting; /* all of its threads are */
    __u8 paused;
    __u8 wide;         /* served by file-wide links rather than links for its PID */
    __u8 announced;    /* the loader knows of it, and so is told of its exit */
    __u8 has_unmarked; /* or it knows only of threads without markers */
    __u16 wait_status; /* as wait() will give it, or 0 if unknown */

    /* With selectors. It is a target while any of the first three holds. */
    __u8 is_named, is_in_cgroup, is_descendant;
    __u8 hierarchy; /* of the cgroup that matches, or else 0 */
    __u8 has_sent_cgroup;
};

/* A process that pays for a file-wide link without being traced. */
struct bystander {
    char name[COMM_SIZE];
};

enum fast_mode {
    FAST_OFF,
    FAST_ON,
    FAST_FORCED,
};

/* The one global constant, which the loader sets before it loads the programs. */
struct settings {
    __u32 memory;
    __u32 fast;
    __u32 sched, stacks;
    __u32 usdt;
    __u32 selectors;
    __u32 page_kb;
    __u32 sample_period;        /* of --profile, in nanoseconds; or 0 */
    __u32 copies_by_pieces;     /* see stack_copy.h */
    __u32 probes_share_lock;    /* see user_memory.h */
    __s32 preempt_count_offset; /* from a CPU's run queue, or 0; see interrupts.h */
    __u32 never;                /* see preemption.h */
};

/* The one global variable, which the loader maps. */
struct shared {
    /* Read by every marker and rarely written. */
    __u64 until;     /* markers after this time are ignored; 0 is off */
    __u64 wake_mark; /* ring bytes in use at which a sleeping loader is woken */
    __u32 sleeping;
    __u32 epoch; /* rises when a traced_process changes, so that threads reread it */
    __u64 adopt_inodes[2];
    __u64 root_cgroups; /* the kernel's set of the roots of the tracer's cgroup namespace */
    __u32 pid_namespace;
    __u32 own_pid;
    __u8 follow;
    __u8 leave_on_exec;
    __u8 selects_descendants; /* -f, with selectors */
    __u8 start_paused;
    __u8 start_wide;
    __u8 links_need_leader; /* links for one PID stop when its main thread exits */
    __u8 sched;
    __u8 generation;
    __u32 costs[COST_COUNT]; /* as measured in the tracer */
    __u64 stack_threshold;   /* 0 without --stacks */
    __u8 has_shared_locks;   /* a traced thread has waited for a lock that processes can share */
    __u8 call_kinds[MAX_SYSTEM_CALLS]; /* an enum call_kind for each system call */

    __u64 lost __attribute__((aligned(64)));
    __u64 untracked; /* of `lost`, because the thread or process table was full */
    __u64 switches_lost, unwatched_blocks, samples_lost;
    __u64 blocked_slots; /* in use, in the map of blocked threads */
    __u64 unfollowed;
    __u64 forks, departures, joins_lost;
    __u64 cpu_changes; /* rises while a CPU comes online or goes offline */
    __u64 serial;
    __s64 targets;
    __u64 inodes[2]; /* the answer to CONTROL_INODES */

    /* For --fast. */
    __u32 no_counter_flag; /* of a thread that may not read the CPU's counter */
    __u32 uses_vdso;
    __u32 setups_under_way;
    __u32 holds; /* rises when every setup semaphore must be lowered at once */
    __u64 finished_blocks;

    __u64 serials[1 << SERIAL_BITS] __attribute__((aligned(64))); /* see serials.h */
};

/* Requests that the loader makes by running the control program. */
enum control {
    CONTROL_ADD,           /* pid */
    CONTROL_REMOVE,        /* pid */
    CONTROL_WIDEN,         /* pid */
    CONTROL_EXITED,        /* pid, and the serial number that it had */
    CONTROL_LEADER_EXITED, /* pid, and when */
    CONTROL_INODES,        /* an address in the loader, and the descriptor that is mapped there */
    CONTROL_FLAGS,         /* returns the caller's thread flags */
    CONTROL_ROOT_CGROUPS,  /* sets that member of struct shared */
};

enum operand_mode {
    OPERAND_NONE,
    OPERAND_VALUE,     /* base + index * scale + offset */
    OPERAND_MEMORY,    /* the 8 bytes at that address */
    OPERAND_SLOW_PATH, /* not an operand: the site is tracebpf:fast */
};

#define NO_REGISTER 63

enum site_abi {
    ABI_1, /* of tracebpf.h 1.0 */
    ABI_2,
    ABI_STOCK_BEGIN, /* of <sys/sdt.h> */
    ABI_STOCK_END,
};

/* The cookie of a probe site. Stock probes also say here where their name is. */
union site_cookie {
    __u64 bits;
    struct {
        __u64 module : 12;
        __u64 wide : 1;
        __u64 adopt : 1; /* any process that reaches this site is a target */
        __u64 abi : 2;
        __u64 mode : 2;
        __u64 base : 6; /* registers are words of struct pt_regs */
        __u64 index : 6;
        __u64 shift : 2;
        __s64 offset : 32;
    };
};

#endif
