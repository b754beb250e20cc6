/*
 * Usage: spinner MILLISECONDS. Reads the clock in one span, under a stack of 8 KiB. Reports the
 * time that it lost to interruptions, which unlike its speed does not drift with the machine's.
 */
#include "workload.h"

#include <tracebpf.h>

#define INTERRUPTED 500    /* nanoseconds between two readings */
#define DESCHEDULED 200000 /* which a sample never takes, but the hypervisor does */
#define FRAMES 32
#define FRAME_SIZE 256

/* NOLINTNEXTLINE(misc-no-recursion) */
__attribute__((noinline)) static uint64_t spin(uint64_t until, int depth)
{
    volatile char frame[FRAME_SIZE] = {0};
    uint64_t lost = depth ? spin(until, depth - 1) : 0;

    for (uint64_t last = now(), time; last < until; last = time) {
        time = now();
        lost += time - last > INTERRUPTED && time - last < DESCHEDULED ? time - last : 0;
    }
    return lost + (uint64_t)frame[0];
}

int main(int argc, char **argv)
{
    uint64_t length = number_argument(argc, argv, 1) * (SECOND / 1000);

    await_go();
    TRACEBPF_BEGIN(SPAN_NAME);

    uint64_t lost = spin(now() + length, FRAMES);
    TRACEBPF_END();
    return report_done(2, lost);
}
