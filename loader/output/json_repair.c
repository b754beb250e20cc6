#include "loader/output/outputs.h"

#include "loader/os/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static void await_death(int pipe, const struct output *output, const volatile uint64_t *whole_to)
{
    char nothing;

    setsid(); /* Out of reach of a kill sent to the process group. */
    if (read(pipe, &nothing, 1) == 0 && *whole_to)
        output_restore(output->fd, *whole_to, output->trailer);
    _exit(0);
}

void repair_start(struct repair *repair, struct output *output)
{
    int ends[2];

    if (!output->rewritable || !output->trailer || output->gzip)
        return;
    void *shared = mmap(NULL, sizeof *repair->whole_to, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return;
    repair->whole_to = output->whole_to = shared;
    if (pipe2(ends, O_CLOEXEC))
        return;
    repair->pid = helper_fork("tbpf-repair", (const int[]){ends[0], output->fd}, 2);
    if (repair->pid == 0)
        await_death(ends[0], output, shared);
    close(ends[0]);
    repair->pipe = ends[1];
}

void repair_dismiss(struct repair *repair)
{
    if (!repair->whole_to)
        return;
    *repair->whole_to = 0;
    if (repair->pid)
        close(repair->pipe);
    if (repair->pid > 0)
        child_wait(repair->pid);
    munmap((void *)repair->whole_to, sizeof *repair->whole_to);
    *repair = (struct repair){0};
}
