/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * --fast: tells the loader what a thread says when it knocks, and what only the kernel knows of it.
 * Nothing here writes to a process, so it works under lockdown.
 */
#ifndef BPF_LEASES_H
#define BPF_LEASES_H

#include "bpf/targets.h"
#include "usdt/tracebpf/pool.h"

#define MARKERS_BEFORE_POOL 64
#define ASK_AGAIN_NS 100000000
#define HOLD_NS 20000000
#define MAX_LOOPS (1 << 23)
#define BLOCKS_A_WAKE 4
#define MUSL_TID_OFFSET 0x30

/* One passage through tracebpf:fast. */
struct visit {
    struct tracebpf_knock_ knock;
    struct traced_thread *thread;
    struct traced_process *process;
    const struct marker_record *marker;
};

static __always_inline enum refusal sandbox_of(struct task_struct *task)
{
    int mode = bpf_core_field_exists(task->seccomp.mode) ? BPF_CORE_READ(task, seccomp.mode) : 0;

    if (mode == SECCOMP_STRICT)
        return REFUSED_STRICT;
    return mode && settings.fast != FAST_FORCED ? REFUSED_SANDBOX : NOT_REFUSED;
}

/* Why the thread must not map a pool. After mlockall(), all of it would be resident at once. */
static __always_inline enum refusal bar_to_mapping(struct task_struct *task)
{
    /* Without a libc, even reading the thread pointer may be fatal. */
    if (!BPF_CORE_READ(task, clear_child_tid))
        return REFUSED_NO_IDENTITY;
    if (settings.fast != FAST_FORCED && (BPF_CORE_READ(task, mm, def_flags) & VM_LOCKED))
        return REFUSED_LOCKED;
    return sandbox_of(task);
}

struct hold {
    const void *invitation;
    __u64 until;
};

static long await_withdrawal(__u32 index, struct hold *hold)
{
    __u16 invited = 0;

    (void)index;
    bpf_probe_read_user(&invited, sizeof invited, hold->invitation);
    return !invited || bpf_ktime_get_ns() > hold->until;
}

/* The thread is about to make system calls. If it must not, only the loader can stop it. */
static __always_inline void hear_warning(const struct tracebpf_knock_ *knock)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct hold hold = {(void *)knock->invitation, bpf_ktime_get_ns() + HOLD_NS};
    __u32 pid = visible_pid(task);

    /* Or any process could have the kernel spin for it. */
    if (!shared.inviting || (bpf_map_lookup_elem(&processes, &pid) && !bar_to_mapping(task)))
        return;
    __sync_fetch_and_add(&shared.holds, 1);
    bpf_loop(MAX_LOOPS, await_withdrawal, &hold, 0);
}

static __always_inline struct pool_record *reserve_record(const struct visit *visit, __u8 kind)
{
    struct pool_record *record = bpf_ringbuf_reserve(&ring, sizeof *record, 0);

    if (!record)
        return NULL;
    __builtin_memset(record, 0, sizeof *record);
    record->head.kind = kind;
    record->head.module = visit->marker->module;
    record->head.time = visit->marker->time;
    record->head.thread = visit->thread->record.thread;
    record->process = visit->thread->record.process;
    record->block = visit->knock.block;
    record->used = visit->knock.used;
    return record;
}

/* Before the marker is sent. `thread` is NULL if that is not ours to record. */
static __noinline void before_knock(const void *knock, struct traced_thread *thread,
                                    const struct marker_record *marker)
{
    struct visit visit = {.thread = thread, .marker = marker};
    struct pool_record *record;
    __u32 fill;

    if (bpf_copy_from_user(&visit.knock, sizeof visit.knock, knock))
        return;
    if (visit.knock.invitation)
        hear_warning(&visit.knock);
    fill = (__u32)visit.knock.block << 16 | visit.knock.used;
    if (!thread || !visit.knock.block || (fill == thread->visited && !visit.knock.interrupted))
        return;
    record = reserve_record(&visit, RECORD_VISIT);
    if (!record)
        return;
    thread->visited = visit.knock.interrupted || visit.knock.leases ? 0 : fill;
    record->interrupted = visit.knock.interrupted;
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

/* The id that the thread itself sees. */
static __always_inline __u32 own_id(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    __u64 level = BPF_CORE_READ(pid, level);
    struct upid *number = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
                          level * bpf_core_type_size(struct upid);

    return BPF_CORE_READ(number, nr);
}

static __always_inline bool holds_id(struct request_record *request, __u64 word)
{
    __u32 found = 0;

    request->identity = (int)(word - request->self);
    bpf_probe_read_user(&found, sizeof found, (void *)word);
    return found == request->own_id &&
           word - request->self + TRACEBPF_SMALLEST_PAGE_ < 2UL * TRACEBPF_SMALLEST_PAGE_;
}

/* glibc has the kernel clear the word that holds the id; musl has it clear a lock. */
static __always_inline bool find_identity(struct task_struct *task, struct request_record *request)
{
    __u64 word = (__u64)BPF_CORE_READ(task, clear_child_tid);

    request->own_id = own_id(task);
    return word && (holds_id(request, word) || holds_id(request, request->self + MUSL_TID_OFFSET));
}

static __always_inline enum refusal bar_to_stamping(const struct visit *visit,
                                                    struct request_record *request)
{
    struct task_struct *task = bpf_get_current_task_btf();

    if (BPF_CORE_READ(task, thread_info.flags) & shared.no_counter_flag)
        return sandbox_of(task) == REFUSED_STRICT ? REFUSED_STRICT : REFUSED_NO_COUNTER;
    if (visit->process->has_raw_thread)
        return REFUSED_RAW_THREAD;
    if (!find_identity(task, request))
        return REFUSED_NO_IDENTITY;
    /* The vDSO makes a system call if the clock source changes under it. */
    return shared.uses_vdso ? sandbox_of(task) : NOT_REFUSED;
}

static __always_inline __u64 namespace_offset(struct task_struct *task)
{
    struct nsproxy *namespaces = BPF_CORE_READ(task, nsproxy);

    if (!bpf_core_type_exists(struct time_namespace) || !bpf_core_field_exists(namespaces->time_ns))
        return 0;
    return BPF_CORE_READ(namespaces, time_ns, offsets.monotonic.tv_sec) * 1000000000 +
           BPF_CORE_READ(namespaces, time_ns, offsets.monotonic.tv_nsec);
}

static long note_readable(struct task_struct *task, struct vm_area_struct *area, __u64 *range)
{
    __u64 first = BPF_CORE_READ(area, vm_start) / TRACEBPF_SMALLEST_PAGE_;
    __u64 count = BPF_CORE_READ(area, vm_end) / TRACEBPF_SMALLEST_PAGE_ - first;
    struct file *file = BPF_CORE_READ(area, vm_file);

    (void)task;
    /* Reading past the end of a file is fatal. */
    if (file) {
        __s64 bytes = BPF_CORE_READ(file, f_inode, i_size) -
                      BPF_CORE_READ(area, vm_pgoff) * settings.page_kb * 1024;
        __u64 pages =
            bytes > 0 ? ((__u64)bytes + TRACEBPF_SMALLEST_PAGE_ - 1) / TRACEBPF_SMALLEST_PAGE_ : 0;

        count = pages < count ? pages : count;
    }
    if (count && (BPF_CORE_READ(area, vm_flags) & (VM_READ | VM_IO)) == VM_READ &&
        !(count >> TRACEBPF_RANGE_SHIFT_) && !(first >> (64 - TRACEBPF_RANGE_SHIFT_)))
        *range = first << TRACEBPF_RANGE_SHIFT_ | count;
    return 0;
}

static __always_inline __u64 range_around(__u64 string)
{
    __u64 range = 0;

    if (string)
        bpf_find_vma(bpf_get_current_task_btf(), string, note_readable, &range, 0);
    return range;
}

/* A thread repeats itself only now and then, and wakes the loader only with something new. */
static __noinline void send_request(const struct visit *visit, __u64 range)
{
    const struct tracebpf_knock_ *knock = &visit->knock;
    struct task_struct *task = bpf_get_current_task_btf();
    struct traced_thread *thread = visit->thread;
    __u64 gist = knock->home + 3 * knock->candidate + 5 * range + visit->marker->module +
                 ((__u64)visit->process->has_raw_thread << 63);
    bool is_new = gist != thread->asked[0] && gist != thread->asked[1];
    struct request_record *request;

    if (!is_new && visit->marker->time - thread->asked_at < ASK_AGAIN_NS)
        return;
    request = bpf_ringbuf_reserve(&ring, sizeof *request, 0);
    if (!request)
        return;
    thread->asked[1] = is_new ? thread->asked[0] : thread->asked[1];
    thread->asked[0] = is_new ? gist : thread->asked[0];
    thread->asked_at = visit->marker->time;
    __builtin_memset(request, 0, sizeof *request);
    request->head = *visit->marker;
    request->head.kind = RECORD_REQUEST;
    request->process = thread->record.process;
    request->pid = thread->record.pid;
    request->tid = thread->record.tid;
    request->home = knock->home;
    request->candidate = knock->candidate;
    request->self = knock->self;
    request->ticket = knock->ticket;
    request->lane = knock->lane;
    request->range = range;
    request->vdso = (__u64)BPF_CORE_READ(task, mm, context.vdso);
    request->ahead = namespace_offset(task);
    request->image = visit->process->image;
    request->wide = thread->wide;
    request->refusal = knock->self ? bar_to_stamping(visit, request) : bar_to_mapping(task);
    bpf_ringbuf_submit(request, request->refusal && !knock->leases ? BPF_RB_NO_WAKEUP : wake_now());
}

static __always_inline bool is_time_to_wake(const struct tracebpf_knock_ *knock)
{
    return knock->leases && knock->next != knock->block &&
           (!knock->next || ++shared.finished_blocks % BLOCKS_A_WAKE == 0);
}

static __noinline bool send_lease(const struct visit *visit, __u64 range)
{
    const struct tracebpf_knock_ *knock = &visit->knock;
    struct pool_record *record = reserve_record(visit, RECORD_LEASE);

    if (!record)
        return false;
    /* Read after the reservation, so that no older state can follow a newer one in the ring. */
    record->head.flags = visit->process->paused ? MARKER_PAUSED : 0;
    record->head.origin = visit->process->losses;
    record->head.value = range;
    record->leases = knock->leases;
    record->next = knock->next;
    record->uses_vdso = knock->uses_vdso;
    bpf_ringbuf_submit(record, is_time_to_wake(knock) ? wake_now() : BPF_RB_NO_WAKEUP);
    return true;
}

/* One that libc did not make has its maker's thread pointer, and would write in its name. */
static __always_inline bool is_raw_thread(struct task_struct *task)
{
    /* The kernel's own workers, as for io_uring, run no code of the process. */
    return !BPF_CORE_READ(task, clear_child_tid) && BPF_CORE_READ(task, group_leader) != task &&
           !(BPF_CORE_READ(task, flags) & (PF_IO_WORKER | PF_USER_WORKER));
}

/* After the marker is sent. One that changes the pause is followed by a record in any case. */
static __noinline void after_knock(const void *knock, struct traced_thread *thread,
                                   const struct marker_record *marker, bool changes_pause)
{
    struct visit visit = {.thread = thread, .marker = marker};
    __u64 range;

    visit.process = bpf_map_lookup_elem(&processes, &thread->record.pid);
    if (!visit.process)
        return;
    if (knock && bpf_copy_from_user(&visit.knock, sizeof visit.knock, knock))
        return;
    range = range_around(visit.knock.string);
    /* Without that record, what the thread goes on to write counts as lost. */
    if ((visit.knock.leases || changes_pause) && (thread->stale || !send_lease(&visit, range)) &&
        visit.knock.leases) {
        __sync_fetch_and_add(&visit.process->losses, 1);
        widen_gap(thread, marker->time, marker->time);
    }
    if (!knock || visit.knock.invitation || thread->stale)
        return;
    if (visit.knock.leases && is_raw_thread(bpf_get_current_task_btf()))
        visit.process->has_raw_thread = true;
    if (visit.knock.home ? visit.knock.lacks || visit.process->has_raw_thread
                         : visit.process->markers >= MARKERS_BEFORE_POOL)
        send_request(&visit, range);
    else if (!visit.knock.home)
        visit.process->markers++;
}

/* An invitation is only its semaphore, but a multi-link needs a program. */
SEC("uprobe")
int on_door(void)
{
    return 0;
}

#endif
