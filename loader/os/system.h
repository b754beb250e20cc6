/* Small services of the operating system that several parts need. */
#ifndef LOADER_OS_SYSTEM_H
#define LOADER_OS_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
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
struct fd_path {
    char text[32];
};
struct fd_path fd_path(int fd);

/* Starts a thread that leaves all signals to the main one. Returns 0 or a negative errno. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/*
 * Like fork(), for a helper that must outlive a signal to the tracer. The child takes `name`,
 * blocks every signal, and keeps only the listed descriptors. Call it before starting threads.
 */
pid_t helper_fork(const char *name, const int *keep, size_t count);

/* Waits for a child, through interruptions. Returns its wait status, or -1. */
int child_wait(pid_t pid);

#endif
