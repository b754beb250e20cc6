/*
 * Usage: waiter SCENE...
 * Spans that wait in known ways, each with what the kernel itself counted meanwhile as arguments.
 */
#include "warm_up.h"

#include <tracebpf.h>

#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MILLISECOND 1000000L
#define ROUNDS 5003
/* Stays in the stack under its own name. */
#define FRAME __attribute__((noinline))
#define AFTER_CALL() __asm__ volatile("")

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool held, over;
static int there[2], back[2];

static long read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

static struct rusage read_usage(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage;
}

/* The kernel's counts are taken just outside the span `name`, and just inside "outer". */
FRAME static void measure(const char *name, void (*act)(void))
{
    warm_up();
    TRACEBPF_BEGIN("outer");
    struct rusage before = read_usage();
    long cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
    TRACEBPF_BEGIN(name);
    act();
    TRACEBPF_END();
    cpu = read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu;
    struct rusage after = read_usage();
    long blocks = after.ru_nvcsw - before.ru_nvcsw;
    TRACEBPF_ARG_INT("kernel_cpu", cpu);
    TRACEBPF_ARG_INT("kernel_switches", blocks + after.ru_nivcsw - before.ru_nivcsw);
    TRACEBPF_ARG_INT("kernel_blocks", blocks);
    TRACEBPF_END();
}

static void spin(void)
{
    long end = read_clock(CLOCK_THREAD_CPUTIME_ID) + 400 * MILLISECOND;

    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end)
        continue;
}

FRAME static void nap(void)
{
    usleep(100000);
    AFTER_CALL();
}

/* As a C++ compiler would name shop::Cart::pay(int). */
FRAME void pay(void) __asm__("_ZN4shop4Cart3payEi");
void pay(void)
{
    nap();
    AFTER_CALL();
}

/* Beyond the part of the stack that is copied. */
FRAME static void descend(int levels) /* NOLINT(misc-no-recursion) */
{
    volatile char ballast[1024];

    ballast[0] = 0;
    if (levels)
        descend(levels - 1);
    else
        pause();
    (void)ballast[0];
}

static void hang(void)
{
    puts("hanging");
    fflush(stdout);
    descend(10);
}

static bool main_thread_sleeps(void)
{
    char line[256] = "";
    FILE *file = fopen("/proc/self/stat", "r");

    if (!file || !fgets(line, sizeof line, file))
        err(1, "/proc/self/stat");
    fclose(file);
    return strstr(line, ") S ") != NULL;
}

static void *hold_lock(void *unused)
{
    prctl(PR_SET_NAME, "holder");
    pthread_mutex_lock(&lock);
    held = true;
    while (!main_thread_sleeps())
        sched_yield();
    nap();
    pthread_mutex_unlock(&lock);
    return unused;
}

FRAME static void take_lock(void)
{
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    AFTER_CALL();
}

static void *hog(void *unused)
{
    prctl(PR_SET_NAME, "hog");
    while (!over)
        continue;
    return unused;
}

static void pass(int from, int to)
{
    char byte = 0;

    if (write(to, &byte, 1) != 1 || read(from, &byte, 1) != 1)
        err(1, "pipe");
}

static void *echo(void *unused)
{
    char byte;

    prctl(PR_SET_NAME, "echo");
    while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
        continue;
    return unused;
}

static void chatter(void)
{
    for (int round = 0; round < ROUNDS; round++)
        pass(back[0], there[1]);
}

static void start(void *(*run)(void *))
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, run, NULL))
        errx(1, "no thread");
}

static void pin(void)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one))
        err(1, "affinity");
}

static void await_line(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
}

static void play(const char *scene)
{
    if (strcmp(scene, "spin") == 0) {
        measure(scene, spin);
    } else if (strcmp(scene, "sleep") == 0) {
        measure(scene, pay);
    } else if (strcmp(scene, "lock") == 0) {
        warm_up(); /* Its naps would pass for the wait for the lock. */
        for (start(hold_lock); !held;)
            sched_yield();
        measure(scene, take_lock);
    } else if (strcmp(scene, "crowded") == 0) {
        pin();
        start(hog);
        measure(scene, spin);
        over = true;
    } else if (strcmp(scene, "chatter") == 0) {
        measure(scene, chatter);
    } else if (strcmp(scene, "hang") == 0) {
        measure(scene, hang);
    } else if (strcmp(scene, "fork") == 0) {
        if (fork())
            _exit(wait(NULL) < 0);
    } else if (strcmp(scene, "warm") == 0) {
        warm_up();
    } else if (strcmp(scene, "idle") == 0) {
        nap();
    } else {
        await_line();
    }
}

int main(int argc, char **argv)
{
    if (pipe(there) || pipe(back))
        err(1, "pipe");
    start(echo);
    for (int i = 1; i < argc; i++)
        play(argv[i]);
    return 0;
}
