/*
 * Tells a signal sent to the tracer alone, which the command must be passed, from one sent to the
 * whole process group, which it already has. The sentinel is a process in that group.
 */
#ifndef LOADER_SESSION_SENTINEL_H
#define LOADER_SESSION_SENTINEL_H

#include <stdbool.h>
#include <sys/types.h>

struct sentinel {
    pid_t pid;
    int socket;
};

void sentinel_start(struct sentinel *sentinel);
/* Whether it has received the signal since it was last asked. */
bool sentinel_saw(const struct sentinel *sentinel, int signal);
void sentinel_stop(struct sentinel *sentinel);

#endif
