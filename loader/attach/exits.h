/*
 * Finds the exits for which the kernel skipped our hook (see bpf/lifecycle.bpf.c). Without this,
 * the tracer would wait for ever for a target that has gone.
 */
#ifndef LOADER_ATTACH_EXITS_H
#define LOADER_ATTACH_EXITS_H

#include "loader/bpf/program.h"

/* Starts zeroed. */
struct exit_sweep {
    uint64_t time;
    uint32_t last_pid; /* or 0 to start again */
};

/* Call it often: it looks at a bounded number of targets, and only if a hook has been skipped. */
void exits_sweep(struct exit_sweep *sweep, const struct program *program);

/* For news from elsewhere that the main thread of a process has exited. */
void exits_note_leader(const struct program *program, pid_t pid, uint64_t time);

#endif
