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

#define WORKERS 3

/* How a run differs from a healthy one. Zero is healthy. */
struct fault {
    const char *name;
    void *(*neighbour)(void *); /* runs beside the workers, with no markers */
    bool shares_cache, has_one_cpu, never_misses;
    int requests; /* at a steady rate, or 0 for a short burst */
    int extra_encode_us;
    int unlucky; /* the request that the next two concern */
    bool is_poster;
    int stall_us;
};

static int requests[2], replies[2];
static struct fault fault;
static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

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

/* Holds the cache's lock through slow I/O, for which a sleep stands in. */
__attribute__((noinline)) static void flush_cache(void)
{
    TRACEBPF_SCOPE("flush");
    pthread_mutex_lock(&cache_lock);
    usleep(40000);
    pthread_mutex_unlock(&cache_lock);
}

static void *run_flusher(void *unused)
{
    prctl(PR_SET_NAME, "flusher");
    usleep(500000);
    flush_cache();
    return unused;
}

__attribute__((noinline)) static void look_up_cache(void)
{
    pthread_mutex_lock(&cache_lock);
    compute(10);
    pthread_mutex_unlock(&cache_lock);
}

static void *hog_cpu(void *unused)
{
    prctl(PR_SET_NAME, "indexer");
    compute(10000000);
    return unused;
}

static const struct fault faults[] = {
    {"lock", .neighbour = run_flusher, .shares_cache = true, .requests = 200},
    {"hog", .neighbour = hog_cpu, .has_one_cpu = true, .never_misses = true, .requests = 200},
    {"huge", .never_misses = true, .requests = 200, .unlucky = 107, .is_poster = true},
    {"slow-encode", .extra_encode_us = 1800},
    {"stall", .requests = 600, .unlucky = 307, .stall_us = 80000},
    {"hang", .requests = 600, .unlucky = 307, .stall_us = 4000000},
};

static bool choose_fault(int argc, char **argv)
{
    for (size_t i = 0; argc == 3 && i < sizeof faults / sizeof *faults; i++) {
        if (strcmp(argv[1], "--fault") == 0 && strcmp(argv[2], faults[i].name) == 0)
            fault = faults[i];
    }
    return argc == 1 || fault.name;
}

static int plant_fault(void)
{
    pthread_t thread;
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return (fault.has_one_cpu && sched_setaffinity(0, sizeof one, &one)) ||
           (fault.neighbour && pthread_create(&thread, NULL, fault.neighbour, NULL));
}

static void load(int id)
{
    bool misses = id % 5 == 2 && !fault.never_misses;

    TRACEBPF_SCOPE_EX("load", "io", misses ? "cache miss" : "cache hit");
    if (fault.shares_cache)
        look_up_cache();
    usleep(fault.stall_us && id == fault.unlucky ? fault.stall_us : misses ? 6000 : 700);
}

/* Unlike compute(), it seldom reads the clock, so that samples find it here. */
__attribute__((noinline)) static void scale_rows(long microseconds)
{
    for (long end = now_us() + microseconds; now_us() < end;) {
        for (volatile int pixel = 0; pixel < 2000; pixel++)
            continue;
    }
}

static void resize(int id)
{
    bool is_huge = fault.is_poster && id == fault.unlucky;

    TRACEBPF_FUNCTION();
    TRACEBPF_ARG_INT("width", is_huge ? 10240 : 160 << id % 3);
    for (int tile = 0; tile < (is_huge ? 64 : 2 + id % 3); tile++) {
        TRACEBPF_SCOPE("tile");
        scale_rows(500);
    }
}

static void make_thumbnail(int id)
{
    TRACEBPF_SCOPE("thumbnail");
    TRACEBPF_FLOW_IN(id);
    load(id);
    resize(id);
    TRACEBPF_BEGIN("encode");
    compute(900 + fault.extra_encode_us);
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

    if (!choose_fault(argc, argv)) {
        fputs("usage: demo [--fault lock|hog|huge|slow-encode|stall|hang]\n", stderr);
        return 2;
    }
    int count = fault.requests ? fault.requests : 12;
    if (pipe(requests) || pipe(replies))
        return 1;
    if (fork() == 0)
        return run_workers();
    prctl(PR_SET_NAME, "server");
    close(replies[1]);
    if (pthread_create(&replier, NULL, send_replies, NULL))
        return 1;
    for (int id = 0; id < count && accept_request(id) == 0; id++)
        usleep(fault.requests ? 10000 : 1500);
    close(requests[1]);
    pthread_join(replier, NULL);
    wait(&status);
    printf("Served %d requests.\n", count);
    return status != 0;
}
