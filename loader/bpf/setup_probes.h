/* For --fast: which files may be traced that way, and where a process is invited to make a pool. */
#ifndef LOADER_BPF_SETUP_PROBES_H
#define LOADER_BPF_SETUP_PROBES_H

#include "lib/model/event.h"

#include <pthread.h>
#include <sys/types.h>

struct door {
    int fd;
    uint64_t offset, semaphore;
};

/* By module. The scout writes it, and the drain reads it. Starts zeroed. */
struct doors {
    pthread_mutex_t lock;
    struct door known[MAX_MODULES];
};

/* The descriptor stays the caller's, who must pass an empty door before closing it. */
void doors_set(struct doors *doors, uint16_t module, struct door door);
/* Gives a descriptor of its own. */
bool doors_open(struct doors *doors, uint16_t module, struct door *door);

/*
 * Reserves the file's fast site in one process, or with 0 in all, until `fd` is closed. Fails if
 * another tracer has, since a marker that is stamped in the process reaches only one.
 */
bool doors_claim(int fd, pid_t pid);

#endif
