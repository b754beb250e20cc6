/* Usage: uftrace_loop PAIRS. Built with -pg, so a call's entry and exit are the pair. */
#include "workload.h"

__attribute__((noinline)) static void handle_request(void)
{
    BARRIER();
}

static void loop(uint64_t pairs)
{
    while (pairs--) {
        handle_request();
        BARRIER();
    }
}

int main(int argc, char **argv)
{
    return time_pairs(loop, number_argument(argc, argv, 1));
}
