/* Async spans and timers. */
#include "tests/unit/support/trace.h"

#define JOB(id) .name = TEXT("job"), .number = (id)
#define LOAD(key) .name = TEXT("load"), .type = VALUE_STRING, .text = TEXT(key)

TEST(spans_overlap_and_cross_threads)
{
    trace_start(NULL);
    add_thread(2, 1);
    FIRE(ASYNC_BEGIN, 10, JOB(1));
    FIRE(ASYNC_BEGIN, 20, JOB(2));
    FIRE(THREAD_EXIT, 25);
    FIRE(ASYNC_END, 30, JOB(1), .thread = 2);
    FIRE(ASYNC_END, 50, JOB(2), .thread = 2);
    trace_finish(60);
    assert_string_equal(trace.log, "0 job 10..30 self=20 id=1\n0 job 20..50 self=30 id=2\n");
    assert_string_equal(trace.rows, "job count=2 total=50 self=50\n");
}

TEST(pairs_need_the_same_process_name_and_kind_of_key)
{
    trace_start(NULL);
    add_thread(2, 2);
    FIRE(ASYNC_BEGIN, 10, JOB(0x6161616161616161));
    FIRE(ASYNC_END, 20, JOB(0x6161616161616161), .thread = 2);
    FIRE(ASYNC_END, 30, .name = TEXT("other"), .number = 0x6161616161616161);
    FIRE(ASYNC_END, 40, .name = TEXT("job"), .type = VALUE_STRING, .text = TEXT("aaaaaaaa"));
    trace_finish(60);
    assert_int_equal(count_of(trace.log, "(no begin)"), 3);
    assert_int_equal(count_of(trace.log, "(no end)"), 1);
}

TEST(restarting_a_timer_flags_the_earlier_span)
{
    trace_start(NULL);
    FIRE(ASYNC_BEGIN, 10, LOAD("a.txt"));
    FIRE(ASYNC_BEGIN, 20, LOAD("a.txt"));
    FIRE(ASYNC_END, 30, LOAD("b.txt"));
    FIRE(ASYNC_END, 40, LOAD("a.txt"));
    trace_finish(60);
    assert_string_equal(trace.log, "0 load 10..20 key=a.txt (no end)\n"
                                   "0 load 0..30 key=b.txt (no begin)\n"
                                   "0 load 20..40 self=20 key=a.txt\n");
}

TEST(a_loss_or_an_exec_in_between_is_flagged)
{
    trace_start(NULL);
    FIRE(ASYNC_BEGIN, 10, JOB(1));
    FIRE(ASYNC_END, 20, JOB(1), .losses = 1);
    FIRE(ASYNC_BEGIN, 30, JOB(1), .losses = 1);
    FIRE(EXEC, 40);
    FIRE(ASYNC_END, 50, JOB(1), .losses = 1);
    trace_finish(60);
    assert_string_equal(trace.log, "0 job 10..20 id=1 (gap)\n"
                                   "0 job 30..40 id=1 (no end)\n"
                                   "0 job 40..50 id=1 (no begin)\n");
}

TEST(a_process_may_be_reported_gone_before_its_last_thread)
{
    trace_start(NULL);
    FIRE(ASYNC_BEGIN, 10, JOB(1));
    FIRE(ASYNC_BEGIN, 15, JOB(2));
    FIRE(PROCESS_EXIT, 20, .process = 1);
    FIRE(ASYNC_END, 25, JOB(1));
    FIRE(THREAD_EXIT, 30);
    trace_finish(60);
    assert_string_equal(trace.log, "0 job 10..25 self=15 id=1\n0 job 15..30 id=2 (no end)\n");
}

TEST(an_argument_outside_any_span_goes_to_the_threads_latest_async_span_or_is_counted)
{
    trace_start(NULL);
    add_thread(2, 1);
    FIRE(ASYNC_BEGIN, 10, JOB(1));
    FIRE(ASYNC_BEGIN, 20, JOB(2));
    FIRE(ARGUMENT, 21, .name = TEXT("size"), .number = 7);
    FIRE(ARGUMENT, 22, .name = TEXT("elsewhere"), .thread = 2);
    FIRE(ASYNC_END, 30, JOB(2), .thread = 2);
    FIRE(ARGUMENT, 31, .name = TEXT("late"));
    FIRE(ASYNC_END, 40, JOB(1));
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
