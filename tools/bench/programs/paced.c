/* Usage: paced MILLISECONDS. Fires 100,000 markers a second, as requests with two steps each. */
#include "workload.h"

#include <tracebpf.h>

#define MARKERS_A_REQUEST 10
#define REQUESTS_A_MILLISECOND 10

static void serve(uint64_t id)
{
    TRACEBPF_SCOPE(SPAN_NAME);
    TRACEBPF_ASYNC_BEGIN("reply", id);
    TRACEBPF_ARG_INT("id", id);
    TRACEBPF_BEGIN("parse");
    TRACEBPF_END();
    TRACEBPF_BEGIN_EX("query", "io", "cache hit");
    TRACEBPF_END();
    TRACEBPF_COUNTER("queue", id % 7);
    TRACEBPF_ASYNC_END("reply", id);
}

int main(int argc, char **argv)
{
    uint64_t milliseconds = number_argument(argc, argv, 1);
    uint64_t requests = 0;

    await_go();
    uint64_t begin = now();
    for (uint64_t tick = 1; tick <= milliseconds; tick++) {
        uint64_t next = begin + tick * (SECOND / 1000);

        while (requests < tick * REQUESTS_A_MILLISECOND)
            serve(requests++);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                        &(struct timespec){(time_t)(next / SECOND), (long)(next % SECOND)}, NULL);
    }
    return report_done(requests * MARKERS_A_REQUEST, now() - begin);
}
