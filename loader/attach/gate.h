/*
 * Holds a launched command at its first open of each executable or library, until the tracer has
 * attached to it. The gate is a process of its own, so that it can let the command go on when the
 * tracer is stopped, slow or dead.
 */
#pragma once

#include <sys/types.h>

struct gate {
    pid_t pid;
    int socket; /* readable when a file is held; -1 if there is no gate */
};

/* Returns a fanotify descriptor, or a negative errno if we may not hold opens. */
int gate_permit(void);

/* `command` must have a mount namespace of its own. Takes over `fanotify`. */
void gate_start(struct gate *gate, int fanotify, pid_t command);

/* Returns the descriptor of the next held file, or -1. Each is owed one gate_release(). */
int gate_next(struct gate *gate);
void gate_release(const struct gate *gate);

void gate_stop(struct gate *gate);
