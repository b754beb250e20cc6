/* How a process ended, in words. */
#ifndef LIB_BASE_WAIT_STATUS_H
#define LIB_BASE_WAIT_STATUS_H

#include <sys/wait.h>

struct ending_text {
    char text[64];
};

/* "was killed by SIGSEGV (core dumped)", or "exited with status 3". */
struct ending_text wait_status_describe(int status);

#endif
