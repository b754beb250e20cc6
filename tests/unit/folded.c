#include "tests/unit/support/written.h"

static void two_requests(void)
{
    for (uint64_t at = 1000; at <= 2000; at += 1000) {
        BEGIN(at, "draft");
        BEGIN(at + 100, "load");
        leaf(at + 110, at + 117, "read");
        END(at + 150);
        leaf(at + 200, at + 230, "read");
        END_AS(at + 500, "request");
    }
}

TEST(stacks_have_final_names_and_self_times_however_thinned)
{
    written_start(&folded_format, &(struct filter){.depth = 1, .min_duration = SECOND});
    two_requests();
    add_thread(2, 1);
    BEGIN(10, "request", .thread = 2);
    END(11, .thread = 2);
    assert_string_equal(written_finish(3000),
                        "request 841\nrequest;load 86\nrequest;load;read 14\nrequest;read 60\n");
}

TEST(an_excluded_span_gives_way_to_its_children)
{
    written_start(&folded_format, &(struct filter){.exclude = {(const char *[]){"load"}, 1}});
    two_requests();
    assert_string_equal(written_finish(3000), "request 840\nrequest;read 74\n");
}

TEST(cut_spans_are_marked_and_enclose_nothing_across_a_gap)
{
    written_start(&folded_format, NULL);
    leaf(10, 11, "a");
    END_AS(20, "early");
    GAP(1000, 2000, 1);
    leaf(3000, 3002, "b");
    END_AS(3010, "late");
    BEGIN(3020, "open");
    leaf(3030, 3033, "c");
    assert_string_equal(written_finish(4000), "early (incomplete);a 1\nlate (incomplete);b 2\n"
                                              "open (incomplete);c 3\n");
}

TEST(names_cannot_break_a_line)
{
    written_start(&folded_format, NULL);
    leaf(10, 11, "a;b\nc d");
    leaf(20, 22, "");
    leaf(30, 33, "item 7");
    assert_string_equal(written_finish(40), "a\\x3bb\\x0ac d 1\n(empty) 2\nitem\u00a07 3\n");
}

static uint64_t sum_of_counts(const char *file)
{
    uint64_t sum = 0;

    for (const char *end; (end = strchr(file, '\n')); file = end + 1)
        sum += strtoull(memrchr(file, ' ', end - file), NULL, 10);
    return sum;
}

TEST(no_time_is_lost_to_the_cap_on_depth)
{
    written_start(&folded_format, NULL);
    for (uint64_t i = 1; i <= 300; i++)
        BEGIN(i, "r");
    for (uint64_t i = 1; i <= 300; i++)
        END(300 + i);
    assert_int_equal(sum_of_counts(written_finish(1000)), 599);
    assert_int_equal(count_of(written.file, "\n"), 251);
    assert_contains(written.file, ";r;(deeper) 99\n");
}

TEST(no_time_is_lost_to_the_cap_on_names)
{
    char name[16];

    written_start(&folded_format, NULL);
    BEGIN(1, "main");
    for (int i = 1; i <= 50010; i++) {
        snprintf(name, sizeof name, "n%d", i);
        leaf(US(i), US(i) + 1, name);
    }
    leaf(US(60000), US(60001), "late");
    END(SECOND + 1);
    assert_int_equal(sum_of_counts(written_finish(2 * SECOND)), SECOND);
    assert_contains(written.file, "\nmain;(other names) 50000\n");
    assert_contains(written.file, "\nmain;late 1000\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stacks_have_final_names_and_self_times_however_thinned),
        cmocka_unit_test(an_excluded_span_gives_way_to_its_children),
        cmocka_unit_test(cut_spans_are_marked_and_enclose_nothing_across_a_gap),
        cmocka_unit_test(names_cannot_break_a_line),
        cmocka_unit_test(no_time_is_lost_to_the_cap_on_depth),
        cmocka_unit_test(no_time_is_lost_to_the_cap_on_names),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
