/* The table of functions by address, and the lines of a perf map. */
#include "loader/symbols/symbols.h"

#include "tests/unit/support/test.h"

static const char *name_at(const struct symbols *symbols, uint64_t address)
{
    const struct symbol *symbol = symbols_find(symbols, address);

    return symbol ? symbol->name : "none";
}

TEST(a_symbol_covers_its_size_under_its_plainest_name)
{
    struct symbols symbols = {0};

    symbols_add(&symbols, 0x100, 0x10, TEXT("__read"));
    symbols_add(&symbols, 0x100, 0x10, TEXT("read"));
    symbols_add(&symbols, 0x100, 0x10, TEXT("_read"));
    assert_string_equal(name_at(&symbols, 0xff), "none");
    assert_string_equal(name_at(&symbols, 0x100), "read");
    assert_string_equal(name_at(&symbols, 0x10f), "read");
    assert_string_equal(name_at(&symbols, 0x110), "none");
    symbols_free(&symbols);
}

TEST(a_line_of_a_perf_map_replaces_all_that_it_overlaps)
{
    struct symbols symbols = {0};

    symbols_add_perf_map(&symbols, TEXT("100 10 before\n110 10 a\n120 10 b\n130 10 after\n"
                                        "0x118 0x10 JS:*new file.js:1\n"));
    assert_string_equal(name_at(&symbols, 0x10f), "before");
    assert_string_equal(name_at(&symbols, 0x110), "none");
    assert_string_equal(name_at(&symbols, 0x120), "JS:*new file.js:1");
    assert_string_equal(name_at(&symbols, 0x128), "none");
    assert_string_equal(name_at(&symbols, 0x130), "after");
    symbols_free(&symbols);
}

TEST(bad_lines_are_skipped_and_an_unfinished_one_is_left_for_later)
{
    struct text lines = TEXT("\n100\n10 a\n100 \n100 10\n100 0 a\n-1 1 a\n"
                             "100 ffffffffffffffff a\n100 10 unfini");
    struct symbols symbols = {0};

    assert_int_equal(symbols_add_perf_map(&symbols, lines), lines.size - strlen("100 10 unfini"));
    assert_null(symbols.root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_symbol_covers_its_size_under_its_plainest_name),
        cmocka_unit_test(a_line_of_a_perf_map_replaces_all_that_it_overlaps),
        cmocka_unit_test(bad_lines_are_skipped_and_an_unfinished_one_is_left_for_later),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
