/*
 * A thread pool with a queue, and one worker. The client waits for each request, which takes 1 ms.
 * Before two of them it queues a long job of another kind.
 */
#include <tracebpf.h>

#include <pthread.h>
#include <unistd.h>

#define REQUESTS 200
#define BACKUP (-1)

static int jobs[2], answers[2];

static void handle(int id)
{
    TRACEBPF_SCOPE("handle");
    TRACEBPF_FLOW_IN(id);
    usleep(1000);
}

static void *work(void *unused)
{
    for (int id; read(jobs[0], &id, sizeof id) == sizeof id;) {
        if (id == BACKUP) {
            TRACEBPF_SCOPE("backup");
            usleep(400000);
            continue;
        }
        handle(id);
        if (write(answers[1], &id, sizeof id) < 0)
            break;
    }
    return unused;
}

static int submit(int id)
{
    TRACEBPF_SCOPE("submit");
    TRACEBPF_FLOW_OUT(id);
    return write(jobs[1], &id, sizeof id) < 0;
}

static int request(int id)
{
    TRACEBPF_SCOPE("request");
    TRACEBPF_ARG_INT("id", id);
    return submit(id) || read(answers[0], &id, sizeof id) != sizeof id;
}

int main(void)
{
    pthread_t worker;

    if (pipe(jobs) || pipe(answers) || pthread_create(&worker, NULL, work, NULL))
        return 1;
    for (int id = 0; id < REQUESTS; id++) {
        if ((id % 100 == 50 && write(jobs[1], &(int){BACKUP}, sizeof id) < 0) || request(id))
            return 1;
    }
    close(jobs[1]);
    return pthread_join(worker, NULL);
}
