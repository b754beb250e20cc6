/* Processes and their code, as /proc shows them. */
#pragma once

#include "lib/base/text.h"

#include <sys/types.h>

/* An executable mapping of a file. */
struct mapping {
    pid_t pid;
    pid_t tid; /* a live thread: once the main one has exited, /proc/PID shows nothing */
    uint64_t start, end, offset;
    uint64_t device, inode;
    uint64_t generation; /* tells files with one inode number apart; or 0 */
    const char *path;    /* as the process sees it */
    uint64_t time;       /* when it was made, or 0 if unknown */
};

typedef void mapping_visitor(void *context, const struct mapping *mapping);

struct process_info {
    pid_t pid; /* differs from the id asked for if that is a thread's */
    pid_t parent;
    pid_t inner_pid; /* in its own PID namespace */
    uid_t user;      /* as whom it makes files */
    bool leader_exited;
    unsigned threads;
    char name[64];
};

/* Whether /proc belongs to our PID namespace; says so if not. */
bool proc_is_ours(void);

/* Fails for a process that is gone, or is only waiting to be reaped. */
bool proc_info(pid_t id, struct process_info *info);

/* Quick, and also true of one that waits to be reaped. */
bool proc_exists(pid_t pid);

/* Every process but our own. */
void proc_each(void (*visit)(void *context, pid_t pid), void *context);

/* The link in /proc that leads to the mapped file, even a deleted one. */
struct string proc_mapping_path(const struct mapping *mapping);

/* Returns 0 or a negative errno. */
int proc_each_mapping(pid_t pid, mapping_visitor *visit, void *context);
