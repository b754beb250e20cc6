/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Whether a process matches a selector. Cgroups go by their paths, since a service gets a new
 * cgroup, with a new id, at each restart.
 */
#ifndef BPF_SELECTORS_H
#define BPF_SELECTORS_H

#include "bpf/paths.h"
#include "bpf/selector_record.h"

#define MAX_HIERARCHIES 32
#define MAX_FILE_NAME 256
#define NO_HIERARCHY (-1)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct cgrp_cset_link {
    struct cgroup *cgrp;
    struct list_head cgrp_link;
};

#pragma clang attribute pop

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, GLOB_SUBJECTS);
    __type(key, __u32);
    __type(value, struct glob_automaton);
} globs SEC(".maps");

struct glob_reader {
    __u32 subject;
    const char *string;
    struct glob_match match;
};

/* Global, so that the verifier goes through it once, and not in every loop that it is in. */
__noinline int advance_match(struct glob_match *match, __u32 subject, __u64 byte)
{
    const struct glob_automaton *automaton = bpf_map_lookup_elem(&globs, &subject);

    if (automaton && match)
        glob_feed(automaton, match, byte);
    return 0;
}

static __always_inline void feed_byte(struct glob_reader *reader, __u64 byte)
{
    advance_match(&reader->match, reader->subject, byte);
}

static long feed_next(__u32 at, struct glob_reader *reader)
{
    __u8 byte = 0;

    bpf_probe_read_kernel(&byte, sizeof byte, reader->string + at);
    if (byte)
        feed_byte(reader, byte);
    return !byte;
}

/* `string` is in the kernel's memory. */
static __always_inline void feed_string(struct glob_reader *reader, const char *string, __u32 limit)
{
    reader->string = string;
    bpf_loop(limit, feed_next, reader, 0);
}

static __always_inline bool open_globs(struct glob_reader *reader, __u32 subject)
{
    reader->subject = subject;

    const struct glob_automaton *automaton = bpf_map_lookup_elem(&globs, &reader->subject);
    return automaton && automaton->states;
}

/* The kernel cuts a name at 15 bytes. If those start the executable's name, that is all of it. */
static __noinline const char *find_whole_name(struct task_struct *task, const char *name)
{
    const char *file = (const char *)BPF_CORE_READ(task, mm, exe_file, f_path.dentry, d_name.name);
    __u64 own[COMM_SIZE / 8] = {}, files[COMM_SIZE / 8] = {};

    bpf_probe_read_kernel_str(own, sizeof own, name);
    bpf_probe_read_kernel_str(files, sizeof files, file);
    return own[0] == files[0] && own[1] == files[1] && ((char *)own)[COMM_SIZE - 2] ? file : NULL;
}

static __always_inline const char *name_of(struct task_struct *task)
{
    return (const char *)BPF_CORE_READ(task, group_leader) +
           bpf_core_field_offset(struct task_struct, comm);
}

/* `name` is the process's, or the one that it is about to get. */
static __noinline bool matches_name(struct task_struct *task, const char *name)
{
    struct glob_reader reader = {};

    if (!open_globs(&reader, GLOBS_OF_NAMES))
        return false;

    const char *whole = find_whole_name(task, name);
    feed_byte(&reader, 0);
    feed_string(&reader, name, COMM_SIZE - 1);
    reader.match.has_matched |= whole ? 0 : reader.match.has_matched_cut;
    feed_byte(&reader, 0);
    if (whole) {
        feed_string(&reader, whole, MAX_FILE_NAME);
        feed_byte(&reader, 0);
    }
    return reader.match.has_matched;
}

/* A set of cgroups has one in each hierarchy. They never change, so the walk needs no lock. */
struct hierarchy_walk {
    struct list_head *head, *at;
    struct cgroup *cgroup;
    __s64 hierarchy;
};

static __always_inline void start_hierarchies(struct hierarchy_walk *walk, struct css_set *set)
{
    walk->head = walk->at = (void *)set + bpf_core_field_offset(struct css_set, cgrp_links);
}

static __always_inline bool next_hierarchy(struct hierarchy_walk *walk)
{
    struct list_head *at = walk->at;

    walk->at = BPF_CORE_READ(at, next);
    if (!walk->at || walk->at == walk->head)
        return false;

    struct cgrp_cset_link *link =
        (void *)walk->at - bpf_core_field_offset(struct cgrp_cset_link, cgrp_link);
    walk->cgroup = BPF_CORE_READ(link, cgrp);
    return true;
}

static __always_inline __s64 hierarchy_of(struct cgroup *cgroup)
{
    return BPF_CORE_READ(cgroup, root, hierarchy_id);
}

static long seek_hierarchy(__u32 step, struct hierarchy_walk *walk)
{
    (void)step;
    walk->cgroup = NULL;
    return !next_hierarchy(walk) || hierarchy_of(walk->cgroup) == walk->hierarchy;
}

static __noinline struct cgroup *cgroup_in(struct css_set *set, __s64 hierarchy)
{
    struct hierarchy_walk walk = {.hierarchy = hierarchy};

    start_hierarchies(&walk, set);
    bpf_loop(MAX_HIERARCHIES, seek_hierarchy, &walk, 0);
    return walk.cgroup;
}

struct cgroup_search {
    struct hierarchy_walk walk;
    struct cgroup *own_root;
    struct glob_reader reader;
};

static long feed_ancestor(__u32 level, struct cgroup_search *search)
{
    struct cgroup **ancestors =
        (void *)search->walk.cgroup + bpf_core_field_offset(struct cgroup, ancestors);
    struct cgroup *ancestor = NULL;

    bpf_probe_read_kernel(&ancestor, sizeof(void *), ancestors + level);
    if (level)
        feed_string(&search->reader, BPF_CORE_READ(ancestor, kn, name), MAX_FILE_NAME);
    feed_byte(&search->reader, '/');
    if (ancestor == search->own_root) {
        feed_byte(&search->reader, ROOT_MARK);
        feed_byte(&search->reader, HIERARCHY_MARK + search->walk.hierarchy);
        feed_byte(&search->reader, '/');
    }
    return 0;
}

static long match_hierarchy(__u32 step, struct cgroup_search *search)
{
    (void)step;
    if (!next_hierarchy(&search->walk))
        return 1;

    struct cgroup *cgroup = search->walk.cgroup;
    __u32 level = BPF_CORE_READ(cgroup, level);
    search->walk.hierarchy = hierarchy_of(cgroup);
    search->own_root = cgroup_in((struct css_set *)shared.root_cgroups, search->walk.hierarchy);
    __builtin_memset(search->reader.match.active, 0, sizeof search->reader.match.active);
    bpf_loop(level < MAX_PATH_STEPS ? level + 1 : MAX_PATH_STEPS, feed_ancestor, search, 0);
    return search->reader.match.has_matched != 0;
}

/* A main thread that has exited is left behind when its process moves. */
static __always_inline struct css_set *cgroups_of(struct task_struct *task)
{
    task = BPF_CORE_READ(task, group_leader);
    if (BPF_CORE_READ(task, flags) & PF_EXITING)
        task = (void *)BPF_CORE_READ(task, signal, thread_head.prev) -
               bpf_core_field_offset(struct task_struct, thread_node);
    return BPF_CORE_READ(task, cgroups);
}

/* Returns the hierarchy in which the process's cgroup matches, or NO_HIERARCHY. */
static __noinline __s64 match_cgroups(struct task_struct *task)
{
    struct cgroup_search search = {};

    if (!open_globs(&search.reader, GLOBS_OF_CGROUPS))
        return NO_HIERARCHY;
    start_hierarchies(&search.walk, cgroups_of(task));
    bpf_loop(MAX_HIERARCHIES, match_hierarchy, &search, 0);
    return search.reader.match.has_matched ? search.walk.hierarchy : NO_HIERARCHY;
}

/* Tells the loader the cgroup of a thread's process, unless it knows. */
static __noinline void send_cgroup(const struct traced_thread *thread, struct task_struct *task)
{
    struct traced_process *process = bpf_map_lookup_elem(&processes, &thread->record.pid);

    if (!process || process->has_sent_cgroup)
        return;

    struct cgroup_record *record = bpf_ringbuf_reserve(&ring, sizeof *record, 0);
    if (!record)
        return;
    process->has_sent_cgroup = true;

    struct cgroup *cgroup = cgroup_in(cgroups_of(task), process->hierarchy);
    record->head = (struct marker_record){
        .kind = RECORD_CGROUP, .thread = thread->record.thread, .time = thread->record.time};
    name_cgroup(&record->path, BPF_CORE_READ(cgroup, kn));
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

#endif
