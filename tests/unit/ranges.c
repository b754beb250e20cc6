/* Choosing a part of a trace, by time and by process. */
#include "tests/unit/support/trace.h"

TEST(keeps_whole_what_overlaps_the_range)
{
    trace_start(&(struct filter){.from = 100, .until = 200});
    BEGIN(10, "outer");
    BEGIN(20, "before");
    FIRE(INSTANT, 25, .name = TEXT("early"));
    END(30);
    FIRE(ASYNC_BEGIN, 35, .name = TEXT("long"), .number = 1);
    FIRE(ASYNC_BEGIN, 36, .name = TEXT("short"), .number = 2);
    FIRE(ASYNC_END, 37, .name = TEXT("short"), .number = 2);
    FIRE(PAUSE, 40);
    FIRE(RESUME, 50);
    BEGIN(90, "edge");
    END(110);
    FIRE(COUNTER, 150, .name = TEXT("n"), .number = 1);
    FIRE(COUNTER, 201, .name = TEXT("n"), .number = 2);
    BEGIN(210, "after");
    END(220);
    FIRE(ASYNC_END, 250, .name = TEXT("long"), .number = 1);
    END(300);
    trace_finish(400);
    assert_string_equal(trace.log, "2 edge 90..110 self=20\n"
                                   "n at 150 value=1\n"
                                   "0 long 35..250 self=215 id=1\n"
                                   "1 outer 10..300 self=250\n");
    assert_int_equal(trace.totals.spans, 3);
    assert_int_equal(trace.totals.filtered, 8);
}

TEST(an_end_with_no_begin_outside_the_range_hides_no_later_one)
{
    trace_start(&(struct filter){.from = 100});
    END(10, .name = TEXT("inner"));
    END(150, .name = TEXT("outer"));
    trace_finish(200);
    assert_string_equal(trace.log, "1 outer -1..150 (no begin)\n");
}

TEST(other_processes_vanish)
{
    trace_start(&(struct filter){.pids = (pid_t[]){2}, .pid_count = 1});
    add_thread(2, 2);
    BEGIN(10, "hidden");
    BEGIN(20, "shown", .thread = 2);
    FIRE(PAUSE, 21);
    FIRE(GAP, 22, .until = 1000, .number = 5);
    FIRE(BLIND, 23, .until = 24, .pid = 1, .name = TEXT("file"));
    END(30, .thread = 2);
    FIRE(THREAD_EXIT, 2000);
    FIRE(PROCESS_EXIT, 2000, .process = 1);
    trace_finish(3000);
    assert_string_equal(trace.log, "1 shown 20..30 self=10 tid=2\n");
    assert_int_equal(trace.totals.events, 2);
    assert_int_equal(trace.totals.processes, 1);
    assert_int_equal(trace.totals.threads, 1);
    assert_int_equal(trace.totals.lost + trace.totals.gaps + trace.totals.blind_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_whole_what_overlaps_the_range),
        cmocka_unit_test(an_end_with_no_begin_outside_the_range_hides_no_later_one),
        cmocka_unit_test(other_processes_vanish),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
