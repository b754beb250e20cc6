/* Async spans that threads enter and leave, and the overhead of markers. */
#include "tests/unit/support/written.h"

#define VISIT(when, id, ...) ASYNC(ENTER, when, "job", INT(id), __VA_ARGS__)
#define DEPART(when, ...) FIRE(ASYNC_LEAVE, when, __VA_ARGS__)

static void start(const struct format *format)
{
    written_start(format, NULL);
    THREAD(0, 2, 1);
    ASYNC(BEGIN, 10, "job", INT(1));
}

TEST(children_that_overlap_leave_self_time_only_where_none_runs)
{
    start(&folded_format);
    VISIT(20, 1);
    VISIT(20, 1, .thread = 2);
    BEGIN(100, "a");
    BEGIN(150, "b", .thread = 2);
    END(200);
    END(300, .thread = 2);
    DEPART(310);
    DEPART(310, .thread = 2);
    ASYNC(END, 410, "job", INT(1));
    assert_string_equal(written_finish(500), "job 200\njob;a 100\njob;b 150\n");
    assert_contains(trace.log, "0 job 10..410 self=200 id=1\n");
}

TEST(a_visit_is_not_the_self_time_of_the_span_around_it)
{
    start(&folded_format);
    BEGIN(100, "poll");
    VISIT(110, 1);
    leaf(120, 150, "a");
    DEPART(190);
    END(200);
    ASYNC(END, 210, "job", INT(1));
    assert_string_equal(written_finish(500), "job 170\njob;a 30\npoll 20\n");
}

TEST(visits_nest_and_an_argument_goes_to_the_innermost_span)
{
    start(&csv_format);
    ASYNC(BEGIN, 11, "job", INT(2));
    VISIT(20, 1);
    ARGUMENT(21, "first", INT(1));
    VISIT(30, 2);
    ARGUMENT(31, "second", INT(2));
    BEGIN(40, "a");
    ARGUMENT(41, "third", INT(3));
    END(50);
    DEPART(60);
    ARGUMENT(61, "fourth", INT(4));
    DEPART(70);
    ASYNC(END, 110, "job", INT(1));
    ASYNC(END, 111, "job", INT(2));
    written_finish(500);
    assert_string_equal(trace.log, "1 a 40..50 self=10 third=3\n"
                                   "0 job 10..110 self=70 id=1 first=1 fourth=4\n"
                                   "0 job 11..111 self=90 id=2 second=2\n");
}

TEST(scheduler_times_sum_over_the_visits)
{
    start(&csv_format);
    THREAD(0, 3, 1, .description.has_sched = true);
    FIRE(ON_CPU, 0, .thread = 3);
    VISIT(100, 1, .thread = 3);
    DEPART(200, .thread = 3);
    VISIT(1000, 1, .thread = 3);
    FIRE(OFF_CPU, 1100, .thread = 3, .cpu_switch = {1100, .next = ACTIVITY_RUNNABLE});
    FIRE(ON_CPU, 1500, .thread = 3, .cpu_switch.cpu_time = 1100);
    DEPART(1550, .thread = 3);
    ASYNC(END, 2010, "job", INT(1));
    written_finish(3000);
    assert_contains(trace.log, "0 job 10..2010 self=2000 sched=250/400/0/1 id=1\n");
}

TEST(a_span_that_is_unknown_or_over_takes_no_argument_from_another)
{
    start(&csv_format);
    BEGIN(20, "poll");
    DEPART(25);
    VISIT(30, 1);
    ASYNC(END, 40, "job", INT(1));
    ARGUMENT(45, "late", INT(1));
    DEPART(50);
    END(60);
    written_finish(500);
    assert_int_equal(count_of(trace.log, "late"), 0);
    assert_int_equal(trace.totals.stray_arguments, 1);
}

TEST(a_skipped_leave_ends_with_the_scope_around_it)
{
    const struct place poll = {TEXT("a.c:9"), 1000, .site = 2};

    start(&folded_format);
    BEGIN(20, "poll", .begin.is_scope = true, .place = poll);
    VISIT(30, 1, .place = {TEXT("a.c:1"), 900, .site = 1});
    END(40, .end.is_scope = true, .place = poll);
    leaf(50, 60, "other");
    ASYNC(END, 110, "job", INT(1));
    assert_string_equal(written_finish(500), "job 100\npoll 20\nother 10\n");
}

TEST(overhead_is_half_of_a_spans_own_markers_and_all_of_those_inside)
{
    written_start(&csv_format, NULL);
    BEGIN(1000, "outer", .cost = 100);
    BEGIN(1200, "inner", .cost = 100);
    END(1500, .cost = 100);
    BEGIN(1600, "inner", .cost = 100);
    END(1650, .cost = 100); /* no more can be overhead than has passed */
    END(2000, .cost = 100);
    BEGIN(3000, "plain", .cost = 100);
    END(3700, .cost = 100);
    assert_contains(written_finish(5000),
                    "\nplain,Default,1,700,600,700,700,700,700,700,0,0,100\n"
                    "outer,Default,1,1000,300,1000,1000,1000,1000,1000,0,0,500\n"
                    "inner,Default,2,350,200,50,50,300,300,175,0,0,150\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(children_that_overlap_leave_self_time_only_where_none_runs),
        cmocka_unit_test(a_visit_is_not_the_self_time_of_the_span_around_it),
        cmocka_unit_test(visits_nest_and_an_argument_goes_to_the_innermost_span),
        cmocka_unit_test(scheduler_times_sum_over_the_visits),
        cmocka_unit_test(a_span_that_is_unknown_or_over_takes_no_argument_from_another),
        cmocka_unit_test(a_skipped_leave_ends_with_the_scope_around_it),
        cmocka_unit_test(overhead_is_half_of_a_spans_own_markers_and_all_of_those_inside),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
