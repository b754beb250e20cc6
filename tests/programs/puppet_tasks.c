/* Acts that start, change and end threads and processes. */
#include "puppet.h"

#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FLOODERS 2

static atomic_bool flooding;
static atomic_long flooded;
static pthread_t flooders[FLOODERS];
static atomic_long signals_seen;

static pthread_t start(void *(*run)(void *), void *argument)
{
    pthread_t thread = 0;

    require(pthread_create(&thread, NULL, run, argument) == 0, "pthread_create");
    return thread;
}

static long reap(pid_t child)
{
    int status = -1;

    require(child > 0 && waitpid(child, &status, 0) == child, "waitpid");
    return status;
}

static void *obey_in_thread(void *unused)
{
    obey();
    return unused;
}

static void *fire_in_thread(void *count)
{
    fire_spans(*(long *)count);
    return NULL;
}

/* A new thread takes the input until "leave". */
ACT(thread)
{
    return pthread_join(start(obey_in_thread, NULL), NULL);
}

/* `number` threads at once, each with `text` spans. */
ACT(threads)
{
    pthread_t *started = calloc((size_t)number, sizeof *started);
    long count = strtol(text, NULL, 10);

    for (long i = 0; started && i < number; i++)
        started[i] = start(fire_in_thread, &count);
    for (long i = 0; started && i < number; i++)
        pthread_join(started[i], NULL);
    free(started);
    return 0;
}

static void *outlive(void *main_thread)
{
    pthread_join(*(pthread_t *)main_thread, NULL);
    obey();
    exit(0);
}

/* The main thread exits, and another takes the input. */
ACT(orphan)
{
    static pthread_t main_thread;

    main_thread = pthread_self();
    start(outlive, &main_thread);
    pthread_exit(NULL);
}

/* The child goes on from here, open spans and all; the parent answers once it has exited. */
ACT(split)
{
    pid_t child = fork();

    return child ? reap(child) : 0;
}

/* The same, with a chosen PID. */
ACT(split_as)
{
    pid_t wanted = (pid_t)number;
    struct clone_args arguments = {
        .exit_signal = SIGCHLD, .set_tid = (__u64)&wanted, .set_tid_size = 1};
    pid_t child = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);

    return child ? reap(child) : 0;
}

ACT(detach)
{
    if (fork())
        _exit(0);
    setsid();
    if (fork())
        _exit(0);
    return 0;
}

ACT(execute)
{
    execl(text, text, NULL);
    give_up(text);
}

ACT(quit)
{
    _exit((int)number);
}

ACT(die)
{
    return raise((int)number);
}

ACT(rename_thread)
{
    return prctl(PR_SET_NAME, text);
}

static void *flood_in_thread(void *unused)
{
    while (flooding) {
        fire_spans(1);
        flooded++;
    }
    return unused;
}

/* `number` threads fire flat out until "ebb". */
ACT(flood)
{
    flooding = 1;
    for (long i = 0; i < number && i < FLOODERS; i++)
        flooders[i] = start(flood_in_thread, NULL);
    return 0;
}

ACT(flood_count)
{
    return flooded;
}

ACT(ebb)
{
    flooding = 0;
    for (int i = 0; i < FLOODERS && flooders[i]; i++)
        pthread_join(flooders[i], NULL);
    return flooded;
}

/* A thread fires spans where any system call but read, write and exit is fatal. */
static void *fire_confined(void *count)
{
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0, "seccomp");
    fire_spans(*(long *)count);
    *(long *)count = -1;
    syscall(SYS_exit, 0);
    return NULL;
}

ACT(confined)
{
    pthread_join(start(fire_confined, &number), NULL);
    return number == -1;
}

static void count_signal(int signal)
{
    (void)signal;
    signals_seen++;
}

/* Counts the signal from now on; with 0, only gives the count. */
ACT(catch_signal)
{
    if (number)
        signal((int)number, count_signal);
    return signals_seen;
}

const struct act task_acts[] = {
    {"thread", thread},
    {"threads", threads},
    {"orphan", orphan},
    {"fork", split},
    {"fork_as", split_as},
    {"daemon", detach},
    {"exec", execute},
    {"exit", quit},
    {"die", die},
    {"rename", rename_thread},
    {"flood", flood},
    {"flooded", flood_count},
    {"ebb", ebb},
    {"confined", confined},
    {"catch", catch_signal},
    {NULL, NULL},
};
