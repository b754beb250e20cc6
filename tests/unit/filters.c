/* What is left out on request: by name, length, depth and pause. */
#include "tests/unit/support/trace.h"

#define GLOBS(...)                                                               \
    {                                                                            \
        (const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})) \
    }

static const char all_rows[] = "a count=1 total=90 self=50\n"
                               "b[io] count=1 total=40 self=30\n"
                               "c count=1 total=10 self=10\n";

static void run(struct filter filter)
{
    trace_start(&filter);
    BEGIN(10, "a");
    BEGIN(20, "draft");
    ARGUMENT(25, "n", INT(0));
    BEGIN(30, "c");
    END(40);
    END_AS(60, "b", .end.edge.group = TEXT("io"));
    END(100);
    trace_finish(200);
}

TEST(globs_match_the_name_or_the_group)
{
    const struct filter filter = {.only = GLOBS("db*", "operator[]"), .exclude = GLOBS("*.tmp")};

    assert_true(filter_keeps(&filter, TEXT("db/read"), TEXT("g")));
    assert_true(filter_keeps(&filter, TEXT("read"), TEXT("db")));
    assert_true(filter_keeps(&filter, TEXT("operator[]"), TEXT("g")));
    assert_false(filter_keeps(&filter, TEXT("read"), TEXT("g")));
    assert_false(filter_keeps(&filter, TEXT("db"), TEXT("x.tmp")));
}

TEST(names_are_filtered_as_they_end_and_self_time_stays)
{
    run((struct filter){.exclude = GLOBS("b")});
    assert_string_equal(trace.log, "3 c 30..40 self=10\n1 a 10..100 self=50\n");
    assert_string_equal(trace.rows, "a count=1 total=90 self=50\nc count=1 total=10 self=10\n");
    assert_int_equal(trace.totals.filtered, 3);
    run((struct filter){.only = GLOBS("io")});
    assert_string_equal(trace.log, "2 b[io] 20..60 self=30 n=0\n");
    assert_int_equal(trace.totals.filtered, 4);
    assert_int_equal(trace.totals.capped, 0);
}

TEST(thinning_leaves_statistics_whole)
{
    run((struct filter){.min_duration = 40});
    assert_string_equal(trace.log, "2 b[io] 20..60 self=30 n=0\n1 a 10..100 self=50\n");
    assert_string_equal(trace.rows, all_rows);
    assert_int_equal(trace.totals.filtered, 2);
    run((struct filter){.depth = 1});
    assert_string_equal(trace.log, "1 a 10..100 self=50\n");
    assert_string_equal(trace.rows, all_rows);
    assert_int_equal(trace.totals.filtered, 5);
}

TEST(leaving_out_a_point_moves_no_span_on_a_coarse_clock)
{
    const struct filter filters[] = {{.depth = 0}, {.exclude = GLOBS("tick")}};

    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        trace_start(&filters[i]);
        BEGIN(10, "a");
        INSTANT(20, "tick");
        END(20);
        trace_finish(30);
        assert_string_equal(trace.rows, "a count=1 total=10 self=10\n");
        assert_int_equal(trace.totals.filtered, i);
    }
}

TEST(a_log_line_goes_with_its_span_and_a_snapshot_stays)
{
    trace_start(&(struct filter){.only = GLOBS("a")});
    BEGIN(10, "a");
    LOG(15, "kept");
    BEGIN(20, "b");
    LOG(25, "dropped");
    FIRE(SNAPSHOT, 26, .snapshot = TEXT("why"));
    END(30);
    END(40);
    trace_finish(50);
    assert_string_equal(trace.log, "log[tracebpf] at 15 text=kept\n"
                                   "snapshot[tracebpf] at 26 text=why\n"
                                   "1 a 10..40 self=20\n");
}

TEST(a_pause_drops_what_begins_in_it)
{
    trace_start(NULL);
    BEGIN(10, "before");
    FIRE(PAUSE, 20);
    FIRE(PAUSE, 25, .is_paused = true);
    END(30, .is_paused = true);
    BEGIN(40, "during", .is_paused = true);
    INSTANT(41, NULL, .is_paused = true);
    LOG(42, NULL, .is_paused = true);
    COUNTER(43, NULL, INT(0), .is_paused = true);
    FIRE(RESUME, 50, .is_paused = true);
    BEGIN(60, "after");
    END(70);
    END(80);
    FIRE(PAUSE, 90);
    trace_finish(100);
    assert_string_equal(trace.log, "1 before 10..30 self=20\n"
                                   "pause 20..50\n"
                                   "2 after 60..70 self=10\n"
                                   "pause 90..100\n");
    assert_int_equal(trace.totals.filtered, 5);
}

TEST(a_span_from_before_attach_outlives_a_pause)
{
    trace_start(NULL);
    FIRE(PAUSE, 20);
    END_AS(30, "old", .is_paused = true);
    THREAD(35, 2, 2, .is_paused = true);
    END_AS(38, "inherited", .thread = 2, .is_paused = true);
    trace_finish(40);
    assert_string_equal(trace.log, "1 old -1..30 (no begin)\npause 20..40\npause 35..40 tid=2\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_match_the_name_or_the_group),
        cmocka_unit_test(names_are_filtered_as_they_end_and_self_time_stays),
        cmocka_unit_test(thinning_leaves_statistics_whole),
        cmocka_unit_test(leaving_out_a_point_moves_no_span_on_a_coarse_clock),
        cmocka_unit_test(a_log_line_goes_with_its_span_and_a_snapshot_stays),
        cmocka_unit_test(a_pause_drops_what_begins_in_it),
        cmocka_unit_test(a_span_from_before_attach_outlives_a_pause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
