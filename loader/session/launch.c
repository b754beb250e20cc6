#include "loader/session/launch.h"

#include "loader/os/log.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"
#include "loader/session/inject.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127
#define TEND_MILLISECONDS 100
#define ANNOUNCE_MILLISECONDS 150

/* What the child tells us: once when it is ready, and again only if exec fails. */
struct word {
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

/* The first word commits us; the second only keeps our output after the tracer's first line. */
static bool await_release(int socket)
{
    char word;

    if (read(socket, &word, 1) != 1)
        return false;
    if (poll(&(struct pollfd){socket, POLLIN, 0}, 1, ANNOUNCE_MILLISECONDS) > 0)
        recv(socket, &word, 1, 0);
    return true;
}

static void run_child(int socket, const struct launch *launch, const struct identity *user,
                      bool wants_mounts)
{
    char **command = launch->command;
    struct word word = {.own_mounts = wants_mounts && unshare(CLONE_NEWNS) == 0};

    if (launch->prints_to_stderr && dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        close(STDOUT_FILENO);
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
    word.user_error = -identity_become(user);
    word.command_error = find_command(command[0], word.path);
    word.inject_failed = !word.user_error && launch->injection && !inject_apply(launch->injection);
    if (send(socket, &word, sizeof word, MSG_NOSIGNAL) > 0 && await_release(socket) &&
        !word.user_error && !word.inject_failed) {
        execvp(word.path, command);
        word.command_error = errno;
        send(socket, &word, sizeof word, MSG_NOSIGNAL);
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

static int hear_child(struct launch *launch, int fork_error, struct word *word)
{
    if (fork_error || read(launch->socket, word, sizeof *word) != sizeof *word) {
        log_error("cannot start a process: %s", strerror(fork_error ? -fork_error : ECHILD));
        return EXIT_TRACING_FAILED;
    }
    if (word->user_error) {
        log_error("cannot run the command as that user: %s; use sudo", strerror(word->user_error));
        return EXIT_TRACING_FAILED;
    }
    if (word->inject_failed)
        return EXIT_TRACING_FAILED;
    memcpy(launch->path, word->path, sizeof launch->path);
    return word->command_error ? explain_command_error(launch->command[0], word->command_error) : 0;
}

int launch_prepare(struct launch *launch, char **command, const struct identity *user)
{
    struct word word = {0};

    launch->command = command;
    launch->injection = launch->inject ? inject_find(launch->inject) : NULL;
    if (launch->inject && !launch->injection)
        return EXIT_TRACING_FAILED;
    int fanotify = gate_permit();
    int status = hear_child(launch, fork_child(launch, user, &fanotify), &word);
    if (status == 0 && word.own_mounts)
        gate_start(&launch->gate, fanotify, launch->pid);
    else
        close_fd(&fanotify);
    if (status == 0)
        sentinel_start(&launch->sentinel);
    if (status == 0 && word.own_mounts)
        mounts_open(&launch->mounts, launch->pid);
    return status;
}

void launch_commit(const struct launch *launch)
{
    send(launch->socket, "", 1, MSG_NOSIGNAL);
}

int launch_release(struct launch *launch)
{
    struct word word;

    if (launch->gate.socket < 0)
        log_info(
            "Without CAP_SYS_ADMIN and fanotify, programs and libraries that the command loads "
            "later are attached a moment late.");
    send(launch->socket, "", 1, MSG_NOSIGNAL);
    ssize_t size = TEMP_FAILURE_RETRY(read(launch->socket, &word, sizeof word));
    close_fd(&launch->socket);
    return size == sizeof word ? explain_command_error(launch->command[0], word.command_error) : 0;
}

void launch_tend(struct launch *launch)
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
    for (launch_tend(launch); launch->pid > 0 && !launch->exited; launch_tend(launch))
        poll(NULL, 0, TEND_MILLISECONDS);
    sentinel_stop(&launch->sentinel);
    mounts_compare(&launch->mounts);
    mounts_close(&launch->mounts);
}
