/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the BPF programs and the loader share about selectors: --name, --cgroup and --unit. */
#ifndef BPF_SELECTOR_RECORD_H
#define BPF_SELECTOR_RECORD_H

#include "bpf/sched_record.h"

#define GLOB_WORDS 8
#define MAX_GLOB_STATES (64 * GLOB_WORDS)
#define JOINS_SIZE (256 << 10)

/*
 * A name is matched between two NULs. A cgroup is matched as its path with a final slash. Where the
 * tracer's cgroup namespace has its root, that path also has ROOT_MARK, HIERARCHY_MARK plus the
 * hierarchy's id, and a slash. No cgroup's name can hold ROOT_MARK.
 */
#define ROOT_MARK '\n'
#define HIERARCHY_MARK 0x80

enum glob_subject {
    GLOBS_OF_NAMES,
    GLOBS_OF_CGROUPS,
    GLOB_SUBJECTS,
};

/*
 * Globs as a shift-and automaton, which reads each byte once and needs no buffer. Each element of a
 * glob but a star is a state, and so a bit in these sets. A glob may start at any byte.
 */
struct glob_automaton {
    __u64 firsts[GLOB_WORDS], lasts[GLOB_WORDS];
    __u64 starred[GLOB_WORDS];     /* a star follows, which takes any byte but the separator */
    __u64 cut_lasts[GLOB_WORDS];   /* all of a name that the kernel has cut short would end here */
    __u64 taking[256][GLOB_WORDS]; /* by byte: the states that match it */
    __u32 states;
    __u8 separator;
};

/* Starts zeroed. */
struct glob_match {
    __u64 active[GLOB_WORDS];
    __u64 has_matched;
    __u64 has_matched_cut; /* at the last byte */
};

static inline __attribute__((always_inline)) void glob_feed(const struct glob_automaton *globs,
                                                            struct glob_match *match, __u8 byte)
{
    __u64 loops = byte == globs->separator ? 0 : ~0ULL;
    __u64 carry = 0;

    match->has_matched_cut = 0;
    for (__u64 i = 0; i < GLOB_WORDS; i++) {
        __u64 before = match->active[i];
        __u64 entered = (before << 1 | carry | globs->firsts[i]) & globs->taking[byte][i];

        carry = before >> 63;
        match->active[i] = entered | (before & globs->starred[i] & loops);
        match->has_matched |= entered & globs->lasts[i];
        match->has_matched_cut |= entered & globs->cut_lasts[i];
    }
}

/* A running process has become a target, so its files need a look. These have a ring of their own.
 */
struct join_record {
    __u64 time; /* 0 if a scan found it */
    __u32 pid;
};

/* Follows a thread's record. */
struct cgroup_record {
    struct marker_record head;
    struct reversed_path path;
};

#endif
