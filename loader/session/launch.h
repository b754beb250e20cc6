/* A command run under the tracer, which should not be able to tell. */
#ifndef LOADER_SESSION_LAUNCH_H
#define LOADER_SESSION_LAUNCH_H

#include "loader/attach/gate.h"
#include "loader/os/identity.h"
#include "loader/session/mounts.h"
#include "loader/session/sentinel.h"

#include <limits.h>

#define EXIT_TRACING_FAILED 125

struct launch {
    char **command;
    /* Set these two before launch_prepare(). */
    unsigned inject;       /* from inject_parse() */
    bool prints_to_stderr; /* since an output has our standard output */
    struct injection *injection;
    pid_t pid;
    int socket;
    char path[PATH_MAX];
    struct gate gate;
    struct sentinel sentinel;
    struct mounts mounts;
    bool exited;
    int wait_status;
    int status; /* as a shell would give it */
};

#define LAUNCH_INIT \
    ((struct launch){.pid = -1, .socket = -1, .gate = {-1, -1}, .sentinel = {-1, -1}})

/*
 * Both return 0, or say what is wrong and return an exit status. The first forks a process that
 * waits; the second lets it become the command.
 */
int launch_prepare(struct launch *launch, char **command, const struct identity *user);
int launch_release(struct launch *launch);

/* From here on, the command starts by itself if the tracer stalls before launch_release(). */
void launch_commit(const struct launch *launch);

/* Passes signals on, and notices an exit, and mounts that only one side can see. */
void launch_tend(struct launch *launch);

/* Waits for the command, if it was released, and cleans up. */
void launch_finish(struct launch *launch);

#endif
