/* The embedded BPF object, loaded: its programs, its maps and its set of targets. */
#ifndef LOADER_BPF_PROGRAM_H
#define LOADER_BPF_PROGRAM_H

#include "bpf/record.h"
#include "loader/bpf/features.h"
#include "loader/bpf/link.h"

#define STACK_RING_SIZE (16U << 20)

struct program {
    struct bpf_object *object;
    struct features features;
    struct settings settings;
    volatile struct shared *shared;
    struct links hooks;
    size_t ring_size;
    struct setup_probes *setup_probes; /* with --fast */
    int on_marker, on_setup, control;
    int on_usdt, usdt_specs; /* with settings.usdt */
    int ring, threads, processes, departed, bystanders, overflow;
};

/* Markers start switched off. Returns 0 or a negative errno; call program_close() either way. */
int program_load(struct program *program, size_t ring_size, struct settings settings);
void program_close(struct program *program);

/* With settings.sched. Returns 0 or a negative errno. */
int program_hook_scheduler(const struct program *program, struct links *links);

bool program_request(const struct program *program, enum control request, pid_t pid);
void program_tell(const struct program *program, enum control news, pid_t pid, uint64_t detail);
/* Whether the kernel has ever skipped the hook for exits, for any task on the machine. */
bool program_skipped_exits(const struct program *program);
/* The kernel's own flags for the calling thread. */
uint32_t program_thread_flags(const struct program *program);
/* `state` may be NULL. */
bool program_is_target(const struct program *program, pid_t pid, struct traced_process *state);
bool program_was_target(const struct program *program, pid_t pid, struct traced_process *state);

/* The kernel's own identity for the mapped and the opened file. For one thread at a time. */
int program_inodes(const struct program *program, int fd, uint64_t inodes[2]);

#endif
