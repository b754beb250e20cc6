/* Usage: flood MILLISECONDS THREADS. One or two threads fire flat out. */
#include "workload.h"

#include <pthread.h>
#include <stdatomic.h>
#include <tracebpf.h>

#define PAIRS_PER_LOOK 256

static uint64_t deadline;
static _Atomic uint64_t fired;

static void *fire(void *unused)
{
    while (now() < deadline) {
        for (int i = 0; i < PAIRS_PER_LOOK; i++) {
            TRACEBPF_BEGIN("handle_request");
            TRACEBPF_END();
        }
        fired += UINT64_C(2) * PAIRS_PER_LOOK;
    }
    return unused;
}

int main(int argc, char **argv)
{
    uint64_t length = number_argument(argc, argv, 1) * (SECOND / 1000);
    int has_two = number_argument(argc, argv, 2) > 1;
    pthread_t other = 0;

    await_go();
    uint64_t begin = now();
    deadline = begin + length;
    if (has_two && pthread_create(&other, NULL, fire, NULL))
        errx(1, "cannot start a thread");
    fire(NULL);
    if (has_two)
        pthread_join(other, NULL);
    return report_done(fired, now() - begin);
}
