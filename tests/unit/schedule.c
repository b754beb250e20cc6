/* --sched, --stacks and the slowest spans, from hand-fed events. */
#include "tests/unit/support/random.h"
#include "tests/unit/support/written.h"

#define OFF(when, runtime) FIRE(OFF_CPU, when, .cpu_switch = {runtime, .next = ACTIVITY_RUNNABLE})
#define SLEEP(when, runtime) FIRE(OFF_CPU, when, .cpu_switch = {runtime, .next = ACTIVITY_SLEEPING})
#define ON(when, runtime) FIRE(ON_CPU, when, .cpu_switch.cpu_time = runtime)
#define TICK(when, runtime) FIRE(TICK, when, .tick.cpu_time = runtime)
#define WAKE(when) FIRE(WAKE, when, .waker = {9, 9, .name = TEXT("friend")})
#define SCHEDULED 2 /* the thread that the macros mean, by way of add() */

static void add(struct event event)
{
    event.thread = SCHEDULED;
    trace_add(event);
}
#define trace_add(...) add(__VA_ARGS__)

static void start(const struct format *format, const struct filter *filter)
{
    written_start(format, filter);
    THREAD(0, 2, 1, .description.name = TEXT("main"), .description.has_sched = true);
}

static void assert_times(const char *name, uint64_t cpu, uint64_t runnable, uint64_t blocked,
                         uint64_t switches)
{
    char wanted[128];
    const char *row = strstr(written.file, name);

    assert_non_null(row);
    snprintf(wanted, sizeof wanted, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",1,0,0,0\n",
             cpu, runnable, blocked, switches);
    char *line = strndup(row, strcspn(row, "\n") + 1);
    assert_contains(line, wanted);
    free(line);
}

TEST(the_first_time_slice_goes_by_the_clock_and_later_ones_by_the_kernel)
{
    start(&csv_format, NULL);
    BEGIN(100, "job");
    SLEEP(200, 77000);
    WAKE(1200);
    ON(1500, 77000);
    OFF(1600, 77130);
    ON(2000, 77130);
    END(2050);
    written_finish(3000);
    assert_times("job", 100 + 130 + 50, 300 + 400 - 30, 1000, 2);
}

TEST(a_marker_that_was_preempted_counts_from_its_own_time)
{
    start(&csv_format, NULL);
    BEGIN(100, "early");
    OFF(210, 0);
    ON(1000, 0);
    END(200);
    written_finish(3000);
    assert_times("early", 100, 0, 0, 0);
}

TEST(a_first_marker_that_switches_overtook_counts_from_its_own_time)
{
    start(&csv_format, NULL);
    for (uint64_t i = 0; i < 6; i++) {
        OFF(200 + 100 * i, 5000 + 40 * i);
        ON(260 + 100 * i, 5000 + 40 * i);
    }
    BEGIN(150, "first");
    END(800);
    written_finish(3000);
    assert_times("first", 50 + 6 * 40, 6 * 60, 0, 6);
}

TEST(a_wake_up_on_the_way_off_the_cpu_leaves_no_blocked_time)
{
    start(&csv_format, NULL);
    BEGIN(100, "job");
    WAKE(190);
    SLEEP(200, 0);
    ON(700, 0);
    END(800);
    written_finish(3000);
    assert_times("job", 200, 500, 0, 1);
}

TEST(a_span_bears_only_its_share_of_stolen_time)
{
    start(&csv_format, NULL);
    ON(0, 0);
    BEGIN(US(900), "late");
    OFF(US(1000), US(500));
    ON(US(1100), US(500));
    END(US(1200));
    written_finish(US(2000));
    assert_times("late", US(150), US(150), 0, 1);
}

TEST(a_tick_tells_of_stolen_time_before_any_switch_does)
{
    start(&csv_format, NULL);
    ON(0, US(7000));
    BEGIN(US(100), "robbed");
    TICK(US(1000), US(8000));
    TICK(US(5000), US(9000));
    TICK(US(6000), US(10000));
    END(US(6100));
    BEGIN(US(6200), "spared");
    END(US(6700));
    written_finish(US(9000));
    assert_times("robbed", US(3000), US(3000), 0, 0);
    assert_times("spared", US(500), 0, 0, 0);
}

TEST(ticks_place_stolen_time_in_a_long_time_slice_even_the_first)
{
    start(&csv_format, NULL);
    BEGIN(0, "whole");
    TICK(US(1000), US(50000));
    BEGIN(US(98000), "last part");
    TICK(US(99000), US(148000));
    BEGIN(US(99500), "robbed at its end");
    TICK(US(100000), US(149000));
    OFF(US(103000), US(150000));
    ON(US(104000), US(150000));
    for (int i = 0; i < 3; i++)
        END(US(104000));
    written_finish(US(105000));
    assert_times("whole", US(101000), US(3000), 0, 1);
    assert_times("last part", US(3000), US(3000), 0, 1);
    assert_times("robbed at its end", US(1500), US(3000), 0, 1);
}

TEST(a_marker_that_a_tick_overtook_counts_from_its_own_time)
{
    start(&csv_format, NULL);
    ON(0, 0);
    BEGIN(US(100), "before");
    TICK(US(1000), US(1000));
    TICK(US(3000), US(2000));
    END(US(900));
    BEGIN(US(2000), "within");
    END(US(3100));
    written_finish(US(4000));
    assert_times("before", US(800), 0, 0, 0);
    assert_times("within", US(600), US(500), 0, 0);
}

TEST(stolen_time_does_not_break_a_running_state)
{
    start(&chrome_format, NULL);
    ON(US(1000), 0);
    TICK(US(3000), US(1000));
    TICK(US(5000), US(2000));
    OFF(US(6000), US(3000));
    written_finish(US(7000));
    assert_int_equal(count_of(written.file, "\"Running\""), 1);
    assert_contains(written.file, "\"ts\":1000.251,\"dur\":4999.999");
}

TEST(an_unreported_return_to_the_cpu_is_worked_out_from_the_next_switch)
{
    start(&csv_format, NULL);
    BEGIN(100, "around");
    OFF(200, 5000);
    OFF(1000, 5300);
    BEGIN(2100, "inside");
    END(2150);
    BEGIN(2200, "across");
    OFF(2400, 5700);
    ON(3000, 5700);
    END(3010);
    END(3020);
    BEGIN(3100, "unknown");
    OFF(3200, 5900);
    END(4000);
    written_finish(5000);
    assert_times("around", 100 + 300 + 400 + 20, 2100, 0, 3);
    assert_times("inside", 50, 0, 0, 0);
    assert_times("across", 210, 600, 0, 1);
    assert_contains(written.file, ",0,100,0,0,1,1,800,0,0\n");
    assert_int_equal(trace.totals.unscheduled, 0);
}

TEST(a_sleep_whose_wake_up_went_unreported_is_still_blocked_time)
{
    start(&csv_format, NULL);
    ON(0, 0);
    BEGIN(100, "return seen");
    SLEEP(200, 200);
    ON(1000, 200);
    END(1100);
    BEGIN(1200, "return unseen");
    SLEEP(1300, 500);
    OFF(5000, 600);
    ON(5500, 600);
    END(5600);
    written_finish(6000);
    assert_times("return seen", 200, 0, 800, 1);
    assert_times("return unseen", 300, 500, 3600, 2);
}

TEST(switches_wait_behind_a_doubtful_end)
{
    start(&csv_format, NULL);
    BEGIN(10, "outer", .begin.origin = F);
    BEGIN(20, "inner", .begin.origin = G);
    END(30, .end.origin = F);
    for (uint64_t i = 0; i < 5000; i++) {
        OFF(100 + 10 * i, i);
        ON(109 + 10 * i, i);
    }
    END(60000, .end.origin = F);
    written_finish(70000);
    assert_times("inner", 10, 0, 0, 0);
    assert_int_equal(trace.totals.incomplete, 0);
}

TEST(a_loss_voids_the_spans_around_it_and_no_later_one)
{
    start(&chrome_format, NULL);
    BEGIN(100, "void");
    OFF(150, 0);
    ON(160, 0);
    SLEEP(200, 40);
    lose_switches(900, 2);
    END(1000);
    BEGIN(1100, "sound");
    END(1200);
    written_finish(2000);
    assert_int_equal(count_of(written.file, "cpu_ns"), 1);
    assert_contains(written.file, "\"cpu_ns\":100,\"runnable_ns\":0,\"blocked_ns\":0");
    assert_int_equal(count_of(written.file, "(state unknown)"), 1);
    assert_null(strstr(written.file, "Sleeping"));
    assert_true(trace.totals.unscheduled == 1 && trace.totals.switches_lost == 2);
    assert_true(trace.totals.events == 4 && trace.totals.lost == 0);
}

TEST(a_cut_span_has_times_and_one_without_a_begin_has_none)
{
    start(&chrome_format, NULL);
    END(50);
    BEGIN(100, "stuck");
    ARGUMENT(110, "cpu_ns", INT(5));
    SLEEP(200, 0);
    written_finish(1000);
    assert_int_equal(count_of(written.file, "blocked_ns"), 1);
    assert_contains(written.file, "{\"user_cpu_ns\":5,\"cpu_ns\":100,\"runnable_ns\":0,"
                                  "\"blocked_ns\":800,\"context_switches\":1,\"incomplete\"");
}

TEST(a_stack_may_come_before_or_after_its_wait_or_never)
{
    start(&summary_format, NULL);
    FIRE(WAIT, 10, .wait.until = 50);
    STACK(10, "idle");
    BEGIN(100, "job");
    STACK(200, "schedule\nlock\x1b");
    FIRE(WAIT, 200, .wait.until = 300);
    FIRE(WAIT, 400, .wait.until = 700);
    FIRE(WAIT, 800, .wait.until = 900);
    END(1000);
    FIRE(THREAD_EXIT, 1100);
    STACK(400, "schedule\nlock\x1b");
    written_finish(2000);
    assert_contains(written.file, "400 ns  job, in 2 waits of at most 300 ns\n"
                                  "           schedule < lock\\x1b\n\nSlowest");
    assert_contains(written.file, "1 stack lost");
}

TEST(the_slowest_spans_keep_their_arguments_and_biggest_child)
{
    start(&summary_format, NULL);
    for (uint64_t i = 1; i <= 9; i++) {
        BEGIN(US(i), "job", .begin.edge.text = TEXT("a\nb"));
        ARGUMENT(US(i) + 1, "size", INT(i));
        BEGIN(US(i) + 10, "big");
        END(US(i) + 40);
        BEGIN(US(i) + 50, "small");
        END(US(i) + 60);
        END(US(i) + 100 + i);
        ASYNC(BEGIN, US(i) + 200, "call", INT(i));
        ASYNC(END, US(i) + 700 + i, "call", INT(i));
    }
    written_finish(US(20));
    assert_contains(written.file,
                    "id=7\n   109 ns  job, at 9.00 us in pid 1, tid 2: text=\"a\\x0ab\", size=9\n"
                    "    30 ns    big\n"
                    "           job: cpu 109 ns, runnable 0 ns, blocked 0 ns, 0 context");
    assert_contains(written.file, "Slowest spans:\n   509 ns  call, ");
    assert_int_equal(count_of(written.file, ", at "), DEFAULT_SLOWEST);
}

TEST(the_biggest_child_is_found_through_an_incomplete_span)
{
    start(&summary_format, NULL);
    BEGIN(100, "job", .begin.is_scope = true);
    BEGIN(110, "small");
    END(120);
    BEGIN(130, "abandoned");
    BEGIN(140, "big");
    END(840);
    END_AS(900, "job", .end.is_scope = true);
    written_finish(1000);
    assert_contains(written.file, "1 span incomplete");
    assert_contains(written.file, "tid 2\n   700 ns    big\n");
}

static void check_sum(void *count, const struct span *span)
{
    if (!span->measured)
        return;

    const uint64_t *values = span->measured->values;
    assert_int_equal(span->measured->known, SCHED_MEASUREMENTS);
    assert_true(values[MEASUREMENT_CPU] <= span->duration &&
                values[MEASUREMENT_BLOCKED] <= span->duration);
    assert_int_equal(values[MEASUREMENT_CPU] + values[MEASUREMENT_RUNNABLE] +
                         values[MEASUREMENT_BLOCKED] + values[MEASUREMENT_UNKNOWN],
                     span->duration);
    ++*(size_t *)count;
}

static void add_random(uint64_t *seed, uint64_t now)
{
    static const enum event_kind kinds[] = {
        EVENT_BEGIN,  EVENT_END,      EVENT_BEGIN,   EVENT_END,  EVENT_ON_CPU,   EVENT_WAKE,
        EVENT_TICK,   EVENT_STACK,    EVENT_OFF_CPU, EVENT_WAIT, EVENT_HOLD,     EVENT_STALL,
        EVENT_SAMPLE, EVENT_DEADLOCK, EVENT_GAP,     EVENT_EXEC, EVENT_SCHED_GAP};
    uint32_t choices = COUNT_OF(kinds) - (random_below(seed, 20) ? 3 : 0);
    struct event event = random_small_event(seed, kinds[random_below(seed, choices)]);
    uint64_t until = now + random_below(seed, 300);
    uint64_t cpu_time = random_bits(seed);

    cpu_time >>= random_below(seed, 64);
    event.time = now + US(100) * random_below(seed, 4);
    if (event.kind == EVENT_BEGIN)
        event.begin.is_scope = false;
    else if (event.kind == EVENT_END)
        event.end.is_scope = false;
    else if (event.kind == EVENT_ON_CPU || event.kind == EVENT_OFF_CPU)
        event.cpu_switch.cpu_time = cpu_time;
    else if (event.kind == EVENT_TICK)
        event.tick.cpu_time = cpu_time;
    else if (event.kind == EVENT_WAIT)
        event.wait.until = until;
    else if (event.kind == EVENT_STALL)
        event.stall.until = until;
    else if (event.kind == EVENT_GAP || event.kind == EVENT_SCHED_GAP)
        event.gap.until = until;
    add(event);
}

TEST(any_order_of_events_gives_times_that_add_up_and_valid_files)
{
    static const struct sink_ops ops = {.span = check_sum};
    size_t count = 0;

    for (uint64_t round = 0; round < 100; round++) {
        uint64_t seed = round;
        struct captured json;
        struct captured perfetto;
        struct sink sinks[] = {{&ops, &count},
                               capture_start(&json, &chrome_format),
                               capture_start(&perfetto, &perfetto_format)};

        trace_start_with(NULL, sinks, COUNT_OF(sinks));
        THREAD(0, 2, 1, .description.has_sched = true);
        for (uint64_t i = 0; i < 300; i++)
            add_random(&seed, US(100) * i);
        trace_finish(US(40000));
        char *file = capture_finish(&json);
        assert_true(is_json(file));
        free(file);
        free(capture_finish(&perfetto));
    }
    assert_true(count > 1000);
}

TEST(a_late_marker_bears_its_share_of_stolen_time_like_any_other)
{
    start(&csv_format, NULL);
    ON(0, 0);
    BEGIN(US(100), "ends late");
    OFF(US(1000), US(500));
    ON(US(1100), US(500));
    END(US(900));
    BEGIN(US(900), "begins late");
    END(US(1200));
    written_finish(US(2000));
    assert_times("ends late", US(400), US(400), 0, 0);
    assert_times("begins late", US(150), US(150), 0, 1);
}

TEST(a_marker_whose_clock_is_a_little_ahead_does_not_end_the_time_off_the_cpu)
{
    start(&csv_format, NULL);
    ON(0, 0);
    SLEEP(1000, 1000);
    BEGIN(1010, "sleeps");
    WAKE(US(500));
    ON(US(600), 1000);
    END(US(601));
    OFF(US(700), US(101));
    BEGIN(US(700) + 10, "is preempted");
    ON(US(900), US(101));
    END(US(901));
    written_finish(US(2000));
    assert_times("sleeps", US(1), US(100), US(499) - 10, 0);
    assert_times("is preempted", US(1), US(200) - 10, 0, 0);
}

TEST(a_missed_switch_costs_only_its_own_stretch)
{
    start(&chrome_format, NULL);
    ON(0, 0);
    BEGIN(100, "missed its return");
    SLEEP(200, 200);
    WAKE(US(900));
    END(US(901));
    SLEEP(US(902), 1500);
    ON(US(903), 1500);
    BEGIN(US(904), "missed its leaving");
    ON(US(950), 4500);
    SLEEP(US(951), 5500);
    WAKE(US(960));
    ON(US(961), 5500);
    END(US(962));
    written_finish(US(1000));
    assert_contains(written.file, "{\"cpu_ns\":100,\"runnable_ns\":0,\"blocked_ns\":899800,"
                                  "\"context_switches\":1,\"unknown_ns\":1000}");
    assert_contains(written.file, "{\"cpu_ns\":4000,\"runnable_ns\":1000,\"blocked_ns\":9000,"
                                  "\"context_switches\":2,\"unknown_ns\":44000}");
}

TEST(recursion_counts_once_in_the_times_of_a_row)
{
    start(&csv_format, NULL);
    ON(0, 0);
    BEGIN(100, "walk");
    BEGIN(150, "walk");
    SLEEP(200, 200);
    WAKE(1200);
    ON(1300, 200);
    END(1350);
    END(1400);
    written_finish(2000);
    assert_contains(written.file, "walk,Default,2,1300,");
    assert_contains(written.file, ",200,100,1000,1,2,0,0,0\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_time_slice_goes_by_the_clock_and_later_ones_by_the_kernel),
        cmocka_unit_test(a_marker_that_was_preempted_counts_from_its_own_time),
        cmocka_unit_test(a_first_marker_that_switches_overtook_counts_from_its_own_time),
        cmocka_unit_test(a_wake_up_on_the_way_off_the_cpu_leaves_no_blocked_time),
        cmocka_unit_test(a_span_bears_only_its_share_of_stolen_time),
        cmocka_unit_test(a_tick_tells_of_stolen_time_before_any_switch_does),
        cmocka_unit_test(ticks_place_stolen_time_in_a_long_time_slice_even_the_first),
        cmocka_unit_test(a_marker_that_a_tick_overtook_counts_from_its_own_time),
        cmocka_unit_test(stolen_time_does_not_break_a_running_state),
        cmocka_unit_test(an_unreported_return_to_the_cpu_is_worked_out_from_the_next_switch),
        cmocka_unit_test(a_sleep_whose_wake_up_went_unreported_is_still_blocked_time),
        cmocka_unit_test(switches_wait_behind_a_doubtful_end),
        cmocka_unit_test(a_loss_voids_the_spans_around_it_and_no_later_one),
        cmocka_unit_test(a_cut_span_has_times_and_one_without_a_begin_has_none),
        cmocka_unit_test(a_stack_may_come_before_or_after_its_wait_or_never),
        cmocka_unit_test(the_slowest_spans_keep_their_arguments_and_biggest_child),
        cmocka_unit_test(the_biggest_child_is_found_through_an_incomplete_span),
        cmocka_unit_test(any_order_of_events_gives_times_that_add_up_and_valid_files),
        cmocka_unit_test(a_late_marker_bears_its_share_of_stolen_time_like_any_other),
        cmocka_unit_test(a_marker_whose_clock_is_a_little_ahead_does_not_end_the_time_off_the_cpu),
        cmocka_unit_test(a_missed_switch_costs_only_its_own_stretch),
        cmocka_unit_test(recursion_counts_once_in_the_times_of_a_row),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
