/*
 * A launched command has a mount namespace of its own, so that only its opens wait for probes.
 * Where mounts are private, a change on one side does not reach the other. This says when so.
 */
#ifndef LOADER_SESSION_MOUNTS_H
#define LOADER_SESSION_MOUNTS_H

#include "lib/base/table.h"

#include <stdio.h>
#include <sys/types.h>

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

#endif
