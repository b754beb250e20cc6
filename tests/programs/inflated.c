/*
 * Usage: inflated ROUNDS PAUSE_US. In "parse", markers take far longer than the work between them.
 * "unmarked" does that same work without them, and "render" ten times as much.
 */
#include "warm_up.h"

#define FIELDS 1000

/* Each step waits for the last, and the fence keeps a marker from overlapping any of them. */
__attribute__((noinline)) static void compute(void)
{
    unsigned long value = 1;

    for (int i = 0; i < 12; i++) {
        value *= value + 3;
        __asm__ volatile("" : "+r"(value));
    }
#ifdef __x86_64__
    __asm__ volatile("lfence");
#endif
}

static void repeat(int times)
{
    while (times--)
        compute();
}

int main(__attribute__((unused)) int argc, char **argv)
{
    for (long rounds = strtol(argv[1], NULL, 10); rounds; rounds--) {
        usleep((useconds_t)strtol(argv[2], NULL, 10));
        warm_up();
        TRACEBPF_BEGIN("parse");
        for (int i = 0; i < FIELDS; i++) {
            TRACEBPF_SCOPE("field");
            compute();
        }
        TRACEBPF_END();
        TRACEBPF_BEGIN("unmarked");
        repeat(FIELDS);
        TRACEBPF_END();
        TRACEBPF_BEGIN("render");
        repeat(10 * FIELDS);
        TRACEBPF_END();
    }
    return 0;
}
