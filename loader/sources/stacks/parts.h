/* The parts of the resolver. Only its thread uses them. */
#pragma once

#include "lib/stream/source.h"
#include "loader/symbols/describe.h"

/* blocking.c: what a thread is blocked on. */
struct blocker {
    struct string on, call; /* as in struct stack_event; empty if unknown */
    bool is_lock;           /* so whoever releases it held it */
    bool has_readers;       /* it waits for all the readers of a read-write lock */
    bool is_interrupted;    /* it is not in the wait that its system call is for */
    uint32_t owner;         /* as the lock itself had it, in the waiter's PID namespace; or 0 */
};

/* For a wait or a scan. `frames` are its own. */
void blocker_describe(struct blocker *blocker, struct describer *describer,
                      const struct stack_record *stack, struct text frames);
/* As in struct blocker. Without frames it errs towards an owner. */
uint32_t blocker_owner(const struct stack_record *stack, struct text frames);

/* scan.c: the threads of the targets, as they were at the last scan. */
struct scanned_thread {
    struct table_node node;
    struct task_identity task;
    uint32_t thread, own_tid, kernel_pid;
    bool is_only_thread;
    uint64_t exit_futex, switches;
    uint64_t since; /* as the `time` of its record */
    /* What it is blocked on, if anything. */
    uint64_t futex;
    uint32_t owner, file_locker;
    bool is_shared;
    /* For deadlocks.c. */
    const struct scanned_thread *walked_from;
};

/* Starts zeroed, but for links of -1. */
struct thread_scan {
    int threads_link, stacks_link;
    struct table by_tid;
    uint64_t taken_at;
    struct stack_record record;
};

/* Takes the descriptors of the two BPF programs. Returns 0 or a negative errno. */
int scan_open(struct thread_scan *scan, int scan_threads, int scan_stacks);
void scan_close(struct thread_scan *scan);
void scan_refresh(struct thread_scan *scan);
/* Looks at each thread again, now with its stack, and leaves the table as it is. */
void scan_stacks(struct thread_scan *scan, void (*visit)(void *context, struct stack_record *stack),
                 void *context);
/* Both give NULL if there is none. The second takes an id as a thread of process `pid` has it. */
struct scanned_thread *scan_find(const struct thread_scan *scan, uint32_t tid);
struct scanned_thread *scan_find_owner(const struct thread_scan *scan, uint32_t pid,
                                       uint32_t own_tid, bool is_shared);
/* The thread without which it cannot go on, or NULL if that is not known. */
struct scanned_thread *scan_find_holder(const struct thread_scan *scan,
                                        const struct scanned_thread *waiter);

/* holders.c: divides a wait among the threads that it was for. */
/* Starts zeroed. */
struct releases {
    struct table by_lock; /* the least recently released first */
    size_t bytes;
};

void releases_add(struct releases *releases, const struct stack_record *stack, struct text frames);
void releases_free(struct releases *releases);
/* Adds the EVENT_HOLDs of a wait that ends at its `woken`. `owner` has the lock then, or is NULL.
 */
void holders_add(struct batch *batch, const struct releases *releases,
                 const struct stack_record *wait, const struct blocker *blocker,
                 const struct task_identity *owner);

/* deadlocks.c: finds cycles of waits. */
/* Starts zeroed. */
struct known_deadlocks {
    struct table by_thread;
};

/* After a scan: adds an EVENT_DEADLOCK at `now` for each thread that is in a cycle. */
void deadlocks_find(struct known_deadlocks *known, struct thread_scan *scan,
                    struct describer *describer, uint64_t now, struct batch *batch);
void deadlocks_forget(struct known_deadlocks *known);
