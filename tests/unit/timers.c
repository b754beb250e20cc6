#include "tests/unit/support/written.h"

#define TIMER(edge, us, title, file, ...) ASYNC(edge, US(us), title, STRING(file), __VA_ARGS__)

#define FILES "------------- Compilation time consumption of each file: ----------------\n"
#define SUMS "------------- Compilation time consumption summed up: -------------------\n"
#define FOOT                                                                      \
    "-------------------------------------------------------------------------\n" \
    "Files handled in parallel can sum to more than the wall time.\n"

TEST(files_are_summed_sorted_and_nested)
{
    written_start(&timers_format, &(struct filter){.min_duration = SECOND});
    add_thread(2, 1);
    add_thread(3, 1);
    TIMER(BEGIN, 1, "Total", "");
    TIMER(BEGIN, 100, "Parse", "tiny.ts", .thread = 2);
    TIMER(END, 600, "Parse", "tiny.ts", .thread = 2);
    TIMER(BEGIN, 1000, "Parse", "big.ts", .thread = 2);
    BEGIN(US(1100), "Scan", .thread = 2);
    END(US(1350), .thread = 2);
    TIMER(BEGIN, 2000, "Emit", "tiny.ts", .thread = 3); /* inside big.ts by chance */
    TIMER(END, 2007, "Emit", "tiny.ts", .thread = 3);
    TIMER(END, 13406, "Parse", "big.ts", .thread = 3);
    TIMER(BEGIN, 14000, "Parse", "tiny.ts");
    TIMER(END, 14413, "Parse", "tiny.ts");
    TIMER(BEGIN, 15000, "Parse", "small.ts");
    TIMER(END, 55121, "Total", "");
    assert_string_equal(written_finish(US(60000)),
                        FILES " #Parse, time consumption of each file:\n"
                              "big.ts: 12.406 ms\ntiny.ts: 0.913 ms\n"
                              " #Parse, Incomplete records:\n  small.ts: Lack of end time\n"
                              " #Emit, time consumption of each file:\ntiny.ts: 0.007 ms\n" SUMS
                              "Total: 55.120 ms\n #Parse: 13.319 ms\n  ##Scan: 0.250 ms\n"
                              " #Emit: 0.007 ms\n" FOOT);
}

TEST(each_incomplete_record_has_its_reason)
{
    written_start(&timers_format, NULL);
    TIMER(END, 1, "T", "a");
    TIMER(END, 2, "T", "a");
    TIMER(END, 3, "T", "b");
    TIMER(BEGIN, 4, "T", "b");
    TIMER(BEGIN, 5, "T", "c");
    GAP(US(6), US(7), 2);
    TIMER(END, 8, "T", "c", .async.losses = 1);
    BEGIN(US(9), "T");
    assert_string_equal(written_finish(US(10)),
                        FILES "T, Incomplete records:\n  (no key): Lack of end time\n"
                              "  a: Lack of start time (2 times)\n"
                              "  b: The end time is earlier than the start time\n"
                              "  c: Events were lost in between\n" SUMS "T: 0.000 ms\n" FOOT
                              "The trace is not whole: 2 events lost.\n");
}

TEST(short_intervals_add_up_and_mutual_recursion_has_levels)
{
    written_start(&timers_format, NULL);
    BEGIN(100, "a");
    BEGIN(200, "#b");
    for (uint64_t i = 1; i <= 10; i++)
        leaf(US(i), US(i) + 400, "a");
    END(US(20) + 200);
    END(US(30) + 100);
    assert_string_equal(written_finish(US(40)),
                        FILES SUMS "a: 0.034 ms\n #\\x23b: 0.020 ms\n" FOOT);
}

TEST(files_past_the_cap_stay_in_the_sum)
{
    char key[TEXT_MAX_BYTES];

    written_start(&timers_format, NULL);
    for (int i = 1; i <= 20000; i++) {
        snprintf(key, sizeof key, "%1000d", i);
        TIMER(BEGIN, 2 * i, "T", key);
        TIMER(END, 2 * i + 1, "T", key);
    }
    const char *line = strstr(written_finish(SECOND), "T, records past the cap on files: ");
    assert_non_null(line);
    assert_int_equal(
        count_of(written.file, ": 0.001 ms\n") + strtoul(strchr(line, ':') + 1, NULL, 10), 20000);
    assert_contains(line, "\nT: 20.000 ms\n");
}

TEST(the_cheapest_events_are_pooled_at_the_cap)
{
    char name[16];

    written_start(&timers_format, NULL);
    BEGIN(1, "main");
    for (int i = 1; i <= 10010; i++) {
        snprintf(name, sizeof name, "n%d", i);
        TIMER(BEGIN, 2 * i, name, "a.js");
        TIMER(END, 2 * i + 1, name, "a.js");
    }
    TIMER(BEGIN, 30000, "late", "a.js");
    TIMER(END, 35000, "late", "a.js");
    END(SECOND);
    written_finish(SECOND);
    assert_contains(written.file, "\n #late: 5.000 ms\n");
    assert_contains(written.file,
                    "\n(other names), time consumption of each file:\na.js: 10.000 ms\n");
    assert_contains(written.file, "\n(other names): 10.000 ms\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_summed_sorted_and_nested),
        cmocka_unit_test(each_incomplete_record_has_its_reason),
        cmocka_unit_test(short_intervals_add_up_and_mutual_recursion_has_levels),
        cmocka_unit_test(files_past_the_cap_stay_in_the_sum),
        cmocka_unit_test(the_cheapest_events_are_pooled_at_the_cap),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
