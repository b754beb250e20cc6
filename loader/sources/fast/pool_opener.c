#include "loader/sources/fast/pool_opener.h"

#include "loader/os/system.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

static bool run_job(struct pool_job *job, pid_t task)
{
    const struct approval_record *request = &job->request;

    job->error = request->process_state
                     ? pool_open(&job->pool, task, request->process_state)
                     : pool_choose_state(task, request->candidate, job->vdso_clock);
    return job->error != -ENOENT && job->error != -ESRCH;
}

static void *serve(void *argument)
{
    int socket = (int)(intptr_t)argument;
    struct pool_job job;

    while (recv(socket, &job, sizeof job, 0) == sizeof job) {
        /* Either the main thread or the one that asked may have exited. */
        if (!run_job(&job, (pid_t)job.request.pid) && job.request.tid != job.request.pid)
            run_job(&job, (pid_t)job.request.tid);
        if (send(socket, &job, sizeof job, MSG_NOSIGNAL) < 0 && job.pool)
            pool_close(job.pool);
    }
    close(socket);
    return NULL;
}

int pool_opener_start(void)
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

bool pool_opener_send(int opener, const struct pool_job *job)
{
    return send(opener, job, sizeof *job, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof *job;
}

bool pool_opener_receive(int opener, struct pool_job *job)
{
    return recv(opener, job, sizeof *job, MSG_DONTWAIT) == sizeof *job;
}
