/* Async spans and timers. */
#include "tests/unit/support/trace.h"

TEST(spans_overlap_and_cross_threads)
{
    trace_start(NULL);
    add_thread(2, 1);
    ASYNC(BEGIN, 10, "job", INT(1));
    ASYNC(BEGIN, 20, "job", INT(2));
    FIRE(THREAD_EXIT, 25);
    ASYNC(END, 30, "job", INT(1), .thread = 2);
    ASYNC(END, 50, "job", INT(2), .thread = 2);
    trace_finish(60);
    assert_string_equal(trace.log, "0 job 10..30 self=20 id=1\n0 job 20..50 self=30 id=2\n");
    assert_string_equal(trace.rows, "job count=2 total=50 self=50\n");
}

TEST(pairs_need_the_same_process_name_and_kind_of_key)
{
    trace_start(NULL);
    add_thread(2, 2);
    ASYNC(BEGIN, 10, "job", INT(0x6161616161616161));
    ASYNC(END, 20, "job", INT(0x6161616161616161), .thread = 2);
    ASYNC(END, 30, "other", INT(0x6161616161616161));
    ASYNC(END, 40, "job", STRING("aaaaaaaa"));
    trace_finish(60);
    assert_int_equal(count_of(trace.log, "(no begin)"), 3);
    assert_int_equal(count_of(trace.log, "(no end)"), 1);
}

TEST(restarting_a_timer_flags_the_earlier_span)
{
    trace_start(NULL);
    ASYNC(BEGIN, 10, "load", STRING("a.txt"));
    ASYNC(BEGIN, 20, "load", STRING("a.txt"));
    ASYNC(END, 30, "load", STRING("b.txt"));
    ASYNC(END, 40, "load", STRING("a.txt"));
    trace_finish(60);
    assert_string_equal(trace.log, "0 load 10..20 key=a.txt (no end)\n"
                                   "0 load 0..30 key=b.txt (no begin)\n"
                                   "0 load 20..40 self=20 key=a.txt\n");
}

TEST(a_loss_or_an_exec_in_between_is_flagged)
{
    trace_start(NULL);
    ASYNC(BEGIN, 10, "job", INT(1));
    ASYNC(END, 20, "job", INT(1), .async.losses = 1);
    ASYNC(BEGIN, 30, "job", INT(1), .async.losses = 1);
    FIRE(EXEC, 40);
    ASYNC(END, 50, "job", INT(1), .async.losses = 1);
    trace_finish(60);
    assert_string_equal(trace.log, "0 job 10..20 id=1 (gap)\n"
                                   "0 job 30..40 id=1 (no end)\n"
                                   "0 job 40..50 id=1 (no begin)\n");
}

TEST(a_process_may_be_reported_gone_before_its_last_thread)
{
    trace_start(NULL);
    ASYNC(BEGIN, 10, "job", INT(1));
    ASYNC(BEGIN, 15, "job", INT(2));
    FIRE(PROCESS_EXIT, 20, .process_exit.process = 1);
    ASYNC(END, 25, "job", INT(1));
    FIRE(THREAD_EXIT, 30);
    trace_finish(60);
    assert_string_equal(trace.log, "0 job 10..25 self=15 id=1\n0 job 15..30 id=2 (no end)\n");
}

TEST(an_argument_outside_any_span_goes_to_the_threads_latest_async_span_or_is_counted)
{
    trace_start(NULL);
    add_thread(2, 1);
    ASYNC(BEGIN, 10, "job", INT(1));
    ASYNC(BEGIN, 20, "job", INT(2));
    ARGUMENT(21, "size", INT(7));
    ARGUMENT(22, "elsewhere", INT(0), .thread = 2);
    ASYNC(END, 30, "job", INT(2), .thread = 2);
    ARGUMENT(31, "late", INT(0));
    ASYNC(END, 40, "job", INT(1));
    trace_finish(60);
    assert_string_equal(trace.log, "0 job 20..30 self=10 id=2 size=7\n0 job 10..40 self=30 id=1\n");
    assert_int_equal(trace.totals.stray_arguments, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spans_overlap_and_cross_threads),
        cmocka_unit_test(pairs_need_the_same_process_name_and_kind_of_key),
        cmocka_unit_test(restarting_a_timer_flags_the_earlier_span),
        cmocka_unit_test(a_loss_or_an_exec_in_between_is_flagged),
        cmocka_unit_test(a_process_may_be_reported_gone_before_its_last_thread),
        cmocka_unit_test(
            an_argument_outside_any_span_goes_to_the_threads_latest_async_span_or_is_counted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
