/* Choosing a part of a trace, by time and by process. */
#include "tests/unit/support/trace.h"

TEST(keeps_whole_what_overlaps_the_range)
{
    trace_start(&(struct filter){.from = 100, .until = 200});
    BEGIN(10, "outer");
    BEGIN(20, "before");
    INSTANT(25, "early");
    END(30);
    ASYNC(BEGIN, 35, "long", INT(1));
    ASYNC(BEGIN, 36, "short", INT(2));
    ASYNC(END, 37, "short", INT(2));
    FIRE(PAUSE, 40);
    FIRE(RESUME, 50);
    BEGIN(90, "edge");
    END(110);
    COUNTER(150, "n", INT(1));
    COUNTER(201, "n", INT(2));
    BEGIN(210, "after");
    END(220);
    ASYNC(END, 250, "long", INT(1));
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
    END_AS(10, "inner");
    END_AS(150, "outer");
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
    GAP(22, 1000, 5);
    BLIND(23, 24, .blind.pid = 1, .blind.file = TEXT("file"));
    END(30, .thread = 2);
    FIRE(THREAD_EXIT, 2000);
    FIRE(PROCESS_EXIT, 2000, .process_exit.process = 1);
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
