#include "lib/base/wait_status.h"

#include <stdio.h>
#include <string.h>

struct ending_text wait_status_describe(int status)
{
    const char *name = sigabbrev_np(WTERMSIG(status));
    struct ending_text ending;

    if (!WIFSIGNALED(status))
        snprintf(ending.text, sizeof ending.text, "exited with status %d", WEXITSTATUS(status));
    else if (name)
        snprintf(ending.text, sizeof ending.text, "was killed by SIG%s%s", name,
                 WCOREDUMP(status) ? " (core dumped)" : "");
    else
        snprintf(ending.text, sizeof ending.text, "was killed by signal %d", WTERMSIG(status));
    return ending;
}
