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

void witness_start(struct witness *witness)
{
    int ends[2] = {-1, -1};

    witness->pid = -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0)
        witness->pid = helper_fork("tbpf-witness", &ends[1], 1);
    if (witness->pid == 0)
        answer_questions(ends[1]);
    close_fd(&ends[1]);
    witness->socket = ends[0];
}

bool witness_saw(const struct witness *witness, int signal)
{
    bool seen = false;

    if (witness->pid <= 0 || send(witness->socket, &signal, sizeof signal, MSG_NOSIGNAL) < 0)
        return false;
    kill(witness->pid, SIGCONT); /* It may have been stopped with the group. */
    return TEMP_FAILURE_RETRY(read(witness->socket, &seen, sizeof seen)) > 0 && seen;
}

void witness_stop(struct witness *witness)
{
    close_fd(&witness->socket);
    if (witness->pid > 0) {
        kill(witness->pid, SIGKILL);
        child_wait(witness->pid);
    }
    witness->pid = -1;
}
