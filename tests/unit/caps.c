/* A broken or hostile process gets a bounded share, and what it loses is counted. */
#include "lib/spans/state.h"
#include "lib/stats/state.h"
#include "tests/unit/support/trace.h"

#include <math.h>

static const struct builder *builder(void)
{
    return pipeline_builder(trace.pipeline);
}

static struct text numbered(uint64_t number)
{
    static char name[24];

    snprintf(name, sizeof name, "n%" PRIu64, number);
    return text_of(name);
}

/* Writing down spans by the hundred thousand would take most of the time. */
static void start_undrawn(void)
{
    trace_start(&(struct filter){.min_duration = SECOND});
}

static void assert_capped(enum cap cap, uint64_t events)
{
    assert_int_equal(trace.totals.capped_by[cap], events);
    assert_int_equal(trace.totals.capped, events);
    assert_in_range(trace.totals.filtered + events, 0, trace.totals.events);
}

static uint64_t now;

static void add_span(struct text name, uint64_t duration)
{
    BEGIN(now += 5, name);
    END(now += duration);
}

static uint64_t sum_of(const char *rows, const char *key)
{
    uint64_t sum = 0;

    for (const char *at = rows; (at = strchr(at, *key)); at++)
        sum += strncmp(at, key, strlen(key)) ? 0 : strtoull(at + strlen(key), NULL, 10);
    return sum;
}

TEST(frequent_and_costly_names_outlast_any_number_of_one_off_names)
{
    const uint64_t count = 130000;

    start_undrawn();
    now = 0;
    BEGIN(1, "open");
    add_span(TEXT("costly"), 500);
    for (uint64_t i = 0; i < count; i++) {
        add_span(numbered(i), 5 + i % 7);
        if (i % 1000 == 0)
            add_span(TEXT("frequent"), 1);
    }
    add_span(TEXT("late"), 9);
    assert_in_range(pipeline_stats(trace.pipeline)->row_count, 1, 50000);
    /* Each row holds a label, and as many again may await a sweep. */
    assert_in_range(table_count(&builder()->labels), 1, 2 * 50000 + 1);
    END(++now);
    trace_finish(SECOND);
    assert_contains(trace.rows, "\ncostly count=1 total=500 ");
    assert_contains(trace.rows, "\nfrequent count=130 total=130 ");
    assert_contains(trace.rows, "\nlate count=1 total=9 ");
    assert_int_equal(sum_of(trace.rows, "count="), count + 133);
    assert_int_equal(sum_of(trace.rows, "self="), now - 1);
    assert_int_equal(trace.totals.capped_by[CAP_NAMES],
                     2 * sum_of(trace.rows, "[tracebpf] count="));
}

TEST(names_that_a_filter_leaves_out_use_up_nothing)
{
    trace_start(&(struct filter){.exclude = {(const char *[]){"n*"}, 1}});
    now = 0;
    add_span(TEXT("first"), 1);
    for (uint64_t i = 0; i < 60000; i++)
        add_span(numbered(i), 5);
    add_span(TEXT("last"), 1);
    trace_finish(SECOND);
    assert_string_equal(trace.rows, "first count=1 total=1 self=1\nlast count=1 total=1 self=1\n");
    assert_int_equal(trace.totals.capped, 0);
}

TEST(histograms_stop_growing_at_their_budget)
{
    trace_start(NULL);
    for (uint64_t i = 1; i <= 4; i++) {
        if (i == 3)
            pipeline_stats(trace.pipeline)->buckets = 64 * MIB;
        BEGIN(10 * i, "a");
        END(10 * i + i);
    }
    assert_int_equal(pipeline_stats(trace.pipeline)->buckets, 64 * MIB + 2);
    trace_finish(SECOND);
    assert_contains(trace.rows, "a count=2 total=3 self=3\n");
    assert_contains(trace.rows, "(other names)[tracebpf] count=2 total=7 self=7\n");
    assert_capped(CAP_NAMES, 4);
}

TEST(spans_below_the_cap_on_depth_still_pair)
{
    const uint64_t depth = 65536 + 10;

    start_undrawn();
    for (uint64_t i = 1; i <= depth; i++)
        BEGIN(i, "deep");
    for (uint64_t i = 1; i <= depth; i++)
        END(depth + i);
    trace_finish(SECOND);
    assert_string_equal(trace.rows, "deep count=65536 total=131091 self=131091\n");
    assert_capped(CAP_OPEN_SPANS, 20);
}

TEST(the_oldest_async_span_makes_way)
{
    start_undrawn();
    for (uint64_t i = 0; i < 131072 + 10; i++)
        ASYNC(BEGIN, i + 1, "job", INT(i));
    ASYNC(END, 200011, "job", INT(10));
    ASYNC(END, 200012, "job", INT(9));
    trace_finish(300000);
    assert_string_equal(trace.rows, "job count=1 total=200000 self=200000\n");
    assert_capped(CAP_OPEN_SPANS, 10);
}

TEST(a_span_holds_64_keys)
{
    trace_start(NULL);
    BEGIN(1, "a");
    for (uint64_t i = 0; i < 70; i++)
        ARGUMENT(2, numbered(i), INT(0));
    ARGUMENT(3, numbered(63), INT(5));
    END(4);
    trace_finish(5);
    assert_contains(trace.log, " n62=0 n63=5\n");
    assert_capped(CAP_ARGUMENTS, 6);
}

TEST(a_greedy_process_does_not_starve_another)
{
    char filler[TEXT_MAX_BYTES];

    memset(filler, 'x', sizeof filler);
    trace_start(&(struct filter){.depth = 1});
    add_thread(2, 2);
    for (uint64_t i = 1; i <= 60000; i++)
        BEGIN(i, "greedy", .begin.edge.text = {filler, sizeof filler});
    assert_in_range(builder()->memory, 56 * MIB, 64 * MIB);
    BEGIN(10, "modest", .thread = 2, .begin.edge.text = TEXT("kept"));
    END(20, .thread = 2);
    FIRE(THREAD_EXIT, 70000);
    FIRE(THREAD_EXIT, 70000, .thread = 2);
    assert_int_equal(builder()->memory, 0);
    trace_finish(SECOND);
    assert_contains(trace.log, "1 modest 10..20 self=10 text=kept tid=2\n");
    assert_true(trace.totals.capped > 10000);
    assert_in_range(trace.totals.filtered + trace.totals.capped, 0, trace.totals.events);
}

TEST(flows_that_nobody_receives_are_forgotten)
{
    trace_start(&(struct filter){.exclude = {(const char *[]){"hidden"}, 1}});
    for (uint64_t i = 0; i < 65536 + 10; i++) {
        BEGIN(10 * i + 1, i < 7 ? "send" : "hidden");
        FIRE(FLOW_OUT, 10 * i + 2, .flow.id = i);
        END(10 * i + 3);
    }
    assert_int_equal(builder()->flow_ends, 65536);
    trace_finish(SECOND);
    assert_capped(CAP_FLOWS, 7);
}

TEST(an_endless_span_holds_few_flows)
{
    trace_start(NULL);
    BEGIN(1, "loop");
    for (uint64_t i = 1; i <= 5000; i++) {
        FIRE(FLOW_OUT, 10 * i, .flow.id = i);
        FIRE(FLOW_IN, 10 * i + 5, .flow.id = i);
    }
    assert_in_range(builder()->flow_ends, 0, 2048);
    trace_finish(SECOND);
    assert_int_equal(count_of(trace.log, "arrow"), 5000);
}

TEST(markers_of_threads_past_the_cap_are_counted)
{
    trace_start(NULL);
    for (uint32_t thread = 2; thread <= 131073; thread++)
        add_thread(thread, 1);
    BEGIN(10, "dropped", .thread = 131073);
    FIRE(THREAD_EXIT, 20);
    add_thread(131073, 1);
    BEGIN(30, "kept", .thread = 131073);
    trace_finish(40);
    assert_string_equal(trace.log, "1 kept 30..40 (no end) tid=131073\n");
    assert_capped(CAP_THREADS, 1);
}

TEST(recursion_needs_no_more_memory_as_it_goes_on)
{
    start_undrawn();
    BEGIN(1, "main");
    for (uint64_t time = 10; time <= 50000; time += 10) {
        BEGIN(time, "outer");
        BEGIN(time + 1, "inner");
        END(time + 2);
        END(time + 3);
    }
    assert_in_range(builder()->memory, 0, 2 * KIB);
    assert_in_range(pipeline_stats(trace.pipeline)->recursion.bytes, 0, KIB);
    trace_finish(SECOND);
    assert_contains(trace.rows, "inner count=5000 total=5000 self=5000\n");
}

TEST(counters_must_be_finite)
{
    trace_start(NULL);
    COUNTER(1, "c", REAL(NAN));
    COUNTER(2, "c", REAL(INFINITY));
    COUNTER(3, "c", REAL(1.5));
    trace_finish(4);
    assert_string_equal(trace.log, "c at 3 value=1.5\n");
    assert_capped(CAP_VALUES, 2);
}

TEST(a_thread_first_described_after_its_process_has_exited_adds_no_process)
{
    trace_start(NULL);
    FIRE(THREAD_EXIT, 1);
    FIRE(PROCESS_EXIT, 2, .process_exit.process = 1);
    add_thread(2, 1);
    FIRE(THREAD_EXIT, 3, .thread = 2);
    trace_finish(4);
    assert_int_equal(trace.totals.processes, 1);
    assert_int_equal(trace.totals.threads, 2);
}

static void keep_location(void *location, const struct span *span)
{
    *(struct text *)location = span->location;
}

TEST(upgrades_never_use_up_sites)
{
    static const struct sink_ops ops = {.span = keep_location};
    struct text location = {0};
    struct totals totals = {.start = START};
    struct sinks sinks = {1, {{&ops, &location}}};
    struct builder *builder = builder_new(&(struct filter){0}, &sinks, &totals);
    struct event begin = EVENT(EVENT_BEGIN, 1, START + 1, .begin.edge.name = TEXT("a"),
                               .place = {TEXT("main.c:1"), .site = 1});

    builder_add(builder, &EVENT(EVENT_THREAD, 1, START, .description.process = 1));
    builder_add(builder, &begin);
    builder_add(builder, &EVENT(EVENT_THREAD, 2, START, .description.process = 2));
    begin.thread = 2;
    begin.place.location = TEXT("shop.c:7");
    for (begin.place.site = 2; begin.place.site < 140000; begin.place.site++) {
        begin.time += 10;
        builder_add(builder, &begin);
        builder_add(builder, &EVENT(EVENT_END, 2, begin.time + 1));
        builder_add(builder, &EVENT(EVENT_PROCESS_EXIT, 0, begin.time, .process_exit.process = 3));
        assert_true(text_equal(location, TEXT("shop.c:7")));
    }
    builder_add(builder, &EVENT(EVENT_END, 1, begin.time + 2));
    assert_true(text_equal(location, TEXT("main.c:1")));
    builder_free(builder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(upgrades_never_use_up_sites),
        cmocka_unit_test(frequent_and_costly_names_outlast_any_number_of_one_off_names),
        cmocka_unit_test(names_that_a_filter_leaves_out_use_up_nothing),
        cmocka_unit_test(histograms_stop_growing_at_their_budget),
        cmocka_unit_test(spans_below_the_cap_on_depth_still_pair),
        cmocka_unit_test(the_oldest_async_span_makes_way),
        cmocka_unit_test(a_span_holds_64_keys),
        cmocka_unit_test(a_greedy_process_does_not_starve_another),
        cmocka_unit_test(flows_that_nobody_receives_are_forgotten),
        cmocka_unit_test(an_endless_span_holds_few_flows),
        cmocka_unit_test(markers_of_threads_past_the_cap_are_counted),
        cmocka_unit_test(recursion_needs_no_more_memory_as_it_goes_on),
        cmocka_unit_test(counters_must_be_finite),
        cmocka_unit_test(a_thread_first_described_after_its_process_has_exited_adds_no_process),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
