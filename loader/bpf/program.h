/* The embedded BPF object, loaded: its programs, its maps and its set of targets. */
#pragma once

#include "bpf/record.h"
#include "lib/model/event.h"
#include "loader/bpf/features.h"
#include "loader/bpf/link.h"

#include <pthread.h>
#include <sys/types.h>

#define STACK_RING_SIZE (16U << 20)

struct program {
    struct bpf_object *object;
    struct features features;
    struct scheduler_facts scheduler; /* with settings.sched */
    struct settings settings;
    volatile struct shared *shared;
    struct links hooks;
    size_t ring_size;
    uint64_t serials_end;              /* see serials_renew(); 0 until that has first moved them */
    struct setup_probes *setup_probes; /* with --fast */
    int on_marker, on_setup, control;
    int on_usdt, usdt_specs;         /* with settings.usdt */
    int on_sample;                   /* with settings.sample_period */
    int scan_threads, scan_stacks;   /* with settings.stacks */
    int scan_selected, globs, joins; /* with settings.selectors */
    int ring, threads, processes, departed, bystanders, overflow, stack_ring, blocked;
};

/* Markers start switched off. Returns 0 or a negative errno; call program_close() either way. */
int program_load(struct program *program, size_t ring_size, struct settings settings);
void program_close(struct program *program);

/* With settings.sched. Returns 0 or a negative errno. */
int program_hook_scheduler(const struct program *program, struct links *links);

bool program_request(const struct program *program, enum control request, pid_t pid);
void program_notify(const struct program *program, enum control notice, pid_t pid, uint64_t detail);
/* Whether the kernel has ever skipped the hook for exits, for any task on the machine. */
bool program_skipped_exits(const struct program *program);
/* How often it has skipped the hooks for a process's new name. */
uint64_t program_skipped_renames(const struct program *program);
/* The kernel's own flags for the calling thread. */
uint32_t program_thread_flags(const struct program *program);
/* `state` may be NULL. */
bool program_is_target(const struct program *program, pid_t pid, struct traced_process *state);
bool program_was_target(const struct program *program, pid_t pid, struct traced_process *state);

/* The kernel's own identity for the mapped and the opened file. For one thread at a time. */
int program_inodes(const struct program *program, int fd, uint64_t inodes[2]);

/*
 * serials.c: threads and processes have serial numbers of 32 bits, which a busy service can use up
 * in months. Call this every second or so: it moves the kernel on to numbers that no task has.
 */
void serials_renew(struct program *program);

/*
 * setup_probes.c: for --fast: where the setup probe of each module is, and which tracer may use it.
 */
struct setup_probe {
    int fd;
    uint64_t offset, semaphore;
};

/* By module. The attacher writes it, and the drain reads it. Starts zeroed. */
struct setup_probes {
    pthread_mutex_t lock;
    struct setup_probe known[MAX_MODULES];
};

/* The descriptor stays the caller's, who must set an empty probe before closing it. */
void setup_probes_set(struct setup_probes *probes, uint16_t module, struct setup_probe probe);
/* Gives a copy with a descriptor of its own. Returns false if the module has no setup probe. */
bool setup_probes_open(struct setup_probes *probes, uint16_t module, struct setup_probe *probe);

/*
 * Reserves the file's fast site in one process, or with 0 in all, until `fd` is closed. Fails if
 * another tracer has, since a marker that is stamped in the process reaches only one.
 */
bool setup_probes_claim(int fd, pid_t pid);
/* Ends those reservations, although `fd` may have duplicates. */
void setup_probes_release(int fd);
