/* Attaches a BPF program to probe sites, with one multi-link or with a perf uprobe for each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* BPF_TRACE_UPROBE_MULTI, which Debian 12's headers lack. */
#define ATTACH_UPROBE_MULTI 48

struct link_request {
    int program; /* without `multi`, negative to raise the semaphores and run nothing */
    int file;
    pid_t pid; /* 0 for every process */
    bool multi;
    size_t count;
    const uint64_t *offsets, *semaphores, *cookies;
};

/* Starts zeroed. */
struct links {
    int *fds;
    uint32_t count, capacity;
};

/* Adds to `links`. Returns 0 or a negative errno, in which case it has added nothing. */
int links_attach(struct links *links, const struct link_request *request);
/* Takes over a descriptor, or passes on a negative errno. */
int links_add(struct links *links, int fd);
/* Moves all of `from` into `to`, so that they can be closed together. */
void links_move(struct links *to, struct links *from);
void links_close(struct links *links);
/* Leaves the wait, which can be 0.1 s, to a thread. */
void links_close_later(struct links *links);
/* Call it before exit, which would interrupt those threads; the kernel then leaks their probes. */
void links_await_closes(void);
