#include "loader/session/sentinel.h"

#include "loader/os/system.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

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

void sentinel_start(struct sentinel *sentinel)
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

bool sentinel_saw(const struct sentinel *sentinel, int signal)
{
    bool seen = false;

    if (sentinel->pid <= 0 || send(sentinel->socket, &signal, sizeof signal, MSG_NOSIGNAL) < 0)
        return false;
    kill(sentinel->pid, SIGCONT); /* It may have been stopped with the group. */
    return TEMP_FAILURE_RETRY(read(sentinel->socket, &seen, sizeof seen)) > 0 && seen;
}

void sentinel_stop(struct sentinel *sentinel)
{
    close_fd(&sentinel->socket);
    if (sentinel->pid > 0) {
        kill(sentinel->pid, SIGKILL);
        child_wait(sentinel->pid);
    }
    sentinel->pid = -1;
}
