#include "lib/base/units.h"
#include "loader/os/proc.h"
#include "loader/os/system.h"
#include "loader/sources/fast/clients.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SETUP_TIMEOUT (2 * SECOND)
#define STACK_SIZE 65536
#define POLL_EVERY_US 1000

/*
 * A forked child inherits the raised semaphore. Under file-wide links, BPF sees the child's
 * requests and can hold it back. Otherwise it takes a perf uprobe, which the kernel removes from
 * the child, semaphore and all, at the child's first hit.
 */
static int raise_semaphore(struct setup *setup, struct links *links)
{
    const struct program *program = setup->program;
    bool multi =
        program->features.multi && setup->request.wide && setup->task == (pid_t)setup->request.pid;

    return links_attach(links, &(struct link_request){.program = multi ? program->on_setup : -1,
                                                      .file = setup->setup_probe.fd,
                                                      .pid = setup->task,
                                                      .multi = multi,
                                                      .count = 1,
                                                      .offsets = &setup->setup_probe.offset,
                                                      .semaphores = &setup->setup_probe.semaphore,
                                                      .cookies = &(uint64_t){0}});
}

/* Runs in a process that shares our memory but is not stopped with us, so it must take no lock. */
static int hold_link(void *argument)
{
    struct setup *setup = argument;
    volatile struct shared *shared = setup->program->shared;
    uint32_t holds = shared->holds;
    int link = -1;

    prctl(PR_SET_NAME, "tbpf-setup");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    __sync_fetch_and_add(&shared->setups_under_way, 1);
    setup->error = raise_semaphore(setup, &(struct links){&link, 0, 1});
    setup->raised_at = clock_now();
    while (!setup->error && !setup->withdrawn && shared->holds == holds &&
           clock_now() < setup->raised_at + SETUP_TIMEOUT)
        usleep(POLL_EVERY_US);
    close_fd(&link);
    __sync_fetch_and_sub(&shared->setups_under_way, 1);
    return 0;
}

static pid_t live_task(const struct setup *setup)
{
    struct traced_process state;
    struct process_info info;
    pid_t pid = (pid_t)setup->request.pid;

    if (!program_is_target(setup->program, pid, &state) || state.serial != setup->request.process)
        return 0;
    return proc_info(pid, &info) && info.leader_exited ? (pid_t)setup->request.tid : pid;
}

static void *run(void *argument)
{
    struct setup *setup = argument;
    _Alignas(16) char stack[STACK_SIZE];

    setup->task = live_task(setup);
    if (!setup->task) {
        setup->error = -ESRCH;
    } else if (pool_count(setup->task) >= MAX_POOLS_A_PROCESS) {
        setup->error = -EDQUOT;
    } else {
        int child = clone(hold_link, stack + sizeof stack, CLONE_VM | CLONE_FILES, setup);

        /* Not waitpid(), which would use the thread-local data that the child has borrowed. */
        if (child < 0)
            setup->error = -errno;
        else
            syscall(SYS_wait4, child, NULL, __WALL, NULL);
    }
    setup->over = true;
    return NULL;
}

void setup_start(struct setup *setup, const struct program *program,
                 const struct approval_record *request, struct setup_probe setup_probe)
{
    *setup = (struct setup){.program = program, .request = *request, .setup_probe = setup_probe};
    if (thread_start(&setup->thread, run, setup)) {
        close_fd(&setup->setup_probe.fd);
        setup->program = NULL;
    }
}

int setup_end(struct setup *setup)
{
    if (!setup->program)
        return 0;
    setup->withdrawn = true;
    pthread_join(setup->thread, NULL);
    close_fd(&setup->setup_probe.fd);
    setup->program = NULL;
    return setup->error;
}
