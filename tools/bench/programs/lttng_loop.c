/* Usage: lttng_loop PAIRS */
#include "workload.h"

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "lttng_events.h"

/* "EEEEEEEE", by which the driver counts ends without a CTF reader. */
#define END_TAG UINT64_C(0x4545454545454545)

static void loop(uint64_t pairs)
{
    while (pairs--) {
        lttng_ust_tracepoint(bench, begin, SPAN_NAME);
        BARRIER();
        lttng_ust_tracepoint(bench, end, END_TAG);
        BARRIER();
    }
}

int main(int argc, char **argv)
{
    return time_pairs(loop, number_argument(argc, argv, 1));
}
