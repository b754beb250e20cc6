/* Watches forks, exits, and code that any process maps, through perf's side-band records. */
#pragma once

#include "loader/os/proc.h"

#include <stddef.h>

/* The last two may be NULL. */
struct watch_visitors {
    mapping_visitor *mapping;
    void (*fork)(void *context, pid_t parent, pid_t child, uint64_t time);
    void (*leader_exit)(void *context, pid_t pid, uint64_t time);
};

struct watch {
    int epoll;                /* readable when there are records */
    struct watched_cpu *cpus; /* one for each that could ever be online */
    size_t count;
    uint64_t cpu_changes;
};

enum watch_result {
    WATCH_WHOLE,
    WATCH_OVERFLOWED,
    WATCH_NEW_CPU,    /* which may have run since the last read */
    WATCH_FAILED_CPU, /* which stays unwatched; errno says why */
};

/* Returns 0 or a negative errno; call watch_close() either way. */
int watch_open(struct watch *watch);
void watch_close(struct watch *watch);

/* `cpu_changes` is a count that rises when a CPU comes online. */
enum watch_result watch_read(struct watch *watch, uint64_t cpu_changes,
                             const struct watch_visitors *visitors, void *context);
