/* The markers that only libtracebpf-inject.so and the packages fire. */
#include "tests/unit/support/trace.h"

#define LIFT(when, title, ...) \
    FIRE(MAKE_ASYNC, when, .async = {TEXT(title), .key = INT(1)}, __VA_ARGS__)

TEST(a_lifted_span_keeps_its_start_and_arguments)
{
    trace_start(NULL);
    ENTER(10, "a", F);
    ENTER(20, "b", F);
    ARGUMENT(21, "size", INT(7));
    LIFT(30, "b");
    LEAVE(40, "a", F);
    ASYNC(END, 50, "b", INT(1));
    trace_finish(60);
    assert_string_equal(trace.log, "1 a 10..40 self=30\n0 b 20..50 self=30 id=1 size=7\n");
    assert_int_equal(trace.totals.filtered + trace.totals.incomplete, 0);
}

TEST(a_span_that_is_lifted_with_no_name_keeps_its_own)
{
    trace_start(NULL);
    ENTER(20, "b", F);
    FIRE(MAKE_ASYNC, 30, .async.key = INT(FIRST_AUTOMATIC_ID));
    ASYNC(END, 50, "b", INT(FIRST_AUTOMATIC_ID));
    trace_finish(60);
    assert_string_equal(trace.log, "0 b 20..50 self=30 async_id=1000000000000000\n");
}

TEST(lifting_a_span_that_was_never_seen_takes_no_other)
{
    trace_start(NULL);
    ENTER(10, "own", MAIN);
    LIFT(20, "b", .module = 2);
    LEAVE(30, "own", MAIN);
    ASYNC(END, 40, "b", INT(1));
    trace_finish(50);
    assert_int_equal(count_of(trace.log, "1 own 10..30 self=20\n"), 1);
    assert_int_equal(count_of(trace.log, "(no begin)"), 1);
}

TEST(an_argument_for_a_lost_marker_goes_to_no_other)
{
    trace_start(NULL);
    ARGUMENT(10, "payload", INT(0), .argument.owner = OWNER_NEXT_MARKER);
    GAP(11, 2000, 1);
    ASYNC(BEGIN, 3000, "job", INT(1));
    trace_finish(4000);
    assert_int_equal(count_of(trace.log, "job"), 1);
    assert_int_equal(count_of(trace.log, "payload"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lifted_span_keeps_its_start_and_arguments),
        cmocka_unit_test(a_span_that_is_lifted_with_no_name_keeps_its_own),
        cmocka_unit_test(lifting_a_span_that_was_never_seen_takes_no_other),
        cmocka_unit_test(an_argument_for_a_lost_marker_goes_to_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
