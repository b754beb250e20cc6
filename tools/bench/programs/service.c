/*
 * Usage: service REQUESTS. A request is 40 spans, three deep, each with a name of its own.
 * Built with -pg and without markers, it gives uftrace the same events under the same names.
 */
#include "workload.h"

#include <tracebpf.h>

#define SPANS_A_REQUEST 40

#define SPAN(name, body)                                    \
    __attribute__((noinline)) static void span_##name(void) \
    {                                                       \
        TRACEBPF_BEGIN("span_" #name);                      \
        body BARRIER();                                     \
        TRACEBPF_END();                                     \
    }
#define DEFINE_STEP(name) SPAN(name, )
#define CALL(name) span_##name();

/* clang-format off */
#define STEPS(each, stage) \
    each(stage##_lock) each(stage##_open) each(stage##_read) each(stage##_decode) \
    each(stage##_check) each(stage##_look_up) each(stage##_sort) each(stage##_merge) \
    each(stage##_encode) each(stage##_write) each(stage##_close) each(stage##_unlock)
#define STAGE(stage) STEPS(DEFINE_STEP, stage) SPAN(stage, STEPS(CALL, stage))

STAGE(parse)
STAGE(query)
STAGE(render)
SPAN(request, CALL(parse) CALL(query) CALL(render))
/* clang-format on */

static void serve(uint64_t spans)
{
    for (; spans; spans -= SPANS_A_REQUEST)
        span_request();
}

int main(int argc, char **argv)
{
    return time_pairs(serve, SPANS_A_REQUEST * number_argument(argc, argv, 1));
}
