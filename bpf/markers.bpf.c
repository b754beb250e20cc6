// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The programs that run at probe sites. Helper calls dominate their cost, so the common marker
 * makes as few as it can. They are sleepable only to fault in strings on untouched pages, and
 * never sleep while they hold space in the ring, which would stall every other thread's records.
 */
#include "bpf/overhead.h"
#include "bpf/preemption.h"
#include "bpf/readings.h"
#include "bpf/transitions.h"
#include "bpf/user_memory.h"
#include "usdt/tracebpf/abi.h"

#define WAKE_CHECK_EVERY 32

/* In version 1 of the ABI, a short literal name travels in three registers. */
#define INLINE_FLAG 0x200
#define INLINE_MAX 24

/* Buffer sizes for strings, with the NUL. Short ones are gathered on the 512-byte BPF stack. */
#define SHORT_NAME 72
#define SHORT_GROUP 24
#define SHORT_TEXT 64
#define LONG_NAME (TRACEBPF_NAME_MAX_ + 2)
#define LONG_TEXT (TRACEBPF_TEXT_MAX_ + 2)
#define HUGE_NAME 4096 /* The loader shortens it, to a name that differs if any byte does. */

/* What follows the head of a record. */
struct strings {
    const char *name, *group, *text;
    const __u64 *readings;
};

struct inline_record {
    struct marker_hit hit;
    __u64 words[READING_COUNT + INLINE_MAX / 8]; /* its readings, and then the name */
};

struct short_record {
    struct marker_hit hit;
    char strings[8 * READING_COUNT + SHORT_NAME + SHORT_GROUP + SHORT_TEXT];
};

static __always_inline __u64 wake_flags(bool check)
{
    if (!check || !shared.sleeping ||
        bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < shared.wake_mark)
        return BPF_RB_NO_WAKEUP;
    return wake_now();
}

/* Returns the bytes used, with the NUL; `capacity` of them means that the string may go on. */
static __always_inline __u64 copy_string(struct marker_record *head, __u8 which, char *to,
                                         __u64 capacity, const char *from)
{
    __u64 size;

    if (!from)
        return 0;
    head->present |= which;
    size = bpf_probe_read_user_str(to, capacity, from);
    /* Older kernels do not count the NUL of an empty string. */
    size = size ? size : 1;
    /* One unsigned test, which errors fail too, on this very register: 6.1's verifier needs it. */
    PIN(size);
    if (size <= capacity)
        return size;
    head->unreadable |= which;
    *to = 0;
    return 1;
}

/* Returns where the strings go. */
static __always_inline char *put_readings(struct marker_hit *hit, const struct strings *from)
{
    __u64 *words = (__u64 *)(hit + 1);

    for (__u64 i = 0; i < READING_COUNT && i < reading_count(); i++)
        words[i] = from->readings[i];
    return (char *)(words + reading_count());
}

/* Returns as send_short() does. The verifier needs `name_capacity` to be a constant. */
static __always_inline int send_reserved(const struct marker_hit *hit, const struct strings *from,
                                         __u64 name_capacity)
{
    struct marker_hit *record;

    fault_in(from->name, name_capacity);
    fault_in(from->group, name_capacity);
    fault_in(from->text, LONG_TEXT);
    record = bpf_ringbuf_reserve(
        &ring, sizeof *record + 8 * READING_COUNT + 2 * name_capacity + LONG_TEXT, 0);
    if (!record)
        return false;
    *record = *hit;

    char *to = put_readings(record, from);
    __u64 name = copy_string(&record->head, STRING_NAME, to, name_capacity, from->name);
    __u64 group = copy_string(&record->head, STRING_GROUP, to + name, name_capacity, from->group);
    if (name_capacity == LONG_NAME && (name == LONG_NAME || group == LONG_NAME)) {
        bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
        return -1;
    }
    copy_string(&record->head, STRING_TEXT, to + name + group, LONG_TEXT, from->text);
    bpf_ringbuf_submit(record, wake_flags(true));
    return true;
}

static __noinline int send_long(const struct marker_hit *hit, const struct strings *from)
{
    return send_reserved(hit, from, LONG_NAME);
}

static __noinline int send_huge(const struct marker_hit *hit, const struct strings *from)
{
    return send_reserved(hit, from, HUGE_NAME);
}

/* Returns whether it was sent, or -1 if the strings are too long. */
static __noinline int send_short(const struct marker_hit *hit, const struct strings *from,
                                 bool check_fill)
{
    struct short_record record = {.hit = *hit};
    __u64 fixed = sizeof *hit + 8 * reading_count();
    char *to = put_readings(&record.hit, from);
    __u64 name = copy_string(&record.hit.head, STRING_NAME, to, SHORT_NAME, from->name);
    __u64 group = copy_string(&record.hit.head, STRING_GROUP, to + name, SHORT_GROUP, from->group);
    __u64 text =
        copy_string(&record.hit.head, STRING_TEXT, to + name + group, SHORT_TEXT, from->text);

    if (record.hit.head.unreadable || name == SHORT_NAME || group == SHORT_GROUP ||
        text == SHORT_TEXT)
        return -1;
    return bpf_ringbuf_output(&ring, &record, fixed + name + group + text,
                              wake_flags(check_fill)) == 0;
}

/* Tries each size in turn. Nested, their frames would not fit the stack. */
static __always_inline bool send_strings(const struct marker_hit *hit, const struct strings *from,
                                         bool check_fill)
{
    int sent = send_short(hit, from, check_fill);

    if (sent < 0)
        sent = send_long(hit, from);
    return sent < 0 ? send_huge(hit, from) : sent;
}

static __always_inline bool was_renamed(const struct traced_thread *thread,
                                        struct task_struct *task)
{
    const __u64 *name = (const __u64 *)task->comm;

    return name[0] != thread->record.name[0] || name[1] != thread->record.name[1];
}

/* Returns the state of the current thread, or NULL if this marker is not ours to record. */
static __always_inline struct traced_thread *traced_thread_at(struct marker_record *head,
                                                              __u64 cookie_bits)
{
    union site_cookie cookie = {.bits = cookie_bits};
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 key = (__u64)task;
    struct traced_thread *thread;

    head->time = bpf_ktime_get_ns();
    if (head->time > shared.until)
        return NULL;
    thread = bpf_map_lookup_elem(&threads, &key);
    if (!thread || thread->exec_id != exec_id_of(task) ||
        (settings.selectors && thread->has_left)) {
        if (settings.selectors)
            prepare_to_admit(task);
        thread = admit_thread(task, cookie_bits);
        if (settings.selectors && thread && !confirm_admitted(thread, task))
            return NULL;
    }
    if (!thread)
        return NULL;
    if (thread->epoch != shared.epoch)
        refresh_thread(thread, head->time);
    /* A site may have both a file-wide link and one for this PID; only one of them counts. */
    if (thread->wide != cookie.wide)
        return NULL;
    if (thread->stale || was_renamed(thread, task)) {
        thread->stale = true;
        if (send_thread(thread, task, RECORD_THREAD, head->time) && settings.selectors)
            send_cgroup(thread, task);
    }
    head->thread = thread->record.thread;
    head->module = cookie.module;
    head->flags = thread->record.paused ? MARKER_PAUSED : 0;
    return thread;
}

static __always_inline bool changes_pause(__u8 kind)
{
    return kind == TRACEBPF_PAUSE_ || kind == TRACEBPF_RESUME_;
}

/* Pause state and loss counts live here, so that they hold even when their markers are lost. */
static __noinline void consult_process(struct marker_record *head, struct traced_thread *thread)
{
    struct traced_process *process = bpf_map_lookup_elem(&processes, &thread->record.pid);

    if (!process)
        return;
    head->origin = process->losses;
    if (changes_pause(head->kind)) {
        process->paused = head->kind == TRACEBPF_PAUSE_;
        raise_epoch();
    }
}

static __always_inline bool needs_process(__u8 kind)
{
    return (kind >= TRACEBPF_ASYNC_BEGIN_ && kind <= TRACEBPF_TIMER_STOP_) || changes_pause(kind) ||
           kind == TRACEBPF_ASYNC_ENTER_;
}

/* Sends the record, with its inline name if it has one, or else with the strings. */
static __always_inline void send(struct traced_thread *thread, struct inline_record *record,
                                 const struct strings *from)
{
    bool check_fill = ++thread->sent % WAKE_CHECK_EVERY == 0;
    __u64 fixed = sizeof record->hit + 8 * reading_count();
    bool sent;

    if (thread->stale)
        sent = false; /* No marker may overtake the record of a gap. */
    else if (record->hit.head.present)
        sent = !bpf_ringbuf_output(&ring, record, fixed + INLINE_MAX, wake_flags(check_fill));
    else if (from->name || from->group || from->text)
        sent = send_strings(&record->hit, from, check_fill);
    else
        sent = !bpf_ringbuf_output(&ring, record, fixed, wake_flags(check_fill));
    if (!sent)
        count_loss(thread, record->hit.head.time);
}

static __always_inline void read_marker(struct registers *regs, struct marker_hit *hit,
                                        struct strings *from)
{
    __u64 flags = ARGUMENT(regs, 1) >> 32;
    __u64 value = ARGUMENT(regs, 2);

    hit->head.kind = flags & TRACEBPF_KIND_MASK_;
    hit->head.flags |= flags & TRACEBPF_SCOPED_ ? MARKER_SCOPED : 0;
    hit->head.value = flags & TRACEBPF_HAS_TEXT_ ? 0 : value;
    hit->site = ARGUMENT(regs, 1);
    hit->frame = ARGUMENT(regs, 4);
    hit->anchor = ARGUMENT(regs, 5);
    from->name = (const char *)ARGUMENT(regs, 0);
    from->name = flags & TRACEBPF_HAS_NAME_ ? from->name : NULL;
    from->group = (const char *)ARGUMENT(regs, 3);
    from->text = flags & TRACEBPF_HAS_TEXT_ ? (const char *)value : NULL;
}

/* It takes (name, head, value, a, b, c), where a and b are the group and text unless inline. */
static __always_inline void read_version1(struct registers *regs, struct inline_record *record,
                                          struct strings *from)
{
    struct marker_record *to = &record->hit.head;
    __u64 head = ARGUMENT(regs, 1);
    __u64 *name = record->words + reading_count();

    to->kind = (__u8)head <= TRACEBPF_SNAPSHOT_ ? (__u8)head : 0;
    to->flags |= head & TRACEBPF_SCOPED_ ? MARKER_SCOPED : 0;
    to->present = head & INLINE_FLAG ? STRING_NAME : 0;
    to->origin = head >> 32;
    to->value = ARGUMENT(regs, 2);
    name[0] = ARGUMENT(regs, 3);
    name[1] = ARGUMENT(regs, 4);
    name[2] = ARGUMENT(regs, 5);
    from->name = (const char *)ARGUMENT(regs, 0);
    from->group = (const char *)ARGUMENT(regs, 3);
    from->text = (const char *)ARGUMENT(regs, 4);
}

static __always_inline __u64 read_register(struct registers *regs, __u64 number)
{
    __u64 value = 0;

    if (number < sizeof regs->word / sizeof regs->word[0])
        bpf_probe_read_kernel(&value, sizeof value, &regs->word[number]);
    return value;
}

/* A name that cannot be found becomes a pointer that cannot be read, and is reported as such. */
static __always_inline const char *read_operand(struct registers *regs, union site_cookie cookie)
{
    __u64 value = read_register(regs, cookie.base) +
                  (read_register(regs, cookie.index) << cookie.shift) + cookie.offset;

    if (cookie.mode == OPERAND_NONE)
        return (const char *)1;
    if (cookie.mode == OPERAND_MEMORY && !read_user(&value, sizeof value, (void *)value))
        return (const char *)1;
    return (const char *)value;
}

SEC("uprobe.s")
int on_marker(struct registers *regs)
{
    union site_cookie cookie = {.bits = bpf_get_attach_cookie(regs)};
    struct inline_record record = {.hit.head.readings = reading_count()};
    struct marker_record *head = &record.hit.head;
    struct traced_thread *thread = traced_thread_at(head, cookie.bits);
    bool is_slow_path = settings.fast && cookie.mode == OPERAND_SLOW_PATH;
    const void *request = is_slow_path ? (void *)ARGUMENT(regs, 5) : NULL;
    struct strings from = {.readings = record.words};
    __u64 anchor = is_slow_path ? before_request(request, thread, head) : 0;

    stay_on_task_stack(regs);
    if (!thread)
        return 0;
    record.hit.frame = STACK_POINTER(regs);
    if (cookie.abi == ABI_2) {
        read_marker(regs, &record.hit, &from);
        record.hit.anchor = is_slow_path ? anchor : record.hit.anchor;
    } else if (cookie.abi == ABI_1) {
        read_version1(regs, &record, &from);
    } else {
        head->kind = cookie.abi == ABI_STOCK_END ? TRACEBPF_END_ : TRACEBPF_BEGIN_;
        from.name = cookie.abi == ABI_STOCK_END ? NULL : read_operand(regs, cookie);
    }
    if (needs_process(head->kind))
        consult_process(head, thread);
    if (head->kind == TRACEBPF_BEGIN_ || head->kind == TRACEBPF_END_)
        take_readings(record.words);
    record.hit.cost = thread->cost;
    if (head->kind == TRACEBPF_CALIBRATE_) {
        calibrate(thread, head->time);
    } else if (!is_slow_path || head->kind) {
        thread->marked_at = head->time;
        send(thread, &record, &from);
        add_load(thread, head, record.hit.cost);
    }
    if (settings.fast)
        after_request(request, thread, &record.hit, changes_pause(head->kind));
    return 0;
}
