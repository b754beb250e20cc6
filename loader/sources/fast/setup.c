#include "loader/sources/fast/setup.h"

#include "lib/base/units.h"
#include "loader/os/proc.h"
#include "loader/os/system.h"
#include "loader/sources/fast/pool.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIFE (2 * SECOND)
#define STACK_SIZE 65536
#define LOOK_EVERY_US 1000

/*
 * A forked child inherits the semaphore. Under file-wide links BPF sees it ask. Otherwise only a
 * perf uprobe will do, which the kernel takes out of the child as soon as it passes the door.
 */
static int raise_semaphore(struct invitation *invitation, struct links *links)
{
    const struct program *program = invitation->program;
    bool multi = program->features.multi && invitation->request.wide &&
                 invitation->task == (pid_t)invitation->request.pid;

    return links_attach(links, &(struct link_request){.program = multi ? program->on_door : -1,
                                                      .file = invitation->door.fd,
                                                      .pid = invitation->task,
                                                      .multi = multi,
                                                      .count = 1,
                                                      .offsets = &invitation->door.offset,
                                                      .semaphores = &invitation->door.semaphore,
                                                      .cookies = &(uint64_t){0}});
}

/* Runs in a process that shares our memory but is not stopped with us, so it must take no lock. */
static int hold_open(void *argument)
{
    struct invitation *invitation = argument;
    volatile struct shared *shared = invitation->program->shared;
    uint32_t holds = shared->holds;
    int link = -1;

    prctl(PR_SET_NAME, "tbpf-invite");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    __sync_fetch_and_add(&shared->inviting, 1);
    invitation->error = raise_semaphore(invitation, &(struct links){&link, 0, 1});
    invitation->raised_at = clock_now();
    while (!invitation->error && !invitation->withdrawn && shared->holds == holds &&
           clock_now() < invitation->raised_at + LIFE)
        usleep(LOOK_EVERY_US);
    close_fd(&link);
    __sync_fetch_and_sub(&shared->inviting, 1);
    return 0;
}

static pid_t live_task(const struct invitation *invitation)
{
    struct traced_process state;
    struct process_info info;
    pid_t pid = (pid_t)invitation->request.pid;

    if (!program_is_target(invitation->program, pid, &state) ||
        state.serial != invitation->request.process)
        return 0;
    return proc_info(pid, &info) && info.leader_exited ? (pid_t)invitation->request.tid : pid;
}

static void *run(void *argument)
{
    struct invitation *invitation = argument;
    _Alignas(16) char stack[STACK_SIZE];

    invitation->task = live_task(invitation);
    if (!invitation->task) {
        invitation->error = -ESRCH;
    } else if (pool_count(invitation->task) >= MAX_POOLS_A_PROCESS) {
        invitation->error = -EDQUOT;
    } else {
        int child = clone(hold_open, stack + sizeof stack, CLONE_VM | CLONE_FILES, invitation);

        /* Not waitpid(), which would use the thread-local data that the child has borrowed. */
        if (child < 0)
            invitation->error = -errno;
        else
            syscall(SYS_wait4, child, NULL, __WALL, NULL);
    }
    invitation->over = true;
    return NULL;
}

void invitation_send(struct invitation *invitation, const struct program *program,
                     const struct request_record *request, struct door door)
{
    *invitation = (struct invitation){.program = program, .request = *request, .door = door};
    if (thread_start(&invitation->thread, run, invitation)) {
        close_fd(&invitation->door.fd);
        invitation->program = NULL;
    }
}

int invitation_end(struct invitation *invitation)
{
    if (!invitation->program)
        return 0;
    invitation->withdrawn = true;
    pthread_join(invitation->thread, NULL);
    close_fd(&invitation->door.fd);
    invitation->program = NULL;
    return invitation->error;
}
