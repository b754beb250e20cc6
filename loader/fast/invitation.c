#include "loader/fast/invitation.h"

#include "lib/base/units.h"
#include "loader/fast/pool.h"
#include "loader/probes/proc.h"
#include "loader/system.h"

#include <errno.h>
#include <unistd.h>

#define LIFE (2 * SECOND)
#define LOOK_EVERY_US 1000

/*
 * A forked child inherits the semaphore. Under file-wide links BPF sees it ask. Otherwise only a
 * perf uprobe will do, which the kernel takes out of the child as soon as it passes the door.
 */
static int raise_semaphore(struct invitation *invitation, struct links *links, pid_t task)
{
    const struct program *program = invitation->program;
    bool multi = program->features.multi && invitation->request.wide &&
                 task == (pid_t)invitation->request.pid;

    if (pool_count(task) >= MAX_POOLS_A_PROCESS)
        return -EDQUOT;
    return links_attach(links, &(struct link_request){.program = multi ? program->on_door : -1,
                                                      .file = invitation->door.fd,
                                                      .pid = task,
                                                      .multi = multi,
                                                      .count = 1,
                                                      .offsets = &invitation->door.offset,
                                                      .semaphores = &invitation->door.semaphore,
                                                      .cookies = &(uint64_t){0}});
}

static pid_t live_task(const struct invitation *invitation)
{
    struct process_state state;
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
    volatile struct shared *shared = invitation->program->shared;
    uint32_t holds = shared->holds;
    pid_t task = live_task(invitation);
    struct links links = {0};

    __sync_fetch_and_add(&shared->inviting, 1);
    invitation->error = task ? raise_semaphore(invitation, &links, task) : -ESRCH;
    invitation->raised_at = clock_now();
    while (!invitation->error && !invitation->withdrawn && shared->holds == holds &&
           clock_now() < invitation->raised_at + LIFE)
        usleep(LOOK_EVERY_US);
    links_close(&links);
    __sync_fetch_and_sub(&shared->inviting, 1);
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
