#include "loader/os/timeout.h"

#include "loader/os/system.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TIMEOUT_SECONDS 3
#define MAX_STUCK 64

struct errand {
    void (*work)(void *);
    void (*discard)(void *);
    atomic_bool claimed; /* by the worker on finishing, or by the caller on giving up */
    max_align_t job[];
};

static atomic_int stuck;

static void *run(void *argument)
{
    struct errand *errand = argument;

    errand->work(errand->job);
    if (atomic_exchange(&errand->claimed, true)) {
        if (errand->discard)
            errand->discard(errand->job);
        free(errand);
        stuck--;
    }
    return NULL;
}

int run_with_timeout(void (*work)(void *job), void (*discard)(void *job), void *job, size_t size)
{
    struct errand *errand = stuck < MAX_STUCK ? malloc(sizeof *errand + size) : NULL;
    struct timespec deadline;
    pthread_t thread;

    if (!errand)
        return -EAGAIN;
    *errand = (struct errand){.work = work, .discard = discard};
    memcpy(errand->job, job, size);
    int error = thread_start(&thread, run, errand);
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += TIMEOUT_SECONDS;
    if (!error && pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline)) {
        if (!atomic_exchange(&errand->claimed, true)) {
            stuck++;
            pthread_detach(thread);
            return -ETIMEDOUT;
        }
        pthread_join(thread, NULL);
    }
    memcpy(job, errand->job, size);
    free(errand);
    return error;
}
