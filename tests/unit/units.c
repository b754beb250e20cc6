#include "tests/unit/support/test.h"

static uint64_t parsed(bool (*parse)(const char *, uint64_t *), const char *string)
{
    uint64_t value;

    assert_true(parse(string, &value));
    return value;
}

TEST(parses_times_and_sizes)
{
    assert_int_equal(parsed(parse_time, "7ns"), 7);
    assert_int_equal(parsed(parse_time, "1.001us"), 1001);
    assert_int_equal(parsed(parse_time, "500ms"), 500000000);
    assert_int_equal(parsed(parse_time, ".5s"), 500000000);
    assert_int_equal(parsed(parse_time, "2m"), 120000000000);
    assert_int_equal(parsed(parse_time, "1.5h"), 5400000000000);
    assert_int_equal(parsed(parse_size, "4096"), 4096);
    assert_int_equal(parsed(parse_size, "64k"), 65536);
    assert_int_equal(parsed(parse_size, "32MiB"), 33554432);
    assert_int_equal(parsed(parse_size, "1.5G"), 1610612736);
}

TEST(rejects_malformed_quantities)
{
    const char *const times[] = {"",    "5",    "s",    ".s",   "5.s", "-1s",    "+1s",     " 1s",
                                 "1 s", "1e3s", "0x1s", "nans", "1sx", "1.2.3s", "9999999h"};
    const char *const sizes[] = {"", "K", "-1", "1X", "1KK", "1e3", "99999999T"};
    uint64_t value;

    for (size_t i = 0; i < COUNT_OF(times); i++)
        assert_false(parse_time(times[i], &value));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_false(parse_size(sizes[i], &value));
}

TEST(parses_counts_up_to_a_maximum)
{
    uint64_t count;

    assert_true(parse_count("010", 10, &count));
    assert_int_equal(count, 10);
    assert_false(parse_count("11", 10, &count));
    assert_false(parse_count("", 10, &count));
    assert_false(parse_count("-1", UINT64_MAX, &count));
    assert_false(parse_count("18446744073709551616", UINT64_MAX, &count));
}

TEST(formats_three_significant_digits)
{
    assert_string_equal(format_time(0).text, "0 ns");
    assert_string_equal(format_time(999).text, "999 ns");
    assert_string_equal(format_time(1000).text, "1.00 us");
    assert_string_equal(format_time(9996).text, "10.0 us");
    assert_string_equal(format_time(99960).text, "100 us");
    assert_string_equal(format_time(999600).text, "1.00 ms");
    assert_string_equal(format_time(7200 * SECOND).text, "7200 s");
    assert_string_equal(format_size(1536).text, "1.50 KiB");
    assert_string_equal(format_count(999).text, "999");
    assert_string_equal(format_count(1000).text, "1,000");
    assert_string_equal(format_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parses_times_and_sizes),
        cmocka_unit_test(rejects_malformed_quantities),
        cmocka_unit_test(parses_counts_up_to_a_maximum),
        cmocka_unit_test(formats_three_significant_digits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
