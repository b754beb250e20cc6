/*
 * Keeps the kernel's set of target processes true: adds running processes, and finds missed exits.
 */
#pragma once

#include "loader/bpf/program.h"

/* Puts running processes into the kernel's set of targets. */

/* Fails if the process has exited. */
bool family_add(const struct program *program, pid_t pid);

/* Adds the present descendants of all targets; the kernel side adds future ones. */
void family_add_descendants(const struct program *program);

/* How many children of targets are not targets themselves. */
size_t family_count_outsiders(const struct program *program);

/*
 * Finds the exits for which the kernel skipped our hook (see bpf/lifecycle.bpf.c). Without this,
 * the tracer would wait for ever for a target that has gone.
 */

/* Starts zeroed. */
struct exit_sweep {
    uint64_t time;
    uint32_t last_pid; /* or 0 to start again */
};

/* Call it often: it looks at a bounded number of targets, and only if a hook has been skipped. */
void exits_sweep(struct exit_sweep *sweep, const struct program *program);

/* For an exit of a process's main thread that the watch saw, in case the hook did not. */
void exits_note_leader(const struct program *program, pid_t pid, uint64_t time);
