/* What this kernel can do, found by probing a function in the tracer itself. */
#ifndef LOADER_BPF_FEATURES_H
#define LOADER_BPF_FEATURES_H

#include <stdbool.h>
#include <stdint.h>

struct features {
    bool multi;           /* multi-links that cover all the threads of a PID */
    bool optimised;       /* a 10-byte nop becomes a call rather than a trap */
    uint64_t marker_cost; /* an estimate, in nanoseconds */
};

/* Fails, with a negative errno, only if no BPF program can be loaded. */
int features_detect(struct features *features);

/* Whether a perf uprobe fires; slow. Returns 0 or a negative errno. */
int features_try_perf(void);

/* False if we may load no program at all, and so cannot tell. */
bool features_lack_sleepable(void);

/* TRACEBPF_NO_FEATURES lets one kernel test the fallbacks. */
bool features_allow(const char *feature);

#endif
