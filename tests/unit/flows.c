#include "tests/unit/support/trace.h"

static void span_with(enum event_kind kind, uint64_t time, const char *name, uint32_t thread)
{
    BEGIN(time, name, .thread = thread);
    trace_add((struct event){.kind = kind, .time = time + 5, .flow.id = 7, .thread = thread});
    END(time + 9, .thread = thread);
}

static void start(const struct filter *filter)
{
    trace_start(filter);
    add_thread(2, 2);
}

TEST(an_arrow_follows_both_of_its_spans)
{
    start(NULL);
    BEGIN(10, "send");
    FIRE(FLOW_OUT, 15, .flow.id = 7);
    span_with(EVENT_FLOW_IN, 20, "take", 2);
    END(40);
    trace_finish(50);
    assert_string_equal(trace.log, "1 take 20..29 self=9 tid=2\n"
                                   "1 send 10..40 self=30\n"
                                   "arrow 15->25 tid=2\n");
}

TEST(the_receiver_may_fire_first)
{
    start(NULL);
    BEGIN(10, "send");
    span_with(EVENT_FLOW_IN, 20, "take", 2);
    FIRE(FLOW_OUT, 35, .flow.id = 7);
    END(40);
    trace_finish(50);
    assert_contains(trace.log, "arrow 35->25 tid=2\n");
}

TEST(an_id_feeds_many_and_means_its_latest_sender)
{
    start(NULL);
    span_with(EVENT_FLOW_OUT, 10, "send", 1);
    span_with(EVENT_FLOW_IN, 20, "take", 2);
    span_with(EVENT_FLOW_IN, 30, "take", 2);
    span_with(EVENT_FLOW_OUT, 40, "send", 1);
    span_with(EVENT_FLOW_IN, 50, "take", 2);
    trace_finish(60);
    assert_int_equal(count_of(trace.log, "arrow"), 3);
    assert_contains(trace.log, "arrow 15->25");
    assert_contains(trace.log, "arrow 15->35");
    assert_contains(trace.log, "arrow 45->55");
}

TEST(an_instant_stands_in_for_a_missing_span)
{
    start(NULL);
    FIRE(FLOW_OUT, 10, .flow.id = 7);
    FIRE(FLOW_IN, 20, .flow.id = 7);
    trace_finish(30);
    assert_string_equal(trace.log,
                        "(flow)[tracebpf] at 10\n(flow)[tracebpf] at 20\narrow 10->20\n");
}

TEST(no_arrow_touches_a_filtered_span)
{
    const char *names[] = {"send", "take"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        start(&(struct filter){.exclude = {&names[i], 1}});
        span_with(EVENT_FLOW_OUT, 10, "send", 1);
        span_with(EVENT_FLOW_IN, 20, "take", 2);
        trace_finish(30);
        assert_null(strstr(trace.log, "arrow"));
        assert_int_equal(trace.totals.filtered, 3);
    }
}

TEST(no_arrow_crosses_a_loss)
{
    start(NULL);
    span_with(EVENT_FLOW_OUT, 10, "send", 1);
    GAP(100, 1000, 1);
    span_with(EVENT_FLOW_IN, 2000, "take", 2);
    trace_finish(3000);
    assert_null(strstr(trace.log, "arrow"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_arrow_follows_both_of_its_spans),
        cmocka_unit_test(the_receiver_may_fire_first),
        cmocka_unit_test(an_id_feeds_many_and_means_its_latest_sender),
        cmocka_unit_test(an_instant_stands_in_for_a_missing_span),
        cmocka_unit_test(no_arrow_touches_a_filtered_span),
        cmocka_unit_test(no_arrow_crosses_a_loss),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
