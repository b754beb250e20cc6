/* A small thumbnail service for `make demo`: a server process, and a worker process with threads.
 */
#include <tracebpf.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REQUESTS 12
#define WORKERS 3

static int requests[2], replies[2];

static long now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void compute(long microseconds)
{
    for (long end = now_us() + microseconds; now_us() < end;)
        continue;
}

static void load(int id)
{
    TRACEBPF_SCOPE_EX("load", "io", id % 5 == 2 ? "cache miss" : "cache hit");
    usleep(id % 5 == 2 ? 6000 : 700);
}

static void resize(int id)
{
    TRACEBPF_FUNCTION();
    TRACEBPF_ARG_INT("width", 160 << id % 3);
    for (int tile = 0; tile < 2 + id % 3; tile++) {
        TRACEBPF_SCOPE("tile");
        compute(500);
    }
}

static void make_thumbnail(int id)
{
    TRACEBPF_SCOPE("thumbnail");
    TRACEBPF_FLOW_IN(id);
    load(id);
    resize(id);
    TRACEBPF_BEGIN("encode");
    compute(900);
    TRACEBPF_END();
}

static void *work(void *name)
{
    int id;

    prctl(PR_SET_NAME, name);
    while (read(requests[0], &id, sizeof id) == sizeof id) {
        make_thumbnail(id);
        if (write(replies[1], &id, sizeof id) < 0)
            break;
    }
    return NULL;
}

static int run_workers(void)
{
    static char names[WORKERS][16] = {"worker 1", "worker 2", "worker 3"};
    pthread_t threads[WORKERS];

    prctl(PR_SET_NAME, "thumbnailer");
    close(requests[1]);
    for (int i = 0; i < WORKERS; i++) {
        if (pthread_create(&threads[i], NULL, work, names[i]))
            return 1;
    }
    for (int i = 0; i < WORKERS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}

static void count_in_flight(int change)
{
    static atomic_int in_flight;
    int now = atomic_fetch_add(&in_flight, change) + change;

    TRACEBPF_COUNTER("in flight", now);
}

static void *send_replies(void *unused)
{
    int id;

    prctl(PR_SET_NAME, "replies");
    while (read(replies[0], &id, sizeof id) == sizeof id) {
        TRACEBPF_SCOPE("reply");
        compute(300);
        TRACEBPF_ASYNC_END("request", id);
        count_in_flight(-1);
    }
    return unused;
}

static int accept_request(int id)
{
    TRACEBPF_SCOPE("accept");
    TRACEBPF_ASYNC_BEGIN("request", id);
    count_in_flight(+1);
    compute(600);
    TRACEBPF_FLOW_OUT(id);
    return write(requests[1], &id, sizeof id) < 0;
}

int main(void)
{
    pthread_t replier;
    int status = 1;

    if (pipe(requests) || pipe(replies))
        return 1;
    if (fork() == 0)
        return run_workers();
    prctl(PR_SET_NAME, "server");
    close(replies[1]);
    if (pthread_create(&replier, NULL, send_replies, NULL))
        return 1;
    for (int id = 0; id < REQUESTS && accept_request(id) == 0; id++)
        usleep(1500);
    close(requests[1]);
    pthread_join(replier, NULL);
    wait(&status);
    printf("Served %d requests.\n", REQUESTS);
    return status != 0;
}
