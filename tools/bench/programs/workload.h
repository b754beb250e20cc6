/*
 * How a workload talks to the driver: it prints "ready", waits for a line, fires, prints
 * "done MARKERS NANOSECONDS", and then stays alive until its input is closed. One that times pairs
 * fires again for each further line.
 */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SECOND UINT64_C(1000000000)
#define SPAN_NAME "handle_request"
#define BARRIER() __asm__ volatile("" ::: "memory")

static inline uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* For a program that shares its CPU, with the tracer or otherwise. */
static inline uint64_t cpu_time(void)
{
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t number_argument(int argc, char **argv, int index)
{
    uint64_t number = index < argc ? strtoull(argv[index], NULL, 10) : 0;

    if (!number)
        errx(2, "argument %d must be a positive number", index);
    return number;
}

static inline void await_go(void)
{
    puts("ready");
    fflush(stdout);
    if (getchar() == EOF)
        exit(1);
}

static inline void say_done(uint64_t markers, uint64_t elapsed)
{
    printf("done %" PRIu64 " %" PRIu64 "\n", markers, elapsed);
    fflush(stdout);
}

static inline int await_end(void)
{
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}

static inline int report_done(uint64_t markers, uint64_t elapsed)
{
    say_done(markers, elapsed);
    return await_end();
}

static inline int time_pairs(void (*loop)(uint64_t), uint64_t pairs)
{
    await_go();
    do {
        uint64_t begin = now();
        loop(pairs);
        say_done(2 * pairs, now() - begin);
    } while (getchar() != EOF);
    return 0;
}

#endif
