/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads the target's memory where it may not be resident: a marker's only wait for I/O. */
#ifndef BPF_USER_MEMORY_H
#define BPF_USER_MEMORY_H

#include "bpf/targets.h"

#define SMALLEST_PAGE 4096
#define LOOKUP_ATTEMPTS 8
#define EBUSY 16

struct page_lookup {
    __u64 address;
    bool is_safe;
};

static long note_pager(struct task_struct *task, struct vm_area_struct *area,
                       struct page_lookup *lookup)
{
    (void)task;
    lookup->is_safe = !(BPF_CORE_READ(area, vm_flags) & (VM_UFFD_MISSING | VM_UFFD_MINOR)) &&
                      BPF_CORE_READ(area, vm_file, f_inode, i_sb, s_magic) != FUSE_SUPER_MAGIC;
    return 0;
}

static long look_up_page(__u32 attempt, struct page_lookup *lookup)
{
    char byte;

    (void)attempt;
    if (bpf_find_vma(bpf_get_current_task_btf(), lookup->address, note_pager, lookup, 0) != -EBUSY)
        return 1;
    /* That helper cannot wait for the lock on the mappings, but a page fault does. */
    bpf_copy_from_user(&byte, 1, NULL);
    return 0;
}

/*
 * Kernels without multi-links hold a per-CPU mutex around a probe. If a program serves the fault,
 * through userfaultfd or FUSE, and fires a marker on that CPU first, both would wait for ever.
 */
static __always_inline bool may_wait_for(__u64 address)
{
    struct page_lookup lookup = {address, false};

    if (!settings.probes_share_lock)
        return true;
    bpf_loop(LOOKUP_ATTEMPTS, look_up_page, &lookup, 0);
    return lookup.is_safe;
}

/* A global function, which the verifier checks once rather than at each of its many calls. */
__noinline int fault_in_page(__u64 address)
{
    char byte;

    return !bpf_probe_read_user(&byte, 1, (void *)address) ||
           (may_wait_for(address) && !bpf_copy_from_user(&byte, 1, (void *)address));
}

/* `size` is at most a page. */
static __always_inline void fault_in(const void *from, __u64 size)
{
    __u64 next_page = ((__u64)from | (SMALLEST_PAGE - 1)) + 1;

    if (from && fault_in_page((__u64)from) && next_page - (__u64)from < size)
        fault_in_page(next_page);
}

static __always_inline bool read_user(void *to, __u64 size, const void *from)
{
    if (!bpf_probe_read_user(to, size, from))
        return true;
    fault_in(from, size);
    return !bpf_probe_read_user(to, size, from);
}

#endif
