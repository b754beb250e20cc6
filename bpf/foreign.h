/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The program for other providers' probes. It only copies values; the loader gives them meaning. */
#ifndef BPF_FOREIGN_H
#define BPF_FOREIGN_H

#include "bpf/firing.h"
#include "bpf/markers.h"

#if defined(__TARGET_ARCH_x86)
#define STACK_POINTER(regs) ((regs)->word[19])
#else
#define STACK_POINTER(regs) ((regs)->word[31])
#endif

#define MAX_DRAFTS 1024
#define STRINGS_ROOM ((__u64)MAX_STRING_FIELDS * STRING_ROOM)

struct firing_with_strings {
    struct firing_record record;
    char strings[STRINGS_ROOM];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, MAX_LAYOUTS);
    __type(key, __u32);
    __type(value, struct layout);
} layouts SEC(".maps");

struct draft {
    __u64 is_taken;
    struct firing_with_strings firing;
};

/* Too large for the stack, so a firing borrows one, and keeps it if it sleeps or is preempted. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, MAX_DRAFTS);
    __type(key, __u32);
    __type(value, struct draft);
} drafts SEC(".maps");

static long try_draft(__u32 attempt, __u32 *taken)
{
    /* Starting by CPU keeps a draft in that CPU's cache. */
    __u32 index = (bpf_get_smp_processor_id() + attempt) % MAX_DRAFTS;
    struct draft *draft = bpf_map_lookup_elem(&drafts, &index);

    if (!draft || __sync_lock_test_and_set(&draft->is_taken, true))
        return 0;
    *taken = index;
    return 1;
}

static __always_inline struct draft *take_draft(void)
{
    __u32 taken = MAX_DRAFTS;

    bpf_loop(MAX_DRAFTS, try_draft, &taken, 0);
    return bpf_map_lookup_elem(&drafts, &taken);
}

static __noinline bool read_place(struct registers *regs, const struct place *place, __u64 *result)
{
    __u64 value = read_register(regs, place->base) +
                  (read_register(regs, place->index) << (place->shift & 3)) + place->offset;
    __u64 size = place->size;
    __u64 spare = (64 - 8 * size) & 63;

    PIN(size);
    if (place->mode == OPERAND_NONE || size > sizeof value)
        return false;
    if (place->mode == OPERAND_MEMORY && !read_user(&value, size, (void *)value))
        return false;
    value <<= spare;
    *result = place->is_signed ? (__u64)((__s64)value >> spare) : value >> spare;
    return true;
}

/* Both return the size of the string, or a negative number. */
static __always_inline long read_terminated(char *to, const char *from)
{
    long size = bpf_probe_read_user_str(to, STRING_ROOM, from);

    if (size < 0) {
        fault_in(from, STRING_ROOM);
        size = bpf_probe_read_user_str(to, STRING_ROOM, from);
    }
    return size > 0 ? size - 1 : size;
}

static __always_inline long read_counted(char *to, const char *from, __u64 length)
{
    PIN(length);
    if (length > STRING_ROOM - 1)
        length = STRING_ROOM - 1;
    return read_user(to, length, from) ? (long)length : -1;
}

struct gathering {
    struct registers *regs;
    const struct layout *layout;
    struct firing_with_strings *draft;
};

/* Replaces a field's pointer with the size of its string. */
static __noinline void gather_string(const struct gathering *job, __u64 field, __u64 at)
{
    PIN(field);
    PIN(at);
    if (field >= MAX_FIELDS || at > STRINGS_ROOM - STRING_ROOM)
        return;
    const struct fetch *fetch = &job->layout->fetches[field];
    struct firing_record *record = &job->draft->record;
    const char *from = (const char *)record->values[field];
    char *to = job->draft->strings + at;
    __u64 length = 0;
    long size = -1;

    if (!from)
        size = 0;
    else if (fetch->kind == FETCH_STRING)
        size = read_terminated(to, from);
    else if (read_place(job->regs, &fetch->length, &length) && (__s64)length >= 0)
        size = read_counted(to, from, length);
    record->null |= !from << field;
    record->unreadable |= (size < 0) << field;
    record->values[field] = size < 0 ? 0 : size;
}

static __noinline bool send_gathered(struct registers *regs, const struct layout *layout,
                                     const struct firing_record *record)
{
    struct draft *draft = take_draft();
    __u64 used = 0;

    if (!draft)
        return false;
    struct gathering job = {regs, layout, &draft->firing};

    job.draft->record = *record;
    for (__u64 i = 0; i < MAX_FIELDS; i++) {
        if (layout->fetches[i].kind < FETCH_STRING)
            continue;
        gather_string(&job, i, used);
        used += job.draft->record.values[i];
    }
    PIN(used);
    bool sent = used <= STRINGS_ROOM &&
                !bpf_ringbuf_output(&ring, job.draft, sizeof *record + used, wake_flags(true));
    /* An exchange is also a barrier, so the next owner cannot write before we have read. */
    __sync_lock_test_and_set(&draft->is_taken, false);
    return sent;
}

static __noinline bool send_firing(struct registers *regs, const struct marker_record *head,
                                   __u64 cookie_bits, bool check_fill)
{
    union foreign_cookie cookie = {.bits = cookie_bits};
    struct firing_record record = {.head = *head, .site = cookie.site};
    __u32 key = cookie.layout;
    const struct layout *layout = bpf_map_lookup_elem(&layouts, &key);

    if (!layout)
        return false;
    if (settings.memory)
        read_memory(&record.memory);
    __u64 count = 0;
    for (; count < MAX_FIELDS && count < layout->count; count++) {
        __u64 value = 0;

        if (!read_place(regs, &layout->fetches[count].value, &value))
            record.unreadable |= 1 << count;
        record.values[count] = value;
    }
    if (layout->has_strings)
        return send_gathered(regs, layout, &record);
    return !bpf_ringbuf_output(&ring, &record,
                               sizeof record - (MAX_FIELDS - count) * sizeof record.values[0],
                               wake_flags(check_fill));
}

static __noinline struct traced_thread *enter_as(struct marker_record *head, __u64 cookie_bits,
                                                 bool flip)
{
    union site_cookie cookie = {.bits = cookie_bits};

    cookie.wide ^= flip;
    return enter(head, cookie.bits);
}

SEC("uprobe.s")
int on_foreign(struct registers *regs)
{
    union foreign_cookie cookie = {.bits = bpf_get_attach_cookie(regs)};
    struct marker_record head = {.kind = RECORD_FIRING, .value = STACK_POINTER(regs)};
    struct traced_thread *thread = cookie.silent ? NULL : enter_as(&head, cookie.common, false);

    stay_on_task_stack(regs);
    if (!thread && cookie.hot && !cookie.silent)
        thread = enter_as(&head, cookie.common, true);
    if (!thread)
        return 0;
    if (cookie.keyed)
        consult_process(&head, thread);
    /* No record may overtake the news of a gap. */
    if (thread->stale ||
        !send_firing(regs, &head, cookie.bits, ++thread->sent % WAKE_CHECK_EVERY == 0))
        count_loss(thread, head.time);
    return 0;
}

#endif
