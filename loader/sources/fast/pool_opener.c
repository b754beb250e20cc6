#include "loader/sources/fast/pool_opener.h"

#include "loader/os/system.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

static bool run_errand(struct errand *errand, pid_t task)
{
    const struct request_record *request = &errand->request;

    errand->error = request->home ? pool_open(&errand->pool, task, request->home)
                                  : pool_give_verdict(task, request->candidate, errand->vdso_clock);
    return errand->error != -ENOENT && errand->error != -ESRCH;
}

static void *serve(void *argument)
{
    int socket = (int)(intptr_t)argument;
    struct errand errand;

    while (recv(socket, &errand, sizeof errand, 0) == sizeof errand) {
        /* Either the main thread or the one that asked may have exited. */
        if (!run_errand(&errand, (pid_t)errand.request.pid) &&
            errand.request.tid != errand.request.pid)
            run_errand(&errand, (pid_t)errand.request.tid);
        if (send(socket, &errand, sizeof errand, MSG_NOSIGNAL) < 0 && errand.pool)
            pool_close(errand.pool);
    }
    close(socket);
    return NULL;
}

int porter_start(void)
{
    pthread_t thread;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -errno;
    int error = thread_start(&thread, serve, (void *)(intptr_t)ends[1]);
    if (error) {
        close(ends[0]);
        close(ends[1]);
        return error;
    }
    pthread_detach(thread);
    return ends[0];
}

bool porter_send(int porter, const struct errand *errand)
{
    return send(porter, errand, sizeof *errand, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof *errand;
}

bool porter_receive(int porter, struct errand *errand)
{
    return recv(porter, errand, sizeof *errand, MSG_DONTWAIT) == sizeof *errand;
}
