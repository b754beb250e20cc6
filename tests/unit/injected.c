/* The markers that only libtracebpf-inject.so fires. */
#include "tests/unit/support/trace.h"

#define RANGE(title) .name = TEXT(title), .number = 1
#define LIFT(when, title) FIRE(ASYNC_BEGIN, when, RANGE(title), .scoped = true)

TEST(a_lifted_span_keeps_its_start_and_arguments)
{
    trace_start(NULL);
    ENTER(10, "a", F);
    ENTER(20, "b", F);
    FIRE(ARGUMENT, 21, .name = TEXT("size"), .number = 7);
    LIFT(30, "b");
    LEAVE(40, "a", F);
    FIRE(ASYNC_END, 50, RANGE("b"));
    trace_finish(60);
    assert_string_equal(trace.log, "1 a 10..40 self=30\n0 b 20..50 self=30 id=1 size=7\n");
    assert_int_equal(trace.totals.filtered + trace.totals.incomplete, 0);
}

TEST(lifting_a_span_that_was_never_seen_takes_no_other)
{
    trace_start(NULL);
    ENTER(10, "own", MAIN);
    FIRE(ASYNC_BEGIN, 20, RANGE("b"), .scoped = true, .module = 2);
    LEAVE(30, "own", MAIN);
    FIRE(ASYNC_END, 40, RANGE("b"));
    trace_finish(50);
    assert_int_equal(count_of(trace.log, "1 own 10..30 self=20\n"), 1);
    assert_int_equal(count_of(trace.log, "(no begin)"), 1);
}

TEST(an_argument_for_a_lost_marker_goes_to_no_other)
{
    trace_start(NULL);
    FIRE(ARGUMENT, 10, .name = TEXT("payload"), .scoped = true);
    FIRE(GAP, 11, .until = 2000, .number = 1);
    FIRE(ASYNC_BEGIN, 3000, RANGE("job"));
    trace_finish(4000);
    assert_int_equal(count_of(trace.log, "job"), 1);
    assert_int_equal(count_of(trace.log, "payload"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lifted_span_keeps_its_start_and_arguments),
        cmocka_unit_test(lifting_a_span_that_was_never_seen_takes_no_other),
        cmocka_unit_test(an_argument_for_a_lost_marker_goes_to_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
