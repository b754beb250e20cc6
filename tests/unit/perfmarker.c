#include "tests/unit/support/written.h"

#define TEN "0123456789"

TEST(threads_rise_and_columns_line_up)
{
    written_start(&perfmarker_format, NULL);
    add_thread(10, 1);
    BEGIN(50, TEN TEN TEN TEN TEN, .thread = 10);
    BEGIN(100, "draft");
    leaf(200, 300, "");
    END(350, .thread = 10);
    END_AS(1500, "load scene", .end.edge.group = TEXT("I\tO\u3000"));
    ASYNC(BEGIN, 1600, "not a marker", INT(0));
    assert_string_equal(written_finish(2000),
                        "=====Perfmarker Output=====\n1\n4\n"
                        "clBeginPerfMarker   load&nbsp;scene                                   "
                        "1000100                I&nbsp;O&nbsp;\n"
                        "clBeginPerfMarker   (empty)                                           "
                        "1000200                Default\n"
                        "clEndPerfMarker     1000300\nclEndPerfMarker     1001500\n10\n2\n"
                        "clBeginPerfMarker   " TEN TEN TEN TEN TEN
                        "   1000050                Default\n"
                        "clEndPerfMarker     1000350\n");
    assert_string_equal(written.writer.warning, "");
}

TEST(unbalanced_threads_are_mended_and_named)
{
    written_start(&perfmarker_format, NULL);
    add_thread(7, 1);
    END_AS(10, "early", .thread = 7);
    BEGIN(20, "open");
    GAP(1000, 2000, 1, .thread = 7);
    written_finish(3000);
    assert_contains(written.file, "\n1\n2\nclBeginPerfMarker   open&nbsp;(no&nbsp;end) ");
    assert_contains(written.file, "1003000\n7\n4\nclBeginPerfMarker   early&nbsp;(no&nbsp;begin) ");
    assert_contains(written.file, "clBeginPerfMarker   (gap) ");
    assert_int_equal(count_of(written.file, "clEndPerfMarker"), 3);
    assert_contains(written.writer.warning, "unbalanced markers in threads 7, 1;");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_rise_and_columns_line_up),
        cmocka_unit_test(unbalanced_threads_are_mended_and_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
