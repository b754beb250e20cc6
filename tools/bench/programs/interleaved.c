/*
 * Usage: interleaved REQUESTS. 64 threads each serve so many, and give up the CPU after each
 * marker. So the ring's records alternate among threads, as they do on a machine with that many
 * CPUs.
 */
#include "workload.h"

#include <pthread.h>
#include <sched.h>
#include <tracebpf.h>

#define THREADS 64
#define SPANS_A_REQUEST 4

static uint64_t requests;

static void parse(void)
{
    TRACEBPF_BEGIN("parse");
    sched_yield();
    TRACEBPF_END();
    sched_yield();
}

static void *serve(void *unused)
{
    for (uint64_t i = 0; i < requests; i++) {
        TRACEBPF_BEGIN("span_request");
        sched_yield();
        for (int part = 1; part < SPANS_A_REQUEST; part++)
            parse();
        TRACEBPF_END();
        sched_yield();
    }
    return unused;
}

static void serve_all(uint64_t spans)
{
    pthread_t threads[THREADS];

    requests = spans / THREADS / SPANS_A_REQUEST;
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, serve, NULL))
            errx(1, "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    return time_pairs(serve_all, number_argument(argc, argv, 1) * THREADS * SPANS_A_REQUEST);
}
