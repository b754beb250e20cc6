/* Runs the helper's jobs in the fuzzer's own process, where their coverage counts. */
#include "loader/symbols/helper.h"

#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names. */
int __wrap_helper_run(struct helper *helper, helper_job *job, struct text request,
                      const int fds[HELPER_FDS], uint64_t deadline)
{
    (void)deadline;
    free(helper->reply);
    FILE *reply = open_memstream(&helper->reply, &helper->reply_size);
    job(request, fds, reply);
    return fclose(reply);
}

/* Some symbols take the real demangler years, and here no deadline would end that. */
char *__wrap_cplus_demangle(const char *symbol, int options)
{
    (void)options;
    return strdup(symbol + 2);
}
/* NOLINTEND(bugprone-reserved-identifier) */
