/* A file system that a user serves can take for ever to answer. */
#ifndef LOADER_OS_TIMEOUT_H
#define LOADER_OS_TIMEOUT_H

#include <stddef.h>

/*
 * Runs `work` on a copy of `job` in another thread, and copies the result back. Gives up after a
 * few seconds with -ETIMEDOUT; then `discard`, if not NULL, is passed the copy should it finish.
 * The job must not point to anything that the caller may free.
 */
int run_with_timeout(void (*work)(void *job), void (*discard)(void *job), void *job, size_t size);

#endif
