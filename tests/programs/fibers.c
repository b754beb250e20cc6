/* Usage: fibers [threads|plain]. Scopes on stacks of their own, which take turns on one thread or
 * two. */
#include "truth.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <ucontext.h>

#define FIBERS 4
#define REQUESTS 3

static struct fiber {
    ucontext_t own, *home;
    int is_done;
} fibers[FIBERS];

static void yield(struct fiber *fiber)
{
    swapcontext(&fiber->own, fiber->home);
}

__attribute__((noinline)) static void query(struct fiber *fiber, int id)
{
    SCOPED("query", id, for (int i = 0; i <= id % 3; i++) yield(fiber));
}

static void serve(int number)
{
    struct fiber *fiber = &fibers[number];

    for (int id = number; id < FIBERS * REQUESTS; id += FIBERS)
        SCOPED("request", id, yield(fiber); query(fiber, id); yield(fiber));
    fiber->is_done = 1;
    yield(fiber);
}

static void serve_plainly(int number)
{
    struct truth job;

    OPEN(job, "job");
    yield(&fibers[number]);
    CLOSE(job, "job");
    fibers[number].is_done = 1;
    yield(&fibers[number]);
}

static int is_plain;

/* Gives each fiber one turn. Returns whether any took it. */
static int run_round(void)
{
    static struct truth turn;
    ucontext_t home;
    volatile int turns = 0;

    for (volatile int i = 0; i < FIBERS; i++) {
        fibers[i].home = &home;
        turns += !fibers[i].is_done;
        if (is_plain)
            OPEN(turn, "turn");
        if (!fibers[i].is_done)
            swapcontext(&home, &fibers[i].own);
        if (is_plain)
            CLOSE(turn, "turn");
    }
    return turns;
}

static sem_t may_run, has_run;

static void *take_every_other_round(void *unused)
{
    warm_up();
    while (sem_wait(&may_run) == 0) {
        run_round();
        sem_post(&has_run);
    }
    return unused;
}

int main(int argc, char **argv)
{
    const size_t size = 65536;
    pthread_t other;

    is_plain = argc > 1 && strcmp(argv[1], "plain") == 0;
    warm_up();
    for (volatile int i = 0; i < FIBERS; i++) {
        getcontext(&fibers[i].own);
        fibers[i].own.uc_stack = (stack_t){.ss_sp = malloc(size), .ss_size = size};
        makecontext(&fibers[i].own, (void (*)(void))(is_plain ? serve_plainly : serve), 1, i);
    }
    sem_init(&may_run, 0, 0);
    sem_init(&has_run, 0, 0);
    pthread_create(&other, NULL, take_every_other_round, NULL);
    while (run_round()) {
        if (argc > 1 && !is_plain && sem_post(&may_run) == 0)
            sem_wait(&has_run);
    }
    return 0;
}
