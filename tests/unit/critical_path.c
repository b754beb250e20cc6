/* Where one instance's time went. Times are in microseconds, so that nudges do not show. */
#include "tests/unit/support/explained.h"
#include "tests/unit/support/random.h"

#define OPEN(when, name, on) BEGIN(US(when), name, .thread = (on))
#define CLOSE(when, on) END(US(when), .thread = (on))
#define SEND(when, number, on) FIRE(FLOW_OUT, US(when), .flow.id = (number), .thread = (on))
#define RECEIVE(when, number, on) FIRE(FLOW_IN, US(when), .flow.id = (number), .thread = (on))
#define JOB(edge, when, name, id, on) ASYNC(edge, US(when), name, INT(id), .thread = (on))
#define DEPART(when, on) FIRE(ASYNC_LEAVE, US(when), .thread = (on))

static void span(uint64_t begin, uint64_t end, const char *name, uint32_t thread)
{
    OPEN(begin, name, thread);
    CLOSE(end, thread);
}

static void handle(uint64_t begin, uint64_t end, const char *name, uint32_t thread, uint64_t flow)
{
    OPEN(begin, name, thread);
    RECEIVE(begin + 1, flow, thread);
    CLOSE(end, thread);
}

/* The causes of the slowest "request", which has too few others to be compared with. */
static const char *breakdown_with(void (*fire)(void), struct filter filter)
{
    static struct string text;

    filter.view.slowest = 1;

    const struct explanation *explanation = explain_fired(fire, "request", &filter);
    text = (struct string){""};
    for (size_t i = 0; i < explanation->cause_count; i++) {
        const struct tail_cause *cause = &explanation->causes[i];

        if (cause->ns > (int64_t)US(20))
            string_append(text.text, "%s %" PRId64 "; ", cause_text(cause),
                          (cause->ns + 5000) / 10000 * 10);
    }
    return text.text;
}

static const char *breakdown(void (*fire)(void))
{
    return breakdown_with(fire, (struct filter){.depth = 0});
}

static void fan_out(void)
{
    OPEN(0, "request", 1);
    SEND(100, 1, 1);
    SEND(100, 2, 1);
    handle(200, 700, "quick", 2, 1);
    handle(400, 2000, "slow", 3, 2);
    span(150, 500, "meanwhile", 1);
    span(510, 2050, "wait", 1);
    CLOSE(2050, 1);
}

TEST(of_parallel_work_only_the_last_to_end_counts)
{
    assert_string_equal(breakdown(fan_out), "request/slow 1600; request queued request>slow 300; "
                                            "request 100; request/wait 50; ");
}

static void fire_and_forget(void)
{
    OPEN(0, "request", 1);
    SEND(100, 1, 1);
    SEND(100, 2, 1);
    handle(200, 900, "audit", 2, 1);
    handle(200, 9000, "archive", 3, 2);
    span(110, 2000, "render", 1);
    CLOSE(2000, 1);
}

TEST(work_that_nobody_waits_for_is_not_blamed)
{
    assert_string_equal(breakdown(fire_and_forget), "request/render 1890; request 110; ");
}

/* Every request sends a job of 19 ms. The slow ones happen to end just after theirs. */
static void constant_job(void)
{
    for (uint64_t i = 0, at = 0; i < 200; i++, at += 30000) {
        OPEN(at, "request", 1);
        SEND(at + 10, i, 1);
        span(at + 20, at + (i % 100 ? 1000 : 19500), "compute", 1);
        CLOSE(at + (i % 100 ? 1010 : 19510), 1);
        handle(at + 100, at + 19100, "audit", 2, i);
    }
}

/* The client needs 300 us after each answer, which is a large part of only the quick ones. */
static void slow_pickup(void)
{
    for (uint64_t i = 0, at = 0; i < 200; i++, at += 30000) {
        OPEN(at, "request", 1);
        SEND(at + 10, i, 1);
        handle(at + 100, at + (i % 100 ? 1000 : 21000), "serve", 2, i);
        CLOSE(at + (i % 100 ? 1300 : 21300), 1);
    }
}

TEST(all_instances_decide_together_whether_they_wait)
{
    assert_string_equal(cause_text(explain_fired(constant_job, "request", NULL)->causes),
                        "request/compute");
    assert_string_equal(cause_text(explain_fired(slow_pickup, "request", NULL)->causes),
                        "request/serve");
    assert_in_range(findings.list->causes->ns, US(19999), US(20001));
    assert_int_equal(findings.list->mark_count, 0);
}

static bool is_busy;

static void coincidence(void)
{
    THREAD(0, 9, 1, .description.has_sched = true);
    OPEN(0, "request", 9);
    SEND(100, 1, 9);
    if (!is_busy) {
        FIRE(OFF_CPU, US(100), .cpu_switch = {US(100), .next = ACTIVITY_SLEEPING}, .thread = 9);
        FIRE(WAKE, US(2000), .thread = 9);
        FIRE(ON_CPU, US(2000), .cpu_switch.cpu_time = US(100), .thread = 9);
    }
    handle(100, 2000, "other", 2, 1);
    CLOSE(2100, 9);
}

TEST(the_scheduler_says_whether_a_thread_waited)
{
    is_busy = false;
    assert_string_equal(breakdown(coincidence), "request/other 1900; request cpu 200; ");
    is_busy = true;
    assert_string_equal(breakdown(coincidence), "request cpu 2100; ");
}

static void round_trip(void)
{
    OPEN(0, "request", 1);
    SEND(100, 1, 1);
    OPEN(300, "serve", 2);
    RECEIVE(301, 1, 2);
    SEND(400, 2, 2);
    OPEN(400, "query", 3);
    RECEIVE(401, 2, 3);
    SEND(1400, 3, 3);
    CLOSE(1400, 3);
    RECEIVE(1400, 3, 2);
    SEND(1600, 4, 2);
    span(1610, 5000, "tidy up", 2);
    CLOSE(5000, 2);
    RECEIVE(2100, 4, 1);
    CLOSE(2150, 1);
}

TEST(a_flow_back_ends_the_part_of_its_sender_that_counts)
{
    assert_string_equal(breakdown(round_trip),
                        "request/query 1000; request queued serve>request 500; request/serve 300; "
                        "request queued request>serve 200; request 150; ");
}

static void reply_that_lay_ready(void)
{
    OPEN(0, "request", 1);
    SEND(100, 1, 1);
    OPEN(200, "serve", 2);
    RECEIVE(201, 1, 2);
    SEND(500, 2, 2);
    CLOSE(500, 2);
    span(110, 1000, "first", 1);
    span(1000, 3000, "second", 1);
    RECEIVE(3000, 2, 1);
    CLOSE(3000, 1);
}

TEST(a_reply_that_lay_ready_held_nothing_up)
{
    assert_string_equal(breakdown(reply_that_lay_ready),
                        "request/second 2000; request/first 890; request 110; ");
}

static void message_from_outside(void)
{
    OPEN(0, "request", 1);
    OPEN(500, "flush", 2);
    SEND(2000, 1, 2);
    CLOSE(2500, 2);
    RECEIVE(2000, 1, 1);
    CLOSE(2100, 1);
}

TEST(a_span_can_wait_for_work_that_it_did_not_start)
{
    assert_string_equal(breakdown(message_from_outside), "request/flush 1500; request 600; ");
}

static void thread_pool(void)
{
    OPEN(0, "accept", 1);
    JOB(BEGIN, 10, "request", 1, 1);
    SEND(110, 7, 1);
    CLOSE(150, 1);
    OPEN(0, "batch", 2);
    handle(10, 1110, "handle", 2, 99);
    handle(1110, 1710, "handle", 2, 7);
    CLOSE(1800, 2);
    OPEN(1910, "reply", 3);
    JOB(END, 2210, "request", 1, 3);
    CLOSE(3000, 3);
}

TEST(an_async_span_is_followed_from_its_begin_to_its_end)
{
    assert_string_equal(breakdown(thread_pool),
                        "request queued accept>handle 1000; request/handle 600; request/reply 300; "
                        "request queued handle>reply 200; request/accept 100; ");
}

static void markers_outside_spans(void)
{
    JOB(BEGIN, 0, "request", 1, 1);
    JOB(BEGIN, 5, "request", 2, 1);
    SEND(10, 2, 1);
    SEND(15, 1, 1);
    RECEIVE(100, 2, 2);
    span(100, 400, "other", 2);
    JOB(END, 400, "request", 2, 2);
    RECEIVE(415, 1, 2);
    span(415, 1015, "handle", 2);
    JOB(END, 1016, "request", 1, 2);
}

TEST(markers_between_spans_belong_to_their_neighbours_and_ids_tell_flows_apart)
{
    assert_string_equal(breakdown(markers_outside_spans),
                        "request/handle 600; request queued >handle 400; ");
}

static void event_loop(void)
{
    JOB(BEGIN, 0, "request", 1, 1);
    JOB(BEGIN, 1, "request", 2, 1);
    JOB(ENTER, 2, "request", 1, 1);
    JOB(BEGIN, 100, "fetch", 8, 1);
    JOB(BEGIN, 100, "lookup", 9, 1);
    DEPART(110, 1);
    JOB(ENTER, 120, "request", 2, 1);
    span(120, 900, "not ours", 1);
    DEPART(900, 1);
    JOB(END, 900, "request", 2, 1);
    JOB(END, 950, "lookup", 9, 1);
    JOB(END, 1100, "fetch", 8, 1);
    JOB(ENTER, 1400, "request", 1, 2);
    span(1400, 2000, "render", 2);
    JOB(END, 2000, "request", 1, 2);
    DEPART(2500, 2);
}

TEST(an_async_span_has_its_visits_and_children_and_is_queued_in_between)
{
    assert_string_equal(breakdown(event_loop), "request/fetch queued 1000; request/render 600; "
                                               "request queued 300; request 100; ");
}

static void transaction(void)
{
    const char *statements[] = {"BEGIN", "UPDATE", "COMMIT"};
    const uint64_t times[][2] = {{0, 20}, {1020, 9020}, {9030, 9100}};

    for (int i = 0; i < 3; i++) {
        OPEN(times[i][0], "query", 1);
        ARGUMENT(US(times[i][0]), "sql", STRING(statements[i]));
        if (i == 0)
            JOB(BEGIN, 10, "request", 5, 1);
        if (i == 2)
            JOB(END, 9090, "request", 5, 1);
        CLOSE(times[i][1], 1);
        if (i == 0)
            span(30, 1010, "client", 1);
    }
}

TEST(an_async_span_that_has_its_thread_to_itself_shows_what_that_did)
{
    static const char *idle[] = {"client"};

    assert_string_equal(breakdown_with(transaction, (struct filter){.idle = {idle, 1}}),
                        "request/query 8070; request queued 30; ");
    assert_contains(explained_as(&summary_format, 0),
                    "request id=5 took 9.08 ms (980 us of it idle), from 10.0 us in pid 1, tid 1:\n"
                    "      0 ns  10.0 us  query: sql=\"BEGIN\"\n"
                    "   20.0 us   980 us  client  idle\n"
                    "   1.01 ms  8.00 ms  query: sql=\"UPDATE\"\n"
                    "   9.02 ms  60.0 us  query: sql=\"COMMIT\"\n");
}

static void lost_worker(void)
{
    JOB(BEGIN, 0, "request", 1, 1);
    THREAD(0, 9, 9);
    GAP(US(100), US(900), 4, .thread = 9);
    span(950, 960, "after", 9);
    JOB(END, 1000, "request", 1, 2);
}

TEST(time_in_which_events_were_lost_is_not_called_a_queue)
{
    assert_string_equal(breakdown(lost_worker), "request 1000; ");
}

static void stuck(void)
{
    span(0, 10, "request", 1);
    OPEN(20, "request", 1);
    ARGUMENT(US(20), "id", INT(2));
    OPEN(120, "load", 1);
    span(5000, 5020, "other", 2);
}

TEST(where_finds_a_span_that_never_ended)
{
    assert_string_equal(breakdown_with(stuck, filter_where("id=2")),
                        "request/load 4900; request 100; ");
    assert_contains(explained_as(&summary_format, 0), "request id=2 was still open after 5.00 ms");
}

static void long_loop(void)
{
    OPEN(0, "request", 1);
    for (uint64_t i = 0; i < 300000; i++)
        span(10 * i, 10 * i + 9, i < 200000 ? "read" : i % 2 ? "odd" : "even", 1);
    CLOSE(3000000, 1);
}

TEST(an_instance_that_is_larger_than_the_cache_is_exact_and_listed_briefly)
{
    assert_contains(breakdown(long_loop), "request/read 1800000; ");
    assert_in_range(findings.list->instances->step_count, 1, 3);
}

static uint64_t soup_seed;

static void soup(void)
{
    static const enum event_kind kinds[] = {EVENT_BEGIN,       EVENT_BEGIN,     EVENT_END,
                                            EVENT_END,         EVENT_FLOW_OUT,  EVENT_FLOW_IN,
                                            EVENT_ASYNC_BEGIN, EVENT_ASYNC_END, EVENT_ASYNC_ENTER,
                                            EVENT_ASYNC_LEAVE, EVENT_ARGUMENT};
    uint64_t seed = soup_seed, time = 0;

    for (int i = 0; i < 400; i++) {
        struct event event = random_small_event(&seed, kinds[random_below(&seed, COUNT_OF(kinds))]);

        event.time = time += US(random_below(&seed, 4) ? 1 + random_below(&seed, 30) : 300);
        event.thread = 1 + random_below(&seed, 3);
        trace_add(event);
    }
}

TEST(any_markers_give_a_path_as_long_as_its_instance)
{
    size_t checked = 0;

    for (soup_seed = 0; soup_seed < 150; soup_seed++) {
        explain_fired(soup, "*", &(struct filter){.view.slowest = 4});
        for (size_t i = 0; i < findings.count; i++) {
            for (size_t at = 0; at < findings.list[i].instance_count; at++, checked++) {
                const struct instance *instance = &findings.list[i].instances[at];
                uint64_t end = 0, sum = 0;

                for (const struct step *step = instance->steps;
                     step < instance->steps + instance->step_count; step++) {
                    assert_true(step->depth || step->start >= end);
                    end = step->depth ? end : step->start + step->duration;
                    sum += step->depth ? 0 : step->duration;
                }
                assert_true(end <= instance->duration + LEAD_IN);
                assert_true(sum >= instance->duration * 3 / 4);
            }
        }
        assert_true(is_json(explained_as(&json_format, 0)));
        assert_true(is_safe_text(explained_as(&summary_format, 40)));
    }
    assert_true(checked > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(of_parallel_work_only_the_last_to_end_counts),
        cmocka_unit_test(work_that_nobody_waits_for_is_not_blamed),
        cmocka_unit_test(all_instances_decide_together_whether_they_wait),
        cmocka_unit_test(the_scheduler_says_whether_a_thread_waited),
        cmocka_unit_test(a_flow_back_ends_the_part_of_its_sender_that_counts),
        cmocka_unit_test(a_reply_that_lay_ready_held_nothing_up),
        cmocka_unit_test(a_span_can_wait_for_work_that_it_did_not_start),
        cmocka_unit_test(an_async_span_is_followed_from_its_begin_to_its_end),
        cmocka_unit_test(markers_between_spans_belong_to_their_neighbours_and_ids_tell_flows_apart),
        cmocka_unit_test(an_async_span_has_its_visits_and_children_and_is_queued_in_between),
        cmocka_unit_test(an_async_span_that_has_its_thread_to_itself_shows_what_that_did),
        cmocka_unit_test(time_in_which_events_were_lost_is_not_called_a_queue),
        cmocka_unit_test(where_finds_a_span_that_never_ended),
        cmocka_unit_test(an_instance_that_is_larger_than_the_cache_is_exact_and_listed_briefly),
        cmocka_unit_test(any_markers_give_a_path_as_long_as_its_instance),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
