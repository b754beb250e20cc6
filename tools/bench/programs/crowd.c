/* Usage: crowd PROCESSES THREADS_EACH EVENTS_A_SECOND BURSTS. Every thread fires an equal share. */
#include "workload.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <tracebpf.h>
#include <unistd.h>

/* Waking for every pair would measure the scheduler. */
#define PAIRS_PER_BURST 5
/* Time for every thread to leave the barrier before the first is due. */
#define LEAD (SECOND / 2)
#define STACK_SIZE (256 * (size_t)1024)

static struct {
    pthread_barrier_t everyone;
    uint64_t threads, period, bursts, begin, end;
    _Atomic uint64_t places, fired, finished;
} * shared;

static void meet(void)
{
    pthread_barrier_wait(&shared->everyone);
}

static void sleep_until(uint64_t time)
{
    struct timespec until = {(time_t)(time / SECOND), (long)(time % SECOND)};

    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static void fire(void)
{
    /* Spread over the period, so that the load is even. */
    uint64_t phase = shared->places++ * shared->period / shared->threads;

    meet(); /* all exist */
    meet(); /* go */
    for (uint64_t burst = 0; burst < shared->bursts; burst++) {
        sleep_until(shared->begin + phase + burst * shared->period);
        for (int i = 0; i < PAIRS_PER_BURST; i++) {
            TRACEBPF_BEGIN("handle_request");
            TRACEBPF_END();
            shared->fired += 2;
        }
    }
    if (++shared->finished == shared->threads)
        shared->end = now();
}

static void *fire_and_stay(void *unused)
{
    fire();
    meet(); /* all have fired */
    return unused;
}

static void run_process(uint64_t threads)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    while (--threads) {
        if (pthread_create(&thread, &attributes, fire_and_stay, NULL))
            errx(1, "cannot start a thread");
    }
    fire_and_stay(NULL);
    pthread_exit(NULL);
}

static void share(uint64_t threads, uint64_t rate, uint64_t bursts)
{
    pthread_barrierattr_t attributes;

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        err(1, "mmap");
    shared->threads = threads;
    shared->period = threads * 2 * PAIRS_PER_BURST * SECOND / rate;
    shared->bursts = bursts;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->everyone, &attributes, (unsigned)threads + 1);
}

int main(int argc, char **argv)
{
    uint64_t processes = number_argument(argc, argv, 1);
    uint64_t threads_each = number_argument(argc, argv, 2);

    share(processes * threads_each, number_argument(argc, argv, 3), number_argument(argc, argv, 4));
    while (processes--) {
        pid_t pid = fork();
        if (pid < 0)
            err(1, "fork");
        if (pid == 0)
            run_process(threads_each);
    }
    meet();
    await_go();
    shared->begin = now() + LEAD;
    meet();
    meet();
    while (wait(NULL) > 0)
        continue;
    return report_done(shared->fired, shared->end - shared->begin);
}
