#include "tests/unit/support/written.h"

static void open_thing(void)
{
    BEGIN(US(1), "OpenThing");
    LOG(US(2), "slots=4");
    BEGIN(US(10), "slow");
    LOG(US(11), "deep");
    leaf(US(20), US(21), "quick");
    END(US(510));
    INSTANT(US(600), "tick");
    END(US(1205));
}

#define HEAD "Thread 1 Enter: OpenThing.\n   Thread 1 slots=4.\n"
#define SLOW "   Thread 1 Enter: slow.\n      Thread 1 deep.\n"
#define QUICK "      Thread 1 Enter: quick.\n      Thread 1 Leave: quick. (0.001 ms)\n"
#define SLOW_END "   Thread 1 Leave: slow. (0.500 ms)\n"
#define TAIL "Thread 1 Leave: OpenThing. (1.204 ms)\n"

TEST(lines_appear_as_they_happen)
{
    written_start(&calltree_format, NULL);
    open_thing();
    BEGIN(US(2000), "open");
    assert_string_equal(written_so_far(), HEAD SLOW QUICK SLOW_END TAIL "Thread 1 Enter: open.\n");
    assert_contains(written_finish(US(3000)), "Thread 1 Leave: open. (incomplete: no end)\n");
}

TEST(top_level_only_keeps_its_data_lines)
{
    written_start(&calltree_format, &(struct filter){.depth = 1});
    open_thing();
    assert_string_equal(written_finish(US(3000)), HEAD TAIL);
}

TEST(a_minimum_duration_delays_lines_but_keeps_their_order)
{
    written_start(&calltree_format, &(struct filter){.min_duration = US(100)});
    open_thing();
    assert_string_equal(written_so_far(), HEAD SLOW SLOW_END TAIL);
    open_thing(); /* At times that have passed, so every span is too short. */
    assert_int_equal(count_of(written_finish(US(3000)), "Enter"), 2);
}

TEST(held_lines_of_two_threads_come_out_in_time_order)
{
    written_start(&calltree_format, &(struct filter){.min_duration = 1});
    add_thread(2, 1);
    BEGIN(US(1), "a");
    LOG(US(2), "x");
    BEGIN(US(3), "b", .thread = 2);
    END(US(4), .thread = 2);
    assert_string_equal(written_so_far(), "");
    END(US(5));
    assert_string_equal(written_finish(US(6)),
                        "Thread 1 Enter: a.\n   Thread 1 x.\nThread 2 Enter: b.\n"
                        "Thread 2 Leave: b. (0.001 ms)\nThread 1 Leave: a. (0.004 ms)\n");
}

TEST(cut_spans_and_gaps_are_shown)
{
    written_start(&calltree_format, NULL);
    END_AS(US(1), "early");
    BEGIN(US(2), "cut\n\x1b");
    GAP(US(3), US(4), 3);
    END_AS(US(5), "late");
    assert_string_equal(written_finish(US(6)),
                        "Thread 1 Leave: early. (incomplete: no begin)\n"
                        "Thread 1 Enter: cut\\x0a\\x1b.\n"
                        "Thread 1 Leave: cut\\x0a\\x1b. (incomplete: gap)\n"
                        "Thread 1 Gap: 3 events lost.\nThread 1 Leave: late. (incomplete: gap)\n"
                        "The trace is not whole: 3 events lost.\n");
}

TEST(a_span_renamed_across_a_filter_has_both_lines)
{
    written_start(&calltree_format, &(struct filter){.exclude = {(const char *[]){"out"}, 1}});
    BEGIN(US(1), "in");
    END_AS(US(2), "out");
    BEGIN(US(3), "out");
    END_AS(US(5), "in");
    assert_string_equal(written_finish(US(6)),
                        "Thread 1 Enter: in.\nThread 1 Leave: out. (0.001 ms)\n"
                        "Thread 1 Enter: in.\nThread 1 Leave: in. (0.002 ms)\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_appear_as_they_happen),
        cmocka_unit_test(top_level_only_keeps_its_data_lines),
        cmocka_unit_test(a_minimum_duration_delays_lines_but_keeps_their_order),
        cmocka_unit_test(held_lines_of_two_threads_come_out_in_time_order),
        cmocka_unit_test(cut_spans_and_gaps_are_shown),
        cmocka_unit_test(a_span_renamed_across_a_filter_has_both_lines),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
