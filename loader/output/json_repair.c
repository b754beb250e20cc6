#include "loader/output/json_repair.h"

#include "loader/os/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static void keep(int pipe, const struct output *output, const volatile uint64_t *whole_to)
{
    char nothing;

    setsid(); /* Out of reach of a kill sent to the process group. */
    if (read(pipe, &nothing, 1) == 0 && *whole_to)
        output_restore(output->fd, *whole_to, output->trailer);
    _exit(0);
}

void keeper_start(struct keeper *keeper, struct output *output)
{
    int ends[2];

    if (!output->rewritable || !output->trailer || output->gzip)
        return;
    void *shared = mmap(NULL, sizeof *keeper->whole_to, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return;
    keeper->whole_to = output->whole_to = shared;
    if (pipe2(ends, O_CLOEXEC))
        return;
    keeper->pid = helper_fork("tbpf-keeper", (const int[]){ends[0], output->fd}, 2);
    if (keeper->pid == 0)
        keep(ends[0], output, shared);
    close(ends[0]);
    keeper->pipe = ends[1];
}

void keeper_dismiss(struct keeper *keeper)
{
    if (!keeper->whole_to)
        return;
    *keeper->whole_to = 0;
    if (keeper->pid)
        close(keeper->pipe);
    if (keeper->pid > 0)
        child_wait(keeper->pid);
    munmap((void *)keeper->whole_to, sizeof *keeper->whole_to);
    *keeper = (struct keeper){0};
}
