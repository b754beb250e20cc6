// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * --fast: handles slow-path requests, which come with each marker that a thread cannot stamp
 * itself. They become records that ask the loader for approval, and that tell it of leases, with
 * what only the kernel knows of the thread. Nothing here writes to a process, so it works under
 * lockdown.
 */
#include "bpf/targets.h"
#include "usdt/tracebpf/pool.h"

#define MARKERS_BEFORE_POOL 64
#define ASK_AGAIN_NS 100000000
#define HOLD_NS 20000000
#define MAX_LOOPS (1 << 23)
#define BLOCKS_A_WAKE 4
#define MUSL_TID_OFFSET 0x30

/* One hit of the probe tracebpf:fast. */
struct slow_hit {
    struct tracebpf_request_ request;
    struct traced_thread *thread;
    struct traced_process *process;
    const struct marker_record *marker;
    __u64 frame;
};

static __always_inline enum refusal sandbox_of(struct task_struct *task)
{
    int mode = bpf_core_field_exists(task->seccomp.mode) ? BPF_CORE_READ(task, seccomp.mode) : 0;

    if (mode == SECCOMP_STRICT)
        return REFUSED_STRICT;
    return mode && settings.fast != FAST_FORCED ? REFUSED_SANDBOX : NOT_REFUSED;
}

/* Why the thread must not map a pool. After mlockall(), all of it would be resident at once. */
static __always_inline enum refusal why_not_map(struct task_struct *task)
{
    /* Without a libc, even reading the thread pointer may be fatal. */
    if (!BPF_CORE_READ(task, clear_child_tid))
        return REFUSED_NO_IDENTITY;
    if (settings.fast != FAST_FORCED && (BPF_CORE_READ(task, mm, def_flags) & VM_LOCKED))
        return REFUSED_LOCKED;
    return sandbox_of(task);
}

struct hold {
    const void *setup_semaphore;
    __u64 until;
};

static long await_lowering(__u32 index, struct hold *hold)
{
    __u16 raised = 0;

    (void)index;
    bpf_probe_read_user(&raised, sizeof raised, hold->setup_semaphore);
    return !raised || bpf_ktime_get_ns() > hold->until;
}

/*
 * The thread is about to make the system calls that set up a pool. If they could kill it, keeps it
 * here until the loader has lowered the setup semaphore, which BPF cannot do.
 */
static __always_inline void guard_setup(const struct tracebpf_request_ *request)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct hold hold = {(void *)request->setup_semaphore, bpf_ktime_get_ns() + HOLD_NS};
    __u32 pid = visible_pid(task);

    /* Only during a setup, or any process could make the kernel spin. */
    if (!shared.setups_under_way || (bpf_map_lookup_elem(&processes, &pid) && !why_not_map(task)))
        return;
    __sync_fetch_and_add(&shared.holds, 1);
    bpf_loop(MAX_LOOPS, await_lowering, &hold, 0);
}

static __always_inline struct pool_record *reserve_record(const struct slow_hit *hit, __u8 kind)
{
    struct pool_record *record = bpf_ringbuf_reserve(&ring, sizeof *record, 0);

    if (!record)
        return NULL;
    __builtin_memset(record, 0, sizeof *record);
    record->head.kind = kind;
    record->head.module = hit->marker->module;
    record->head.time = hit->marker->time;
    record->head.thread = hit->thread->record.thread;
    record->process = hit->thread->record.process;
    record->block = hit->request.block;
    record->used = hit->request.used;
    return record;
}

/*
 * Reports how far the thread's block is filled, so that the loader puts the markers in it before
 * this one. `thread` is NULL if the marker is not ours to record. Returns the marker's anchor.
 */
static __noinline __u64 before_request(const void *request, struct traced_thread *thread,
                                       const struct marker_record *marker)
{
    struct slow_hit hit = {.thread = thread, .marker = marker};
    struct pool_record *record;
    __u32 fill;

    if (bpf_copy_from_user(&hit.request, sizeof hit.request, request))
        return 0;
    if (hit.request.setup_semaphore)
        guard_setup(&hit.request);
    fill = (__u32)hit.request.block << 16 | hit.request.used;
    if (!thread || !hit.request.block ||
        (fill == thread->reported_fill && !hit.request.interrupted))
        return hit.request.anchor;
    record = reserve_record(&hit, RECORD_POSITION);
    if (!record)
        return hit.request.anchor;
    thread->reported_fill = hit.request.interrupted || hit.request.leases ? 0 : fill;
    record->interrupted = hit.request.interrupted;
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    return hit.request.anchor;
}

/* The id that the thread itself sees. */
static __always_inline bool holds_id(struct approval_record *approval, __u64 word)
{
    __u32 found = 0;

    approval->identity = (int)(word - approval->self);
    bpf_probe_read_user(&found, sizeof found, (void *)word);
    return found == approval->own_id && approval->identity &&
           word - approval->self + TRACEBPF_SMALLEST_PAGE_ < 2UL * TRACEBPF_SMALLEST_PAGE_;
}

/* glibc has the kernel clear the word that holds the id; musl has it clear a lock. */
static __always_inline bool find_identity(struct task_struct *task,
                                          struct approval_record *approval)
{
    __u64 word = (__u64)BPF_CORE_READ(task, clear_child_tid);

    approval->own_id = innermost_id(task);
    return word &&
           (holds_id(approval, word) || holds_id(approval, approval->self + MUSL_TID_OFFSET));
}

static __always_inline enum refusal why_not_stamp(const struct slow_hit *hit,
                                                  struct approval_record *approval)
{
    struct task_struct *task = bpf_get_current_task_btf();

    if (BPF_CORE_READ(task, thread_info.flags) & shared.no_counter_flag)
        return sandbox_of(task) == REFUSED_STRICT ? REFUSED_STRICT : REFUSED_NO_COUNTER;
    if (hit->process->has_raw_thread)
        return REFUSED_RAW_THREAD;
    if (!find_identity(task, approval))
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

struct stack_check {
    __u64 frame, self;
    bool is_off;
};

/* libc keeps a thread's pointer at the top of its stack, except in the main thread. */
static long note_stack(struct task_struct *task, struct vm_area_struct *area,
                       struct stack_check *check)
{
    __u64 end = BPF_CORE_READ(area, vm_end), first = BPF_CORE_READ(task, mm, start_stack);

    check->is_off = !(check->frame < check->self && check->self < end) &&
                    !(check->frame <= first && first < end);
    return 0;
}

/* Whether the marker fired in a fiber, which may go on in another thread. */
static __always_inline bool is_off_stack(const struct slow_hit *hit)
{
    struct stack_check check = {hit->frame, hit->request.self, false};

    bpf_find_vma(bpf_get_current_task_btf(), hit->frame, note_stack, &check, 0);
    return check.is_off;
}

/* A request that equals one of the last two is repeated only after ASK_AGAIN_NS. */
static __noinline void ask_for_approval(const struct slow_hit *hit, __u64 range)
{
    const struct tracebpf_request_ *request = &hit->request;
    struct task_struct *task = bpf_get_current_task_btf();
    struct traced_thread *thread = hit->thread;
    __u64 digest = request->state + 3 * request->candidate + 5 * range + 7ULL * !request->slot +
                   hit->marker->module + ((__u64)hit->process->has_raw_thread << 63);
    bool is_new = digest != thread->asked[0] && digest != thread->asked[1];
    struct approval_record *approval;

    if (!is_new && hit->marker->time - thread->asked_at < ASK_AGAIN_NS)
        return;
    approval = bpf_ringbuf_reserve(&ring, sizeof *approval, 0);
    if (!approval)
        return;
    thread->asked[1] = is_new ? thread->asked[0] : thread->asked[1];
    thread->asked[0] = is_new ? digest : thread->asked[0];
    thread->asked_at = hit->marker->time;
    __builtin_memset(approval, 0, sizeof *approval);
    approval->head = *hit->marker;
    approval->head.kind = RECORD_APPROVAL;
    approval->process = thread->record.process;
    approval->pid = thread->record.pid;
    approval->tid = thread->record.tid;
    approval->process_state = request->state;
    approval->candidate = request->candidate;
    approval->self = request->self;
    approval->module_id = request->module_id;
    approval->slot = request->slot;
    approval->range = range;
    approval->vdso = (__u64)BPF_CORE_READ(task, mm, context.vdso);
    approval->clock_offset = namespace_offset(task);
    approval->image = hit->process->image;
    approval->wide = thread->wide;
    approval->refusal = request->self ? why_not_stamp(hit, approval) : why_not_map(task);
    bpf_ringbuf_submit(approval,
                       approval->refusal && !request->leases ? BPF_RB_NO_WAKEUP : wake_now());
}

static __always_inline bool is_time_to_wake(const struct tracebpf_request_ *request)
{
    return request->leases && request->next != request->block &&
           (!request->next || ++shared.finished_blocks % BLOCKS_A_WAKE == 0);
}

static __noinline bool send_lease(const struct slow_hit *hit, __u64 range)
{
    const struct tracebpf_request_ *request = &hit->request;
    __u8 off_stack = request->leases && is_off_stack(hit) ? MARKER_OFF_STACK : 0;
    struct pool_record *record = reserve_record(hit, RECORD_LEASE);

    if (!record)
        return false;
    /* Read after the reservation, so that no older state can follow a newer one in the ring. */
    record->head.flags = (hit->process->paused ? MARKER_PAUSED : 0) | off_stack;
    record->head.origin = hit->process->losses;
    record->head.value = range;
    record->leases = request->leases;
    record->next = request->next;
    record->uses_vdso = request->uses_vdso;
    bpf_ringbuf_submit(record, is_time_to_wake(request) ? wake_now() : BPF_RB_NO_WAKEUP);
    return true;
}

/* A thread that libc did not create shares its creator's thread pointer, and so its thread slot. */
static __always_inline bool is_raw_thread(struct task_struct *task)
{
    /* The kernel's own workers, as for io_uring, run no code of the process. */
    return !BPF_CORE_READ(task, clear_child_tid) && BPF_CORE_READ(task, group_leader) != task &&
           !(BPF_CORE_READ(task, flags) & (PF_IO_WORKER | PF_USER_WORKER));
}

/*
 * Runs after the marker is sent: reports a new lease or a change of the pause, and asks for any
 * approval that the thread lacks.
 */
static __noinline void after_request(const void *request, struct traced_thread *thread,
                                     const struct marker_hit *sent, bool changes_pause)
{
    const struct marker_record *marker = &sent->head;
    struct slow_hit hit = {.thread = thread, .marker = marker, .frame = sent->frame};
    __u64 range;

    hit.process = bpf_map_lookup_elem(&processes, &thread->record.pid);
    if (!hit.process)
        return;
    if (request && bpf_copy_from_user(&hit.request, sizeof hit.request, request))
        return;
    range = range_around(hit.request.string);
    /* Without that record, what the thread goes on to write counts as lost. */
    if ((hit.request.leases || changes_pause) && (thread->stale || !send_lease(&hit, range)) &&
        hit.request.leases) {
        __sync_fetch_and_add(&hit.process->losses, 1);
        widen_gap(thread, marker->time, marker->time);
    }
    if (!request || hit.request.setup_semaphore || thread->stale)
        return;
    if (hit.request.leases && is_raw_thread(bpf_get_current_task_btf()))
        hit.process->has_raw_thread = true;
    if (hit.request.state ? hit.request.needs_approval || hit.process->has_raw_thread
                          : hit.process->markers >= MARKERS_BEFORE_POOL)
        ask_for_approval(&hit, range);
    else if (!hit.request.state)
        hit.process->markers++;
}

/* The setup probe is attached only to raise its semaphore, but a multi-link needs a program. */
SEC("uprobe")
int on_setup(void)
{
    return 0;
}
