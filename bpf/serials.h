/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A cache of each task's serial number, or of its having none. Without it, the scheduler's hooks
 * would spend half their time in the table of threads.
 *
 * An entry is filled only as its task leaves or gets a CPU, so no older answer can overwrite a
 * newer one. With --stacks, the loader empties the cache whenever there are new targets.
 */
#ifndef BPF_SERIALS_H
#define BPF_SERIALS_H

#include "bpf/kernel.h"
#include "bpf/record.h"

#define TASK_SHIFT 6 /* tasks are further apart than these low bits reach */

extern struct shared shared;

/* Together, the two identify a task. An entry holds the tag above the serial number plus one. */
struct cached {
    volatile __u64 *entry;
    __u64 tag;
};

/* `address` is the task's, less that of `shared`. */
static __always_inline struct cached cache_at(__u64 address)
{
    __u32 tag = address >> (TASK_SHIFT + SERIAL_BITS);
    __u64 slot = (address >> TASK_SHIFT) + (tag * 0x9e3779b1U >> (32 - SERIAL_BITS));

    return (struct cached){&shared.serials[slot % (1 << SERIAL_BITS)], tag};
}

static __always_inline struct cached cache_of(const struct task_struct *task)
{
    __u64 address = (__u64)task;

    /* The verifier allows no arithmetic on a pointer, but any on the difference of two. */
    asm("%0 -= %1" : "+r"(address) : "r"(&shared));
    return cache_at(address);
}

/* Returns whether the cache knows; a serial number of 0 is a task that is not traced. */
static __always_inline bool recall_serial(const struct task_struct *task, __u32 *serial)
{
    struct cached cached = cache_of(task);
    __u64 entry = *cached.entry;

    *serial = (__u32)entry - 1;
    return entry >> 32 == cached.tag && (__u32)entry;
}

static __always_inline void remember_serial(const struct task_struct *task, __u32 serial)
{
    struct cached cached = cache_of(task);

    *cached.entry = cached.tag << 32 | (serial + 1);
}

static __always_inline void forget_serial(const struct task_struct *task)
{
    *cache_of(task).entry = 0;
}

/* The same for an address that was read from memory, which the verifier takes for a number. */
static __always_inline void forget_serial_at(__u64 task)
{
    const void *pointer = &shared;
    __u64 base = 0;

    bpf_probe_read_kernel(&base, sizeof base, &pointer);
    *cache_at(task - base).entry = 0;
}

#endif
