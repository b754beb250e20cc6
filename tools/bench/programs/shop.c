/* Usage: shop REQUESTS [stall]. Serves them from its first instruction on, and exits. */
#include "workload.h"

#include <tracebpf.h>
#include <unistd.h>

#define WAIT_MICROSECONDS 1500 /* long enough for --why to take the stack */
#define STALL_MICROSECONDS 80000

int main(int argc, char **argv)
{
    uint64_t requests = number_argument(argc, argv, 1);

    for (uint64_t id = 0; id < requests; id++) {
        TRACEBPF_SCOPE("request");
        TRACEBPF_ARG_INT("id", (int64_t)id);
        usleep(argc > 2 && id == requests / 2 ? STALL_MICROSECONDS : WAIT_MICROSECONDS);
    }
    return 0;
}
