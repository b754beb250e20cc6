// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The program for other providers' probes. It only copies values; the loader gives them meaning. */
#include "bpf/usdt_record.h"

#define MAX_SCRATCH 1024
#define STRINGS_CAPACITY ((__u64)MAX_STRING_FIELDS * STRING_CAPACITY)

struct hit_with_strings {
    struct probe_hit_record record;
    char strings[STRINGS_CAPACITY];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, MAX_USDT_SPECS);
    __type(key, __u32);
    __type(value, struct usdt_spec);
} usdt_specs SEC(".maps");

struct scratch {
    __u64 is_taken;
    struct hit_with_strings hit;
};

/*
 * Strings do not fit the stack, so a probe hit borrows a buffer, and keeps it if it is preempted.
 */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, MAX_SCRATCH);
    __type(key, __u32);
    __type(value, struct scratch);
} usdt_scratch SEC(".maps");

static long try_scratch(__u32 attempt, __u32 *taken)
{
    /* Starting by CPU keeps a buffer in that CPU's cache. */
    __u32 index = (bpf_get_smp_processor_id() + attempt) % MAX_SCRATCH;
    struct scratch *scratch = bpf_map_lookup_elem(&usdt_scratch, &index);

    if (!scratch || __sync_lock_test_and_set(&scratch->is_taken, true))
        return 0;
    *taken = index;
    return 1;
}

static __always_inline struct scratch *take_scratch(void)
{
    __u32 taken = MAX_SCRATCH;

    bpf_loop(MAX_SCRATCH, try_scratch, &taken, 0);
    return bpf_map_lookup_elem(&usdt_scratch, &taken);
}

static __noinline bool read_arg(struct registers *regs, const struct arg_location *location,
                                __u64 *result)
{
    __u64 value = read_register(regs, location->base) +
                  (read_register(regs, location->index) << (location->shift & 3)) +
                  location->offset;
    __u64 size = location->size;
    __u64 spare = (64 - 8 * size) & 63;

    PIN(size);
    if (location->mode == OPERAND_NONE || size > sizeof value)
        return false;
    if (location->mode == OPERAND_MEMORY && !read_user(&value, size, (void *)value))
        return false;
    value <<= spare;
    *result = location->is_signed ? (__u64)((__s64)value >> spare) : value >> spare;
    return true;
}

/* Both return the size of the string, or a negative number. */
static __always_inline long read_terminated(char *to, const char *from)
{
    long size = bpf_probe_read_user_str(to, STRING_CAPACITY, from);

    if (size < 0) {
        fault_in(from, STRING_CAPACITY);
        size = bpf_probe_read_user_str(to, STRING_CAPACITY, from);
    }
    return size > 0 ? size - 1 : size;
}

static __always_inline long read_counted(char *to, const char *from, __u64 length)
{
    PIN(length);
    if (length > STRING_CAPACITY - 1)
        length = STRING_CAPACITY - 1;
    return read_user(to, length, from) ? (long)length : -1;
}

struct gathering {
    struct registers *regs;
    const struct usdt_spec *usdt_spec;
    struct hit_with_strings *scratch;
};

/* Replaces a field's pointer with the size of its string. */
static __noinline void gather_string(const struct gathering *job, __u64 field, __u64 at)
{
    PIN(field);
    PIN(at);
    if (field >= MAX_FIELDS || at > STRINGS_CAPACITY - STRING_CAPACITY)
        return;
    const struct arg_spec *arg = &job->usdt_spec->args[field];
    struct probe_hit_record *record = &job->scratch->record;
    const char *from = (const char *)record->values[field];
    char *to = job->scratch->strings + at;
    __u64 length = 0;
    long size = -1;

    if (!from)
        size = 0;
    else if (arg->kind == ARG_STRING)
        size = read_terminated(to, from);
    else if (read_arg(job->regs, &arg->length, &length) && (__s64)length >= 0)
        size = read_counted(to, from, length);
    record->null |= !from << field;
    record->unreadable |= (size < 0) << field;
    record->values[field] = size < 0 ? 0 : size;
}

static __noinline bool send_gathered(struct registers *regs, const struct usdt_spec *usdt_spec,
                                     const struct probe_hit_record *record)
{
    struct scratch *scratch = take_scratch();
    __u64 used = 0;

    if (!scratch)
        return false;
    struct gathering job = {regs, usdt_spec, &scratch->hit};

    job.scratch->record = *record;
    for (__u64 i = 0; i < MAX_FIELDS; i++) {
        if (usdt_spec->args[i].kind < ARG_STRING)
            continue;
        gather_string(&job, i, used);
        used += job.scratch->record.values[i];
    }
    PIN(used);
    bool sent = used <= STRINGS_CAPACITY &&
                !bpf_ringbuf_output(&ring, job.scratch, sizeof *record + used, wake_flags(true));
    /* An exchange is also a barrier, so the next owner cannot write before we have read. */
    __sync_lock_test_and_set(&scratch->is_taken, false);
    return sent;
}

static __always_inline __u32 cost_of(union usdt_cookie cookie)
{
    return cookie.is_stepped ? shared.costs[COST_STEPPED] : shared.costs[COST_TRAP];
}

static __noinline bool send_hit(struct registers *regs, const struct marker_record *head,
                                __u64 cookie_bits, struct traced_thread *thread)
{
    union usdt_cookie cookie = {.bits = cookie_bits};
    struct probe_hit_record record = {.head = *head,
                                      .site = cookie.site,
                                      .cost = cost_of(cookie),
                                      .is_seen_from_exec = thread->record.is_seen_from_exec};
    bool check_fill = ++thread->sent % WAKE_CHECK_EVERY == 0;
    __u32 key = cookie.usdt_spec;
    const struct usdt_spec *usdt_spec = bpf_map_lookup_elem(&usdt_specs, &key);

    if (!usdt_spec)
        return false;
    take_readings(record.readings);
    __u64 count = 0;
    for (; count < MAX_FIELDS && count < usdt_spec->count; count++) {
        __u64 value = 0;

        if (!read_arg(regs, &usdt_spec->args[count].value, &value))
            record.unreadable |= 1 << count;
        record.values[count] = value;
    }
    if (usdt_spec->has_strings)
        return send_gathered(regs, usdt_spec, &record);
    return !bpf_ringbuf_output(&ring, &record,
                               sizeof record - (MAX_FIELDS - count) * sizeof record.values[0],
                               wake_flags(check_fill));
}

static __noinline struct traced_thread *traced_thread_as(struct marker_record *head,
                                                         __u64 cookie_bits, bool flip)
{
    union site_cookie cookie = {.bits = cookie_bits};

    cookie.wide ^= flip;
    return traced_thread_at(head, cookie.bits);
}

SEC("uprobe.s")
int on_usdt(struct registers *regs)
{
    union usdt_cookie cookie = {.bits = bpf_get_attach_cookie(regs)};
    struct marker_record head = {.kind = RECORD_PROBE_HIT, .value = STACK_POINTER(regs)};
    struct traced_thread *thread =
        cookie.silent ? NULL : traced_thread_as(&head, cookie.common, false);

    stay_on_task_stack(regs);
    if (!thread && cookie.hot && !cookie.silent)
        thread = traced_thread_as(&head, cookie.common, true);
    if (!thread)
        return 0;
    /*
     * To give up a function, the loader makes new links without it, raises the generation, and then
     * closes the old links. The kernel runs the newer link first, so a thread changes over between
     * two hits, and records each once.
     */
    if (cookie.generation == shared.generation)
        thread->generation = cookie.generation;
    if (cookie.generation != thread->generation)
        return 0;
    if (cookie.keyed)
        consult_process(&head, thread);
    /* No probe hit may overtake the record of a gap. */
    if (thread->stale || !send_hit(regs, &head, cookie.bits, thread))
        count_loss(thread, head.time);
    thread->load.usdt_hits++;
    add_load(thread, &head, cost_of(cookie));
    return 0;
}
