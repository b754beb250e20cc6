/* Calls every function of the FFI library. Exits with 10 plus tracebpf_enabled(), or with 1 if
 * errno changed. */
#include <errno.h>
#include <stddef.h>
#include <tracebpf-markers.h>

int main(void)
{
    errno = EDOM;
    tracebpf_begin("outer");
    tracebpf_arg_int("int", INT64_MIN);
    tracebpf_arg_double("double", 0.5);
    tracebpf_arg_str("str", "value");
    tracebpf_flow_out(UINT64_MAX);
    tracebpf_begin_ex("draft", "group", "text");
    tracebpf_instant("instant");
    tracebpf_log("100%s");
    tracebpf_end_ex("inner", NULL, NULL);
    tracebpf_end();

    tracebpf_begin("receiver");
    tracebpf_flow_in(UINT64_MAX);
    tracebpf_end();

    tracebpf_async_begin("async", UINT64_C(1) << 40);
    tracebpf_timer_start("timer", "a.ts");
    tracebpf_async_enter("async", UINT64_C(1) << 40);
    tracebpf_arg_int("entered", 1);
    tracebpf_async_leave();
    tracebpf_async_end("async", UINT64_C(1) << 40);
    tracebpf_timer_stop("timer", "a.ts");
    tracebpf_counter("real", 2.5);
    tracebpf_counter_int("whole", INT64_MAX);
    tracebpf_snapshot("reason");

    tracebpf_pause();
    tracebpf_begin("paused");
    tracebpf_end();
    tracebpf_resume();
    return errno == EDOM ? 10 + tracebpf_enabled() : 1;
}
