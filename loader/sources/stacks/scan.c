#include "loader/sources/stacks/parts.h"

#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <linux/futex.h>
#include <stdio.h>
#include <unistd.h>

int scan_open(struct thread_scan *scan, int scan_threads, int scan_stacks)
{
    scan->threads_link = bpf_link_create(scan_threads, 0, BPF_TRACE_ITER, NULL);
    scan->stacks_link = bpf_link_create(scan_stacks, 0, BPF_TRACE_ITER, NULL);
    return scan->threads_link < 0  ? scan->threads_link
           : scan->stacks_link < 0 ? scan->stacks_link
                                   : 0;
}

void scan_close(struct thread_scan *scan)
{
    close_fd(&scan->threads_link);
    close_fd(&scan->stacks_link);
    table_free(&scan->by_tid);
}

static void read_records(struct thread_scan *scan, int link,
                         void (*visit)(void *, struct stack_record *), void *context)
{
    struct stack_record *record = &scan->record;
    int fd = bpf_iter_create(link);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

    if (!file) {
        close_fd(&fd);
        return;
    }
    while (fread(record, STACK_HEAD_SIZE, 1, file) && record->copied_bytes <= sizeof record->copy &&
           fread(record->copy, 1, record->copied_bytes, file) == record->copied_bytes)
        visit(context, record);
    fclose(file);
}

static void add_thread(void *context, struct stack_record *stack)
{
    struct thread_scan *scan = context;
    struct scanned_thread *thread = table_put(&scan->by_tid, MAX_THREADS, sizeof *thread,
                                              &stack->task.tid, sizeof stack->task.tid);

    if (!thread)
        return;
    *thread = (struct scanned_thread){thread->node,      stack->task,       stack->thread,
                                      stack->own_tid,    stack->kernel_pid, stack->is_only_thread,
                                      stack->exit_futex, stack->switches,   .since = stack->time};
    if (!stack->time)
        return;
    thread->futex = stack->call.kind == CALL_FUTEX ? stack->call.arguments[0] : 0;
    thread->is_shared = !(stack->call.arguments[1] & FUTEX_PRIVATE_FLAG);
    thread->owner = blocker_owner(stack, text_of(NULL));
    thread->file_locker = stack->file_locker;
}

void scan_refresh(struct thread_scan *scan)
{
    table_free(&scan->by_tid);
    scan->taken_at = clock_now();
    read_records(scan, scan->threads_link, add_thread, scan);
}

void scan_stacks(struct thread_scan *scan, void (*visit)(void *context, struct stack_record *stack),
                 void *context)
{
    read_records(scan, scan->stacks_link, visit, context);
}

struct scanned_thread *scan_find(const struct thread_scan *scan, uint32_t tid)
{
    return table_find(&scan->by_tid, &tid, sizeof tid);
}

struct scanned_thread *scan_find_owner(const struct thread_scan *scan, uint32_t pid,
                                       uint32_t own_tid, bool is_shared)
{
    struct scanned_thread *found = scan_find(scan, own_tid);
    const struct scanned_thread *leader = scan_find(scan, pid);

    /* Across processes, an id is certain only in our own PID namespace. */
    if (leader && leader->own_tid == pid)
        return found && found->own_tid == own_tid && (is_shared || found->task.pid == pid) ? found
                                                                                           : NULL;
    TABLE_EACH (&scan->by_tid, struct scanned_thread, thread) {
        if (thread->own_tid == own_tid && thread->task.pid == pid)
            return thread;
    }
    return NULL;
}

struct scanned_thread *scan_find_holder(const struct thread_scan *scan,
                                        const struct scanned_thread *waiter)
{
    if (waiter->owner)
        return scan_find_owner(scan, waiter->task.pid, waiter->owner, waiter->is_shared);
    if (!waiter->file_locker && !(waiter->futex && waiter->is_shared))
        return NULL;
    TABLE_EACH (&scan->by_tid, struct scanned_thread, thread) {
        /* A file lock belongs to a whole process. */
        if (waiter->file_locker
                ? thread->kernel_pid == waiter->file_locker && thread->is_only_thread
                : thread->exit_futex == waiter->futex && thread->task.pid == waiter->task.pid)
            return thread;
    }
    return NULL;
}
