#include "loader/session/launch.h"

#include "loader/os/log.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127
#define POLL_MILLISECONDS 100
#define ANNOUNCE_MILLISECONDS 150

static void answer_questions(int socket)
{
    int signal;

    while (read(socket, &signal, sizeof signal) == sizeof signal) {
        sigset_t asked;

        sigemptyset(&asked);
        sigaddset(&asked, signal);
        bool seen = sigtimedwait(&asked, NULL, &(struct timespec){0}) == signal;
        if (write(socket, &seen, sizeof seen) < 0)
            break;
    }
    _exit(0);
}

static void sentinel_start(struct sentinel *sentinel)
{
    int ends[2] = {-1, -1};

    sentinel->pid = -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0)
        sentinel->pid = helper_fork("tbpf-sentinel", &ends[1], 1);
    if (sentinel->pid == 0)
        answer_questions(ends[1]);
    close_fd(&ends[1]);
    sentinel->socket = ends[0];
}

/* Whether it has received the signal since it was last asked. */
static bool sentinel_saw(const struct sentinel *sentinel, int signal)
{
    bool seen = false;

    if (sentinel->pid <= 0 || send(sentinel->socket, &signal, sizeof signal, MSG_NOSIGNAL) < 0)
        return false;
    kill(sentinel->pid, SIGCONT); /* It may have been stopped with the group. */
    return TEMP_FAILURE_RETRY(read(sentinel->socket, &seen, sizeof seen)) > 0 && seen;
}

static void sentinel_stop(struct sentinel *sentinel)
{
    close_fd(&sentinel->socket);
    if (sentinel->pid > 0) {
        kill(sentinel->pid, SIGKILL);
        child_wait(sentinel->pid);
    }
    sentinel->pid = -1;
}

/* What the child sends us: once when it is ready, and again only if exec fails. */
struct child_status {
    int user_error, command_error;
    bool own_mounts;
    bool inject_failed; /* and the child has said why */
    char path[PATH_MAX];
};

static int check_executable(const char *path)
{
    struct stat status;

    if (stat(path, &status))
        return errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? EISDIR : EACCES;
    return access(path, X_OK) ? errno : 0;
}

/* As execvp() will, but before any output file is touched. Returns an errno. */
static int find_command(const char *name, char *path)
{
    const char *folders = getenv("PATH");
    int error = ENOENT;

    if (!*name || strchr(name, '/')) {
        snprintf(path, PATH_MAX, "%s", name);
        return check_executable(path);
    }
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        int size = (int)strcspn(folders, ":");

        snprintf(path, PATH_MAX, "%.*s/%s", size ? size : 1, size ? folders : ".", name);
        int problem = check_executable(path);
        if (!problem)
            return 0;
        if (problem == EACCES && access(path, F_OK) == 0)
            error = EACCES;
        folders += size;
        if (!*folders)
            return error;
    }
}

/* After the first byte the command will run; the second only keeps its output after ours. */
static bool await_release(int socket)
{
    char byte;

    if (read(socket, &byte, 1) != 1)
        return false;
    if (poll(&(struct pollfd){socket, POLLIN, 0}, 1, ANNOUNCE_MILLISECONDS) > 0)
        recv(socket, &byte, 1, 0);
    return true;
}

static void run_child(int socket, const struct launch *launch, const struct identity *user,
                      bool wants_mounts)
{
    char **command = launch->command;
    struct child_status child = {.own_mounts = wants_mounts && unshare(CLONE_NEWNS) == 0};

    if (launch->prints_to_stderr && dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        close(STDOUT_FILENO);
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
    child.user_error = -identity_become(user);
    child.command_error = find_command(command[0], child.path);
    child.inject_failed =
        !child.user_error && launch->injection && !inject_apply(launch->injection);
    if (send(socket, &child, sizeof child, MSG_NOSIGNAL) > 0 && await_release(socket) &&
        !child.user_error && !child.inject_failed) {
        execvp(child.path, command);
        child.command_error = errno;
        send(socket, &child, sizeof child, MSG_NOSIGNAL);
    }
    _exit(EXIT_TRACING_FAILED);
}

static int explain_command_error(const char *name, int error)
{
    bool is_missing = error == ENOENT || error == ENOTDIR;

    if (!is_missing)
        log_error("cannot execute %s: %s; check its permissions and format", name, strerror(error));
    else if (strchr(name, '/') && access(name, F_OK) == 0)
        log_error("cannot execute %s: its interpreter was not found; check its #! line", name);
    else if (strchr(name, '/'))
        log_error("command not found: %s; check the path", name);
    else
        log_error("command not found: %s; give its path, such as ./%s, as sudo changes PATH", name,
                  name);
    return is_missing ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

static int fork_child(struct launch *launch, const struct identity *user, int *fanotify)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -errno;
    launch->pid = fork();
    if (launch->pid == 0) {
        bool wants_mounts = *fanotify >= 0;
        close_fd(fanotify);
        close(ends[0]);
        run_child(ends[1], launch, user, wants_mounts);
    }
    close_fd(&ends[1]);
    launch->socket = ends[0];
    return launch->pid < 0 ? -errno : 0;
}

static int read_child_status(struct launch *launch, int fork_error, struct child_status *child)
{
    if (fork_error || read(launch->socket, child, sizeof *child) != sizeof *child) {
        log_error("cannot start a process: %s", strerror(fork_error ? -fork_error : ECHILD));
        return EXIT_TRACING_FAILED;
    }
    if (child->user_error) {
        log_error("cannot run the command as that user: %s; use sudo", strerror(child->user_error));
        return EXIT_TRACING_FAILED;
    }
    if (child->inject_failed)
        return EXIT_TRACING_FAILED;
    memcpy(launch->path, child->path, sizeof launch->path);
    return child->command_error ? explain_command_error(launch->command[0], child->command_error)
                                : 0;
}

int launch_prepare(struct launch *launch, char **command, const struct identity *user)
{
    struct child_status child = {0};

    launch->command = command;
    launch->injection = launch->inject ? inject_find(launch->inject) : NULL;
    if (launch->inject && !launch->injection)
        return EXIT_TRACING_FAILED;
    int fanotify = gate_permit();
    int status = read_child_status(launch, fork_child(launch, user, &fanotify), &child);
    if (status == 0 && child.own_mounts)
        gate_start(&launch->gate, fanotify, launch->pid);
    else
        close_fd(&fanotify);
    if (status == 0)
        sentinel_start(&launch->sentinel);
    if (status == 0 && child.own_mounts)
        mounts_open(&launch->mounts, launch->pid);
    return status;
}

void launch_commit(const struct launch *launch)
{
    send(launch->socket, "", 1, MSG_NOSIGNAL);
}

int launch_release(struct launch *launch)
{
    struct child_status child;

    if (launch->gate.socket < 0)
        log_info(
            "Without CAP_SYS_ADMIN and fanotify, programs and libraries that the command loads "
            "later are attached a moment late.");
    send(launch->socket, "", 1, MSG_NOSIGNAL);
    ssize_t size = TEMP_FAILURE_RETRY(read(launch->socket, &child, sizeof child));
    close_fd(&launch->socket);
    return size == sizeof child ? explain_command_error(launch->command[0], child.command_error)
                                : 0;
}

void launch_poll(struct launch *launch)
{
    int status;

    mounts_compare(&launch->mounts);
    if (launch->pid < 0 || launch->exited)
        return;
    for (int signal; (signal = signals_take());) {
        if (!sentinel_saw(&launch->sentinel, signal))
            kill(launch->pid, signal);
    }
    pid_t reaped = waitpid(launch->pid, &status, WNOHANG);
    launch->exited = reaped != 0;
    if (reaped > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGTRAP)
        log_warn("the command died of SIGTRAP; if it copies its own code, as to huge pages, it "
                 "has met a copy of a probe: switch that off, or attach with -p once it runs");
    if (reaped > 0) {
        launch->wait_status = status;
        launch->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    } else if (reaped < 0) {
        launch->status = EXIT_TRACING_FAILED;
    }
}

void launch_finish(struct launch *launch)
{
    free(launch->injection);
    close_fd(&launch->socket);
    gate_stop(&launch->gate);
    for (launch_poll(launch); launch->pid > 0 && !launch->exited; launch_poll(launch))
        poll(NULL, 0, POLL_MILLISECONDS);
    sentinel_stop(&launch->sentinel);
    mounts_compare(&launch->mounts);
    mounts_close(&launch->mounts);
}
