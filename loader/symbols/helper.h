/* tbpf-symbols: a process with no privileges, which runs libdw and the demanglers on hostile bytes.
 */
#ifndef LOADER_SYMBOLS_HELPER_H
#define LOADER_SYMBOLS_HELPER_H

#include "lib/base/text.h"

#include <stdio.h>
#include <sys/types.h>

#define HELPER_NAME "tbpf-symbols"
#define HELPER_FDS 3          /* in one request */
#define MAX_HELPER_FILES 1024 /* whose descriptors it can keep */

/* Starts zeroed. The process starts with the first request, and dies with that request's thread. */
struct helper {
    pid_t pid;
    int socket;
    char *reply; /* the last one, and a NUL after it; as untrusted as the files */
    size_t reply_size;
};

/* Runs in the helper. It must dup() any descriptor that it keeps. */
typedef void helper_job(struct text request, const int fds[HELPER_FDS], FILE *reply);

/* An unused descriptor is -1. Returns 0, or stops the helper and returns a negative errno. */
int helper_run(struct helper *helper, helper_job *job, struct text request,
               const int fds[HELPER_FDS], uint64_t deadline);
void helper_stop(struct helper *helper);
/* Completes "tbpf-symbols ...". */
const char *helper_failure(int error);

/* The program's main function when it is started as HELPER_NAME. */
int helper_main(void);

#endif
