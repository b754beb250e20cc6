#include "loader/attach/membership.h"

#include "lib/base/units.h"
#include "loader/os/proc.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SWEEP_EVERY (50 * MILLISECOND)
#define TARGETS_PER_SWEEP 512

/* Fields of /proc/PID/stat, and one of its flags. */
#define STAT_NAME 2
#define STAT_FLAGS 9
#define STAT_THREADS 20
#define PF_EXITING 4

struct family_search {
    const struct program *program;
    bool add;
    size_t found;
};

bool family_add(const struct program *program, pid_t pid)
{
    struct process_info info;

    if (!program_request(program, CONTROL_ADD, pid))
        return false;
    /* The kernel side removes a target on its exit, unless that has already happened. */
    if (proc_info(pid, &info))
        return true;
    program_request(program, CONTROL_REMOVE, pid);
    return false;
}

static void visit(void *context, pid_t pid)
{
    struct family_search *search = context;
    struct process_info info;

    if (!program_is_target(search->program, pid, NULL) && proc_info(pid, &info) &&
        program_is_target(search->program, info.parent, NULL))
        search->found += !search->add || family_add(search->program, pid);
}

void family_add_descendants(const struct program *program)
{
    struct family_search search = {program, true, 0};

    /* A child may be listed before its parent, or fork while we look. */
    do {
        search.found = 0;
        proc_each(visit, &search);
    } while (search.found);
}

size_t family_count_outsiders(const struct program *program)
{
    struct family_search search = {program, false, 0};

    proc_each(visit, &search);
    return search.found;
}

static bool has_exited(pid_t pid)
{
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);

    /* The last two mean that the number is now a thread's. */
    if (fd < 0)
        return errno == ESRCH || errno == EINVAL || errno == ENOENT;
    bool exited = poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1;
    close(fd);
    return exited;
}

void exits_sweep(struct exit_sweep *sweep, const struct program *program)
{
    uint64_t now = clock_now();
    struct traced_process state;
    uint32_t pid;

    if (now - sweep->time < SWEEP_EVERY)
        return;
    sweep->time = now;
    if (!program_skipped_exits(program))
        return;
    for (int i = 0; i < TARGETS_PER_SWEEP; i++) {
        if (bpf_map_get_next_key(program->processes, sweep->last_pid ? &sweep->last_pid : NULL,
                                 &pid)) {
            sweep->last_pid = 0;
            return;
        }
        /* The serial number comes first, so that a new process with this PID is left alone. */
        if (program_is_target(program, (pid_t)pid, &state) && has_exited((pid_t)pid))
            program_notify(program, CONTROL_EXITED, (pid_t)pid, state.serial);
        else
            sweep->last_pid = pid;
    }
}

/* Whether the only thread of the process is on its way out, and not yet a zombie. */
static bool is_exiting(pid_t pid)
{
    char stat[1024];
    unsigned long fields[STAT_THREADS + 1] = {0};

    char *rest =
        read_small_file(proc_path(pid, "stat").text, stat, sizeof stat) ? strrchr(stat, ')') : NULL;
    for (int number = STAT_NAME; rest && number <= STAT_THREADS; number++)
        fields[number] = strtoul(strsep(&rest, " "), NULL, 10);
    return fields[STAT_FLAGS] & PF_EXITING && fields[STAT_THREADS] <= 1;
}

void exits_note_leader(const struct program *program, pid_t pid, uint64_t time)
{
    if (program_is_target(program, pid, NULL) && program_skipped_exits(program) &&
        !is_exiting(pid) && !has_exited(pid))
        program_notify(program, CONTROL_LEADER_EXITED, pid, time);
}
