/* What the kernel's BTF says about it, where CO-RE cannot ask. */
#ifndef LOADER_BPF_TYPES_H
#define LOADER_BPF_TYPES_H

#include <stdbool.h>
#include <stdint.h>

struct btf;

/* Whether this is a real-time kernel on which our hooks could sleep inside the scheduler. */
bool types_forbid_tracing(void);
bool types_ring_lock_sleeps(const struct btf *btf);

/* How far a CPU's preemption count is from its run queue, or 0 if that is not known. */
int32_t types_preempt_count_offset(void);
int32_t types_find_preempt_count(const struct btf *btf);

#endif
