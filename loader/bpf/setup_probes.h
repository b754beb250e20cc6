/* For --fast: where the setup probe of each module is, and which tracer may use it. */
#ifndef LOADER_BPF_SETUP_PROBES_H
#define LOADER_BPF_SETUP_PROBES_H

#include "lib/model/event.h"

#include <pthread.h>
#include <sys/types.h>

struct setup_probe {
    int fd;
    uint64_t offset, semaphore;
};

/* By module. The attacher writes it, and the drain reads it. Starts zeroed. */
struct setup_probes {
    pthread_mutex_t lock;
    struct setup_probe known[MAX_MODULES];
};

/* The descriptor stays the caller's, who must set an empty probe before closing it. */
void setup_probes_set(struct setup_probes *setup_probes, uint16_t module,
                      struct setup_probe setup_probe);
/* Gives a copy with a descriptor of its own. Returns false if the module has no setup probe. */
bool setup_probes_open(struct setup_probes *setup_probes, uint16_t module,
                       struct setup_probe *setup_probe);

/*
 * Reserves the file's fast site in one process, or with 0 in all, until `fd` is closed. Fails if
 * another tracer has, since a marker that is stamped in the process reaches only one.
 */
bool setup_probes_claim(int fd, pid_t pid);

#endif
