/* A command run under the tracer, which should not be able to tell. */
#pragma once

#include "lib/base/table.h"
#include "loader/attach/gate.h"
#include "loader/os/identity.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

/* inject.c: --inject has the command load our libraries in place of a vendor's profiler. */
/* Adds a list such as "nvtx,itt" to a set of bits. Says what is wrong if it fails. */
bool inject_parse(const char *list, unsigned *set);

/* Finds the libraries as the tracer, which may see more than the command's user. */
struct injection *inject_find(unsigned set);

/* In the command's process, once it is its user: sets the variables, or says why not. */
bool inject_apply(const struct injection *injection);

/*
 * mounts.c: the command has a mount namespace of its own, so that only its opens wait for probes.
 * Where mounts are private, a change on one side does not reach the other, which this warns of.
 */
/* Starts zeroed. */
struct mounts {
    FILE *ours, *commands; /* the latter can be read even after the command has exited */
    struct table known;    /* mount points that differed from the start, or have been named */
    unsigned warnings;
};

void mounts_open(struct mounts *mounts, pid_t command);
/* Cheap unless either side has changed. */
void mounts_compare(struct mounts *mounts);
void mounts_close(struct mounts *mounts);

/*
 * The sentinel is a helper process in our process group. It tells a signal sent to the tracer
 * alone, which the command must be passed, from one sent to the whole group, which it already has.
 */
struct sentinel {
    pid_t pid;
    int socket;
};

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
void launch_poll(struct launch *launch);

/* Waits for the command, if it was released, and cleans up. */
void launch_finish(struct launch *launch);
