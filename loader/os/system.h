/* Small services of the operating system that several parts need. */
#pragma once

#include "lib/base/text.h"

#include <pthread.h>
#include <sys/stat.h>
#include <sys/types.h>

/* Declares a local label of inline assembly. On arm64, the GOT cannot tell such labels apart. */
#define FROM_ASSEMBLY extern __attribute__((visibility("hidden")))

/* The clock of BPF timestamps: CLOCK_MONOTONIC outside any time namespace. */
uint64_t clock_now(void);

/* Reads the start of a small file as a C string. */
bool read_small_file(const char *path, char *buffer, size_t size);

/* Visits each line of /proc/TASK/maps. Returns whether there was any, or a negative errno. */
int each_map_line(pid_t task, void (*visit)(void *context, char *line), void *context);

bool has_capability(int capability);

void raise_file_limit(void);

/* Closes `*fd` unless it is negative, and makes it so. */
void close_fd(int *fd);

/* A name for an open descriptor, for calls that take only paths. */
struct string fd_path(int fd);

/* "/proc/TASK/ENTRY" */
struct string proc_path(pid_t task, const char *entry);

/* As dirname() has it. */
struct string folder_of(const char *path);

/* Where a symbolic link leads, or an empty string. */
struct string link_target(const char *path);

static inline bool is_same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Starts a thread that leaves all signals to the main one. Returns 0 or a negative errno. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/*
 * Like fork(), for a helper that must outlive a signal to the tracer. The child takes `name`,
 * blocks every signal, and keeps only the listed descriptors. Call it before starting threads.
 */
pid_t helper_fork(const char *name, const int *keep, size_t count);

#define MAX_SENT_FDS 3
/* One message, without blocking. Negative descriptors are left out. */
bool send_with_fds(int socket, const void *data, size_t size, const int *fds, size_t count);
/* Returns as recvmsg() does. `fds` gets those that came, and then -1s. */
ssize_t receive_with_fds(int socket, void *data, size_t size, int flags, int fds[MAX_SENT_FDS]);

/* Tells a service manager such as systemd that we are ready, if one has asked for that. */
void notify_ready(void);

/* Waits for a child, through interruptions. Returns its wait status, or -1. */
int child_wait(pid_t pid);

/* A file system that a user serves can take for ever to answer. */

/*
 * Runs `work` on a copy of `job` in another thread, and copies the result back. Gives up after a
 * few seconds with -ETIMEDOUT; then `discard`, if not NULL, is passed the copy should it finish.
 * The job must not point to anything that the caller may free.
 */
int run_with_timeout(void (*work)(void *job), void (*discard)(void *job), void *job, size_t size);
