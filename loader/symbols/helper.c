/*
 * The helper is the tracer's own executable, started afresh. A plain fork would not be safe among
 * threads, and would hand on the tracer's memory, with its mappings of BPF maps.
 */
#include "loader/symbols/helper.h"

#include "lib/base/units.h"
#include "loader/os/system.h"
#include "loader/symbols/image.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOBODY 65534
#define MAX_REPLY (128 * MIB)

struct helper_header {
    uintptr_t job; /* its distance from helper_main(), which is the same in both processes */
    size_t size;   /* of the request that follows */
    int fds[HELPER_FDS];
};

static void limit(int resource, rlim_t most)
{
    struct rlimit now;

    if (getrlimit(resource, &now) == 0 && most < now.rlim_max)
        setrlimit(resource, &(struct rlimit){most, most});
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), RETURN(SECCOMP_RET_ALLOW)

/* Without open(), libdw also cannot fall back on files that the tracer has not verified. */
static bool filter_system_calls(void)
{
    /* clang-format off */
    static struct sock_filter filter[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ, OWN_MACHINE | __AUDIT_ARCH_64BIT | __AUDIT_ARCH_LE, 1, 0),
        RETURN(SECCOMP_RET_KILL_PROCESS),
        LOAD(nr),
        ALLOW(recvmsg), ALLOW(recvfrom), ALLOW(sendto), ALLOW(pread64), ALLOW(fstat),
        ALLOW(newfstatat), ALLOW(dup), ALLOW(close), ALLOW(brk), ALLOW(mmap), ALLOW(mremap),
        ALLOW(munmap), ALLOW(futex), ALLOW(exit_group),
        RETURN(SECCOMP_RET_ERRNO | EPERM)};
    /* clang-format on */

    return !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){COUNT_OF(filter), filter});
}

static bool drop_privileges(void)
{
    struct __user_cap_header_struct version = {_LINUX_CAPABILITY_VERSION_3, 0};
    FILE *oom_score = fopen("/proc/self/oom_score_adj", "w");

    /* If memory runs out, the kernel is to kill the helper rather than a target. */
    if (oom_score) {
        fputs("1000", oom_score);
        fclose(oom_score);
    }
    /* So that it never preempts a target when it is woken. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    close_range(STDIN_FILENO + 1, ~0U, 0);
    limit(RLIMIT_DATA, GIB);
    limit(RLIMIT_AS, 32 * GIB); /* which also counts the mapped files */
    limit(RLIMIT_CPU, 600);
    limit(RLIMIT_NOFILE, HELPER_FDS * (MAX_HELPER_FILES + 2));
    limit(RLIMIT_FSIZE, 0);
    limit(RLIMIT_CORE, 0);
    /* These fail for a root that lacks CAP_SETUID, which the filter then confines just as well. */
    if (geteuid() == 0) {
        (void)!setgroups(0, NULL);
        (void)!setresgid(NOBODY, NOBODY, NOBODY);
        (void)!setresuid(NOBODY, NOBODY, NOBODY);
    }
    /* Not dumpable, so that other processes of its user cannot reach the files that it is given. */
    return !syscall(SYS_capset, &version, (struct __user_cap_data_struct[2]){0}) &&
           !prctl(PR_SET_DUMPABLE, 0) && !prctl(PR_SET_PDEATHSIG, SIGKILL) &&
           !prctl(PR_SET_NAME, HELPER_NAME) && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           filter_system_calls();
}

static bool serve_request(int socket)
{
    struct helper_header header;
    int fds[MAX_SENT_FDS];
    char *reply = NULL;
    size_t size;

    if (receive_with_fds(socket, &header, sizeof header, 0, fds) != sizeof header)
        return false;
    for (int i = 0, next = 0; i < HELPER_FDS; i++) {
        if (header.fds[i] >= 0 && (header.fds[i] = fds[next++]) < 0)
            return false;
    }

    char *request = malloc(header.size + 1);
    FILE *stream = open_memstream(&reply, &size);
    if (!request || !stream ||
        (header.size && recv(socket, request, header.size, MSG_WAITALL) != (ssize_t)header.size))
        _exit(EXIT_FAILURE);
    ((helper_job *)((uintptr_t)helper_main + header.job))((struct text){request, header.size},
                                                          header.fds, stream);
    bool sent = !ferror(stream) && !fclose(stream) && send(socket, &size, sizeof size, 0) > 0 &&
                send(socket, reply, size, 0) == (ssize_t)size;
    for (int i = 0; i < HELPER_FDS; i++)
        close_fd(&header.fds[i]);
    free(request);
    free(reply);
    return sent;
}

int helper_main(void)
{
    for (bool is_well = drop_privileges(); is_well;)
        is_well = serve_request(STDIN_FILENO);
    return EXIT_FAILURE;
}

/* In a session of its own it has no terminal, and with every signal blocked, no Ctrl-C. */
static int start(struct helper *helper)
{
    /* The environment may hold secrets, so the helper gets only what it may need to start. */
    char *libraries = getenv("LD_LIBRARY_PATH");
    char *environment[] = {libraries ? libraries - strlen("LD_LIBRARY_PATH=") : NULL, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return -errno;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    error = error ?: posix_spawn_file_actions_addclose(&actions, STDOUT_FILENO);
    error = error ?: posix_spawn_file_actions_addclose(&actions, STDERR_FILENO);
    if (!error)
        error = posix_spawn(&helper->pid, "/proc/self/exe", &actions, &attributes,
                            (char *[]){HELPER_NAME, NULL}, environment);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    helper->socket = ends[0];
    if (error)
        close(ends[0]);
    return -error;
}

static int transfer(int socket, short direction, char *data, size_t size, uint64_t deadline)
{
    for (ssize_t done; size; data += done, size -= (size_t)done) {
        int64_t left = (int64_t)(deadline - clock_now()) / (int64_t)MILLISECOND;

        if (poll(&(struct pollfd){socket, direction, 0}, 1, left > 0 ? (int)left : 0) == 0)
            return -ETIMEDOUT;
        done = direction == POLLIN ? recv(socket, data, size, MSG_DONTWAIT)
                                   : send(socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (done <= 0)
            return -EPIPE;
    }
    return 0;
}

static int receive_reply(struct helper *helper, uint64_t deadline)
{
    size_t size = 0;
    int error = transfer(helper->socket, POLLIN, (char *)&size, sizeof size, deadline);

    free(helper->reply);
    helper->reply = size <= MAX_REPLY ? calloc(1, size + 1) : NULL;
    helper->reply_size = size;
    return error
               ?: helper->reply ? transfer(helper->socket, POLLIN, helper->reply, size, deadline)
                                : -ENOMEM;
}

int helper_run(struct helper *helper, helper_job *job, struct text request,
               const int fds[HELPER_FDS], uint64_t deadline)
{
    struct helper_header header;
    int error = helper->pid ? 0 : start(helper);

    memset(&header, 0, sizeof header);
    header.job = (uintptr_t)job - (uintptr_t)helper_main;
    header.size = request.size;
    memcpy(header.fds, fds, sizeof header.fds);
    if (!error && !send_with_fds(helper->socket, &header, sizeof header, fds, HELPER_FDS))
        error = -EPIPE;
    error =
        error ?: transfer(helper->socket, POLLOUT, (char *)request.data, request.size, deadline);
    error = error ?: receive_reply(helper, deadline);
    if (error)
        helper_stop(helper);
    return error;
}

const char *helper_failure(int error)
{
    return error == -ETIMEDOUT ? "took too long" : error == -EPIPE ? "crashed" : "could not run";
}

static void reap(void *pid)
{
    child_wait(*(pid_t *)pid);
}

void helper_stop(struct helper *helper)
{
    if (helper->pid) {
        close(helper->socket);
        kill(helper->pid, SIGKILL);
        /* Even SIGKILL does not end a wait for a FUSE server. */
        run_with_timeout(reap, NULL, &helper->pid, sizeof helper->pid);
    }
    free(helper->reply);
    *helper = (struct helper){0};
}
