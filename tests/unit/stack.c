#include "tests/unit/support/trace.h"

TEST(nests_and_takes_children_from_self_time)
{
    trace_start(NULL);
    BEGIN(10, "a");
    ENTER(20, "b", F);
    LEAVE(50, "b", F);
    BEGIN(60, "c", .begin.edge.group = TEXT("io"), .begin.edge.text = TEXT("hello"));
    END(70);
    END(100);
    trace_finish(200);
    assert_string_equal(trace.log, "2 b 20..50 self=30\n"
                                   "2 c[io] 60..70 self=10 text=hello\n"
                                   "1 a 10..100 self=50\n");
    assert_int_equal(trace.totals.events, 6);
}

TEST(breaks_ties_in_time)
{
    trace_start(NULL);
    BEGIN(10, "a");
    BEGIN(10, "b");
    END(10);
    END(10);
    trace_finish(20);
    assert_string_equal(trace.log, "2 b 11..12 self=0\n1 a 10..13 self=0\n");
    assert_string_equal(trace.rows, "a count=1 total=0 self=0\nb count=1 total=0 self=0\n");
}

TEST(flags_spans_cut_by_attach_and_detach)
{
    trace_start(NULL);
    ARGUMENT(5, "n", INT(1));
    END(10);
    LEAVE(20, "outer", F);
    BEGIN(30, "open");
    trace_finish(40);
    assert_string_equal(trace.log, "1 (unknown) -1..10 n=1 (no begin)\n"
                                   "1 outer -2..20 (no begin)\n"
                                   "1 open 30..40 (no end)\n");
    assert_int_equal(trace.totals.incomplete, 3);
    assert_int_equal(count_of(trace.rows, "count=0 total=0 self=0"), 3);
}

TEST(never_pairs_across_a_gap)
{
    trace_start(NULL);
    BEGIN(10, "a");
    GAP(100, 1000, 7);
    END(1100);
    trace_finish(2000);
    assert_string_equal(trace.log,
                        "1 a 10..100 (gap)\ngap 101..749\n1 (unknown) 999..1100 (gap)\n");
    assert_int_equal(trace.totals.lost, 7);
    assert_int_equal(trace.totals.gaps, 1);
}

TEST(exec_and_exit_end_what_is_open)
{
    trace_start(NULL);
    BEGIN(10, "old");
    FIRE(EXEC, 20);
    BEGIN(1000, "new");
    FIRE(THREAD_EXIT, 1010);
    trace_finish(2000);
    assert_string_equal(trace.log, "1 old 10..20 (no end)\n1 new 1000..1010 (no end)\n");
}

TEST(a_stray_end_does_not_close_a_scope)
{
    trace_start(NULL);
    ENTER(10, "scope", F);
    END(20, .end.origin = F);
    LEAVE(30, "scope", F);
    trace_finish(40);
    assert_string_equal(trace.log, "2 (unknown) 11..20 (no begin)\n1 scope 10..30 self=20\n");
}

TEST(a_scope_survives_missing_inner_ends)
{
    trace_start(NULL);
    ENTER(10, "scope", F);
    BEGIN(20, "left");
    ENTER(30, "jumped over", G);
    BEGIN(40, "whole");
    END(50);
    LEAVE(100, "scope", F);
    trace_finish(200);
    assert_string_equal(trace.log, "4 whole 40..50 self=10\n"
                                   "3 jumped over 30..98 (no end)\n"
                                   "2 left 20..99 (no end)\n"
                                   "1 scope 10..100 self=80\n");
}

TEST(ends_from_a_library_armed_late_spare_the_caller)
{
    trace_start(NULL);
    BEGIN(10, "caller", .begin.origin = MAIN);
    BLIND(20, 30, .module = 1, .blind.pid = 1);
    END(40, .end.origin = G, .module = 1);
    BEGIN(45, "left", .begin.origin = G, .module = 1);
    END_AS(50, "scope", .end.is_scope = true, .end.origin = F, .module = 1);
    END(60, .end.origin = MAIN);
    trace_finish(70);
    assert_string_equal(trace.log, "blind 20..30\n"
                                   "2 (unknown) 11..40 (no begin)\n"
                                   "2 left 45..49 (no end)\n"
                                   "2 scope 50..51 (no begin)\n"
                                   "1 caller 10..60 self=50\n");
}

TEST(an_end_replaces_only_the_fields_that_it_has)
{
    const struct span_edge ends[] = {{.name = TEXT("new")},
                                     {.group = TEXT("other")},
                                     {.group = TEXT(""), .text = TEXT("")},
                                     {.text = TEXT("late")}};

    trace_start(NULL);
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        BEGIN(10 * i + 10, "old", .begin.edge.group = TEXT("g"), .begin.edge.text = TEXT("t"));
        END(10 * i + 15, .end.edge = ends[i]);
    }
    trace_finish(50);
    assert_string_equal(trace.log, "1 new[g] 10..15 self=5 text=t\n"
                                   "1 old[other] 20..25 self=5 text=t\n"
                                   "1 old 30..35 self=5\n"
                                   "1 old[g] 40..45 self=5 text=late\n");
}

TEST(arguments_go_to_the_innermost_span_and_the_last_value_wins)
{
    trace_start(NULL);
    BEGIN(10, "a");
    ARGUMENT(11, "x", INT(1));
    ARGUMENT(12, "y", REAL(0.5));
    BEGIN(20, "b");
    ARGUMENT(21, "x", INT(-2));
    END(30);
    ARGUMENT(31, "x", STRING("last"));
    END(40);
    trace_finish(50);
    assert_string_equal(trace.log, "2 b 20..30 self=10 x=-2\n1 a 10..40 self=20 x=last y=0.5\n");
}

TEST(spans_deeper_than_250_are_counted_but_not_drawn)
{
    trace_start(NULL);
    for (uint64_t i = 1; i <= 300; i++)
        BEGIN(i, "deep", .place.frame = 1000 - i);
    for (uint64_t i = 301; i <= 600; i++)
        END(i);
    trace_finish(700);
    assert_int_equal(count_of(trace.log, "\n"), 250);
    assert_contains(trace.log, "250 deep 250..351 self=2\n");
    assert_string_equal(trace.rows, "deep count=300 total=599 self=599\n");
    assert_int_equal(trace.totals.capped_by[CAP_DEPTH], 100);
}

TEST(spans_with_no_begin_obey_the_depth_limit)
{
    trace_start(NULL);
    for (uint64_t i = 1; i <= 300; i++)
        END(i);
    trace_finish(700);
    assert_int_equal(count_of(trace.log, "\n"), 250);
    assert_int_equal(trace.totals.capped_by[CAP_DEPTH], 50);
}

TEST(recursion_counts_once_by_final_name)
{
    trace_start(NULL);
    BEGIN(10, "draft");
    BEGIN(20, "b");
    BEGIN(30, "a");
    END(40);
    END(50);
    BEGIN(60, "a");
    END(70);
    END_AS(110, "a");
    trace_finish(200);
    assert_string_equal(trace.rows, "a count=3 total=100 self=80\nb count=1 total=30 self=20\n");
}

TEST(inner_calls_count_when_the_outer_never_ends)
{
    trace_start(NULL);
    BEGIN(10, "a");
    BEGIN(20, "a");
    END(30);
    trace_finish(200);
    assert_string_equal(trace.rows, "a count=1 total=10 self=10\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nests_and_takes_children_from_self_time),
        cmocka_unit_test(breaks_ties_in_time),
        cmocka_unit_test(flags_spans_cut_by_attach_and_detach),
        cmocka_unit_test(never_pairs_across_a_gap),
        cmocka_unit_test(exec_and_exit_end_what_is_open),
        cmocka_unit_test(a_stray_end_does_not_close_a_scope),
        cmocka_unit_test(a_scope_survives_missing_inner_ends),
        cmocka_unit_test(ends_from_a_library_armed_late_spare_the_caller),
        cmocka_unit_test(an_end_replaces_only_the_fields_that_it_has),
        cmocka_unit_test(arguments_go_to_the_innermost_span_and_the_last_value_wins),
        cmocka_unit_test(spans_deeper_than_250_are_counted_but_not_drawn),
        cmocka_unit_test(spans_with_no_begin_obey_the_depth_limit),
        cmocka_unit_test(recursion_counts_once_by_final_name),
        cmocka_unit_test(inner_calls_count_when_the_outer_never_ends),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
