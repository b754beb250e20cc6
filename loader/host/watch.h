/* Hears of forks, and of code that any process maps, from perf's side-band records. Exits wake. */
#ifndef LOADER_HOST_WATCH_H
#define LOADER_HOST_WATCH_H

#include "loader/host/proc.h"

#include <stddef.h>

typedef void fork_visitor(void *context, pid_t parent, pid_t child, uint64_t time);

struct watch {
    int epoll; /* readable when there is news */
    struct watched_cpu *cpus;
    size_t count;
    fork_visitor *visit_fork; /* may be set once it is open */
};

/* Returns 0 or a negative errno; call watch_close() either way. */
int watch_open(struct watch *watch);
void watch_close(struct watch *watch);

/* Returns false if records were lost. */
bool watch_read(struct watch *watch, mapping_visitor *visit, void *context);

#endif
