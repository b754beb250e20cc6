/* 10,000 markers, as 5,000 differently named spans in 500 functions. Each fires once. */
#include "workload.h"

#include <tracebpf.h>

#define PAIRS 5000

/* clang-format off */
#define SPAN(n) TRACEBPF_BEGIN("span " #n); TRACEBPF_END();
#define SPANS(n) SPAN(n##0) SPAN(n##1) SPAN(n##2) SPAN(n##3) SPAN(n##4) \
                 SPAN(n##5) SPAN(n##6) SPAN(n##7) SPAN(n##8) SPAN(n##9)
#define TEN(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7) f(n##8) f(n##9)
#define HUNDRED(f, n) TEN(f, n##0) TEN(f, n##1) TEN(f, n##2) TEN(f, n##3) TEN(f, n##4) \
                      TEN(f, n##5) TEN(f, n##6) TEN(f, n##7) TEN(f, n##8) TEN(f, n##9)
#define EACH_FUNCTION(f) HUNDRED(f, 0) HUNDRED(f, 1) HUNDRED(f, 2) HUNDRED(f, 3) HUNDRED(f, 4)
#define DEFINE(n) __attribute__((noinline)) static void function_##n(void) { SPANS(n) }
#define CALL(n) function_##n();

EACH_FUNCTION(DEFINE)
/* clang-format on */

static void fire_all(uint64_t pairs)
{
    (void)pairs;
    EACH_FUNCTION(CALL)
}

int main(void)
{
    return time_pairs(fire_all, PAIRS);
}
