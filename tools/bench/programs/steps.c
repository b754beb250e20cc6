/*
 * Usage: steps PAIRS. Counts the instructions of a marker, with x86-64's trap flag, since virtual
 * machines often have no counters. It reports instructions where other workloads report time.
 */
#include "workload.h"

#include <signal.h>
#include <tracebpf.h>

#define TRAP_FLAG 0x100

static volatile uint64_t steps;

static void count_step(__attribute__((unused)) int signal)
{
    steps++;
}

__attribute__((noinline)) static void marked(void)
{
    TRACEBPF_BEGIN("handle_request");
    BARRIER();
    TRACEBPF_END();
    BARRIER();
}

__attribute__((noinline)) static void empty(void)
{
    BARRIER();
}

__attribute__((noinline)) static uint64_t steps_of(void (*function)(void))
{
    steps = 0;
#ifdef __x86_64__
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
    function();
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~TRAP_FLAG);
#else
    function();
#endif
    return steps;
}

int main(int argc, char **argv)
{
    const uint64_t pairs = number_argument(argc, argv, 1);

    signal(SIGTRAP, count_step);
    await_go();
    do {
        uint64_t fewest = UINT64_MAX; /* since some markers renew the lease */

        for (uint64_t i = 0; i < pairs; i++) {
            marked();

            uint64_t count = steps_of(marked);
            fewest = count < fewest ? count : fewest;
        }
        say_done(4 * pairs, 2 * pairs * (fewest - steps_of(empty)));
    } while (getchar() != EOF);
    return 0;
}
