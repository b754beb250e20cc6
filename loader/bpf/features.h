/* What this kernel can do, found by probing a function in the tracer itself. */
#pragma once

#include "bpf/record.h"

#include <stdbool.h>
#include <stdint.h>

struct features {
    bool multi;                 /* multi-links that cover all the threads of a PID */
    bool optimised;             /* a 10-byte nop becomes a call rather than a trap */
    uint32_t costs[COST_COUNT]; /* of a recorded hit: estimates, in nanoseconds */
};

/* Fails, with a negative errno, only if no BPF program can be loaded. */
int features_detect(struct features *features);

/* Without multi-links the costs are only assumed. This measures them, which is slow. */
void features_time_perf(struct features *features);

/* Whether a perf uprobe fires; slow. Returns 0 or a negative errno. */
int features_try_perf(void);

/* TRACEBPF_NO_FEATURES lets one kernel test the fallbacks. */
bool features_allow(const char *feature);

/* types.c: what the kernel's BTF says about it, where CO-RE cannot ask. */
struct btf;

/* Whether this is a real-time kernel on which our hooks could sleep inside the scheduler. */
bool types_forbid_tracing(void);
bool types_ring_lock_sleeps(const struct btf *btf);

struct scheduler_facts {
    int32_t preempt_count_offset; /* from a CPU's run queue, or 0 if that is not known */
    bool has_quotas;
    bool throttles_tasks; /* one by one, as they return to user space, and not whole queues */
};

struct scheduler_facts types_describe_scheduler(void);
int32_t types_find_preempt_count(const struct btf *btf);

/* Why tracing cannot work on this machine. Each check gives a cause and its remedy, or NULL. */
const char *diagnose_capabilities(void);
const char *diagnose_btf(void);
const char *diagnose_lockdown(void);
const char *diagnose_paranoid(void);
const char *diagnose_bpf(void);

/* The likeliest explanation for a negative errno from BPF or perf; never NULL. */
const char *diagnose(int error);
