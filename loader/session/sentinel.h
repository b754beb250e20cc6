/*
 * Tells a signal sent to the tracer alone, which the command must be passed, from one sent to the
 * whole process group, which it already has. The witness is a process in that group.
 */
#ifndef LOADER_SESSION_SENTINEL_H
#define LOADER_SESSION_SENTINEL_H

#include <stdbool.h>
#include <sys/types.h>

struct witness {
    pid_t pid;
    int socket;
};

void witness_start(struct witness *witness);
/* Whether it has received the signal since it was last asked. */
bool witness_saw(const struct witness *witness, int signal);
void witness_stop(struct witness *witness);

#endif
