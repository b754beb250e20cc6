/*
 * A small thumbnail service for `make demo`: a server process, and a worker process with threads.
 * `--fault NAME` plants a fault for the manual's examples to find.
 */
#include <tracebpf.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REQUESTS 12
#define WORKERS 3
#define UNLUCKY_REQUEST 7

/* With --fault stall or hang, it serves for some seconds, and one request waits for the disk. */
#define LONG_RUN 600
#define STALLED_REQUEST 307

static int requests[2], replies[2];
static const char *fault = "";
static int stall_us;
static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

static bool has_fault(const char *name)
{
    return strcmp(fault, name) == 0;
}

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

/* Fault "lock": a thread with no markers holds the cache's lock through slow I/O. */
static void *flush_cache(void *unused)
{
    prctl(PR_SET_NAME, "flusher");
    usleep(10000);
    pthread_mutex_lock(&cache_lock);
    usleep(40000);
    pthread_mutex_unlock(&cache_lock);
    return unused;
}

__attribute__((noinline)) static void look_up_cache(void)
{
    pthread_mutex_lock(&cache_lock);
    compute(10);
    pthread_mutex_unlock(&cache_lock);
}

/* Fault "hog": the workers are confined to one CPU, where another thread never rests. */
static void *hog_cpu(void *unused)
{
    prctl(PR_SET_NAME, "indexer");
    compute(10000000);
    return unused;
}

static int plant_fault(void)
{
    pthread_t thread;
    cpu_set_t one;

    if (has_fault("lock"))
        return pthread_create(&thread, NULL, flush_cache, NULL);
    if (!has_fault("hog"))
        return 0;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) || pthread_create(&thread, NULL, hog_cpu, NULL);
}

static void load(int id)
{
    TRACEBPF_SCOPE_EX("load", "io", id % 5 == 2 ? "cache miss" : "cache hit");
    if (has_fault("lock"))
        look_up_cache();
    usleep(id == STALLED_REQUEST ? stall_us : id % 5 == 2 ? 6000 : 700);
}

static void resize(int id)
{
    /* Fault "huge": one request asks for a poster. */
    bool is_huge = has_fault("huge") && id == UNLUCKY_REQUEST;

    TRACEBPF_FUNCTION();
    TRACEBPF_ARG_INT("width", is_huge ? 10240 : 160 << id % 3);
    for (int tile = 0; tile < (is_huge ? 64 : 2 + id % 3); tile++) {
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
    compute(has_fault("slow-encode") ? 2700 : 900);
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
    if (plant_fault())
        return 1;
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

int main(int argc, char **argv)
{
    pthread_t replier;
    int status = 1;

    if (argc == 3 && strcmp(argv[1], "--fault") == 0)
        fault = argv[2];
    if (argc > 1 && !has_fault("lock") && !has_fault("hog") && !has_fault("huge") &&
        !has_fault("slow-encode") && !has_fault("stall") && !has_fault("hang")) {
        fputs("usage: demo [--fault lock|hog|huge|slow-encode|stall|hang]\n", stderr);
        return 2;
    }
    stall_us = has_fault("stall") ? 80000 : has_fault("hang") ? 4000000 : 0;
    int count = stall_us ? LONG_RUN : REQUESTS;
    if (pipe(requests) || pipe(replies))
        return 1;
    if (fork() == 0)
        return run_workers();
    prctl(PR_SET_NAME, "server");
    close(replies[1]);
    if (pthread_create(&replier, NULL, send_replies, NULL))
        return 1;
    for (int id = 0; id < count && accept_request(id) == 0; id++)
        usleep(stall_us ? 10000 : 1500);
    close(requests[1]);
    pthread_join(replier, NULL);
    wait(&status);
    printf("Served %d requests.\n", count);
    return status != 0;
}
