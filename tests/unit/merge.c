/* Merging hand-made captures. Every host's clock starts at START, and its anchor says when that is.
 */
#include "lib/formats/formats.h"

#include "tests/unit/support/random.h"
#include "tests/unit/support/written.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define NOON (1800000000 * SECOND)
#define HOSTS 4

static struct saved_trace inputs[HOSTS];
static size_t input_count;
static char messages[4096];

static void record(const char *host, int64_t after_noon)
{
    written_start(&capture_format, NULL);
    FIRE(HOST, 0, .host.name = text_of(host), .host.wall = NOON + (uint64_t)after_noon);
    inputs[input_count] = (struct saved_trace){.name = host, .fd = memfd_create(host, 0)};
}

static void save(uint64_t end)
{
    written_finish(end);
    assert_int_equal(pwrite(inputs[input_count++].fd, written.file, written.size, 0), written.size);
}

static void on_message(__attribute__((unused)) void *context,
                       __attribute__((unused)) enum message_kind kind, const char *text)
{
    snprintf(messages + strlen(messages), sizeof messages - strlen(messages), "%s\n", text);
}

static int merge_into(struct reading reading)
{
    reading.setup.filter = &trace.filter;
    reading.observer.message = on_message;
    messages[0] = 0;
    int error = merge_traces(inputs, input_count, &reading);

    while (input_count)
        close(inputs[--input_count].fd);
    return error;
}

static const char *merge_with(const struct sink *sink)
{
    struct reading reading = {.setup = trace_open(NULL, sink, sink != NULL)};

    assert_int_equal(merge_into(reading), 0);
    trace_close();
    return trace.log;
}

static const char *merge(void)
{
    return merge_with(NULL);
}

static void flow_in_span(enum event_kind kind, uint64_t time, uint64_t id)
{
    BEGIN(time - 5, kind == EVENT_FLOW_OUT ? "send" : "receive");
    trace_add((struct event){.kind = kind, .time = time, .flow.id = id});
    END(time + 5);
}

TEST(cut_spans_stop_at_the_bounds_of_their_own_trace)
{
    record("late", 5000);
    END_AS(100, "was open");
    BEGIN(200, "stays open");
    save(300);
    record("early", 0);
    leaf(10, 9000, "long");
    save(9500);
    assert_string_equal(merge(), "1 was open 4999..5100 (no begin)\n"
                                 "1 stays open 5200..5300 (no end)\n"
                                 "1 long 10..9000 self=8990 tid=10000001\n");
    assert_int_equal(trace.totals.end - trace.totals.start, 9500);
}

/* A thread that had exited would settle the doubt, and make "outer" complete. */
TEST(the_end_of_a_trace_is_no_evidence_of_a_missing_end)
{
    record("a", 0);
    BEGIN(10, "outer", .begin.origin = F);
    BEGIN(20, "inner", .begin.origin = G);
    END(30, .end.origin = F);
    save(40);
    char *alone = strdup(trace.log);
    record("b", 0);
    save(99);
    assert_string_equal(merge(), alone);
    free(alone);
}

TEST(one_hosts_blind_file_is_not_anothers)
{
    record("a", 0);
    BEGIN(10, "whole", .module = 2);
    END(20, .module = 1);
    save(30);
    record("b", 0);
    BLIND(1, 25, .module = 1);
    save(30);
    merge();
    assert_contains(trace.log, "1 whole 10..20 self=10\n");
}

TEST(hosts_that_use_the_same_flow_id_keep_their_own_arrows)
{
    for (int i = 0; i < 2; i++) {
        record(i ? "b" : "a", 100 * i);
        flow_in_span(EVENT_FLOW_OUT, 10, 1);
        flow_in_span(EVENT_FLOW_IN, 500, 1);
        flow_in_span(EVENT_FLOW_IN, 700, 1);
        save(800);
    }
    merge();
    assert_contains(trace.log, "arrow 10->500\n");
    assert_contains(trace.log, "arrow 10->700\n");
    assert_contains(trace.log, "arrow 110->600 tid=10000001\n");
    assert_contains(trace.log, "arrow 110->800 tid=10000001\n");
    assert_int_equal(count_of(trace.log, "arrow"), 4);
    assert_contains(messages, "1 flow began while another trace had the same id");
}

/* Each way takes 1 ms, and the server's clock is 30 ms behind. */
TEST(flows_both_ways_give_the_true_skew)
{
    record("client", 0);
    flow_in_span(EVENT_FLOW_OUT, US(1000), 1);
    flow_in_span(EVENT_FLOW_IN, US(4000), 2);
    save(US(5000));
    record("server", -(int64_t)US(30000));
    flow_in_span(EVENT_FLOW_IN, US(2000), 1);
    flow_in_span(EVENT_FLOW_OUT, US(3000), 2);
    save(US(5000));
    assert_int_equal(count_of(merge(), "arrow"), 2);
    assert_string_equal(messages,
                        "server: 1 of 1 flow from client arrived before being sent, by up "
                        "to 29.0 ms; if the clocks differ, add --offset server=+30.001ms\n");
}

TEST(an_offset_within_one_boot_loses_no_flow)
{
    record("a", 0);
    flow_in_span(EVENT_FLOW_OUT, US(1000), 1);
    save(US(5000));
    record("a", 0);
    flow_in_span(EVENT_FLOW_IN, US(2000), 1);
    save(US(5000));
    inputs[1].offset = -(int64_t)SECOND;
    assert_int_equal(count_of(merge(), "arrow"), 1);
    assert_contains(messages, "arrived before being sent");
}

static void check_order(void *state, const struct event *event)
{
    uint64_t *last = state;

    if (!event_is_marker(event))
        return;
    assert_true(event->time >= *last);
    *last = event->time;
}

static void record_at_random(uint64_t *seed, struct totals *sum)
{
    uint64_t time = 0;

    record((const char *[]){"a", "b"}[random_below(seed, 2)], random_below(seed, 9000000));
    for (uint32_t left = random_below(seed, 3000); left; left--) {
        uint32_t thread = 1 + random_below(seed, 6);
        uint32_t choice = random_below(seed, 100);

        time += random_below(seed, 5000);
        FIRE(THREAD, time, .thread = thread,
             .description = {
                 .process = thread / 3, .pid = thread / 3, .tid = thread + left * 20000});

        struct event event = random_small_event(seed, choice < 2    ? EVENT_THREAD_EXIT
                                                      : choice < 3  ? EVENT_PROCESS_EXIT
                                                      : choice < 60 ? EVENT_BEGIN + choice % 2
                                                                    : EVENT_ARGUMENT + choice % 8);
        event.time = time;
        event.thread = thread;
        if (event.kind == EVENT_PROCESS_EXIT)
            event.process_exit.process = thread / 3;
        trace_add(event);
    }
    save(time);
    sum->events += trace.totals.events;
    sum->spans += trace.totals.spans;
    sum->incomplete += trace.totals.incomplete;
    sum->threads += trace.totals.threads;
    sum->processes += trace.totals.processes;
}

TEST(a_merge_is_in_order_and_adds_up)
{
    for (uint64_t round = 0; round < 20; round++) {
        uint64_t seed = round, last = 0;
        struct totals sum = {0};

        for (int i = 0; i < HOSTS; i++)
            record_at_random(&seed, &sum);
        const struct sink order = {&(struct sink_ops){.event = check_order}, &last};
        merge_with(&order);
        assert_int_equal(trace.totals.events, sum.events);
        assert_int_equal(trace.totals.spans, sum.spans);
        assert_int_equal(trace.totals.incomplete, sum.incomplete);
        assert_int_equal(trace.totals.threads, sum.threads);
        assert_int_equal(trace.totals.processes, sum.processes);
    }
}

static bool refuse(__attribute__((unused)) void *context)
{
    return false;
}

/* The sanitized build finds any leak. */
TEST(a_cancelled_merge_frees_its_readers)
{
    uint64_t seed = 1;

    for (int i = 0; i < HOSTS; i++)
        record_at_random(&seed, &(struct totals){0});
    assert_int_equal(merge_into((struct reading){.begin = refuse}), -ECANCELED);
    assert_string_equal(messages, "");
}

TEST(absurd_anchors_and_offsets_overflow_nothing)
{
    for (int i = 0; i < 2; i++) {
        record("a", i ? INT64_MAX : -(int64_t)NOON);
        leaf(10, 20, "span");
        inputs[i].offset = i ? INT64_MAX : -INT64_MAX;
        save(30);
    }
    assert_int_equal(merge_into((struct reading){0}), 0);
    assert_int_equal(inputs[1].start, INT64_MAX - START);
}

TEST(a_hosted_name_fits_and_comes_apart_again)
{
    const struct text long_text =
        TEXT("a:host-or-process-with-a-name-that-is-longer-than-any-room-for-it");
    char buffer[HOSTED_MAX];
    struct text name = hosted_name(long_text, TEXT("a (b): c"), UINT32_MAX, buffer);

    assert_int_equal(name.size, HOSTED_MAX);
    assert_true(text_equal(hosted_bare_name(name), TEXT("a (b): c")));
    assert_true(hosted_name(long_text, long_text, 1, buffer).size <= HOSTED_MAX);
    assert_int_equal(hosted_bare_name(hosted_name(TEXT("h"), text_of(NULL), 1, buffer)).size, 0);
    assert_true(text_equal(hosted_bare_name(TEXT("(a:(")), TEXT("(a:(")));
}

static void print_state(void *text, const struct thread_state *state)
{
    if (state->activity == ACTIVITY_RUNNING)
        sprintf(strchr(text, 0), "%" PRIu32 " ran on %" PRIu32 "\n", state->tid, state->cpu);
    else if (state->waker)
        sprintf(strchr(text, 0), "%" PRIu32 " woke on %" PRIu32 "\n", state->waker->tid,
                state->waker->cpu);
}

TEST(each_host_keeps_its_cpus_wakers_stacks_and_lost_switches)
{
    char states[1024] = "";

    for (int host = 0; host < 3; host++) {
        record(host == 0 ? "a" : host == 1 ? "b" : "c", 0);
        THREAD(0, 2, 1, .description.has_sched = true);
        BEGIN(100, "job", .thread = 2);
        FIRE(OFF_CPU, 200, .thread = 2, .cpu_switch.cpu = 1, .cpu_switch.next = ACTIVITY_SLEEPING);
        if (host == 2)
            lose_switches(300, 7);
        FIRE(WAIT, 200, .thread = 2, .wait.until = 500);
        FIRE(WAKE, 500, .thread = 2, .waker.pid = 9, .waker.tid = 9, .waker.name = TEXT("waker"));
        FIRE(ON_CPU, 700, .thread = 2, .cpu_switch.cpu = 300);
        END(800, .thread = 2);
        STACK(200, inputs[host].name, .thread = 2, .stack.pid = 1);
        save(1000);
    }
    merge_with(&(struct sink){&(struct sink_ops){.thread_state = print_state}, states});
    assert_int_equal(count_of(trace.log, "sched=200/200/300/1"), 2);
    assert_true(trace.totals.unscheduled == 1 && trace.totals.switches_lost == 7);
    assert_contains(trace.log, "wait 200..500 in b tid=10000002\n");
    assert_contains(states, "2 ran on 1\n10000002 ran on 301\n");
    assert_contains(states, "9 woke on 0\n10000009 woke on 300\n");
    assert_contains(states, "2 ran on 1023\n10000002 ran on 1022\n");
}

TEST(a_stack_finds_its_wait_from_before_its_thread_or_after_its_exit)
{
    record("a", 0);
    STACK(200, "early", .thread = 2);
    THREAD(0, 2, 1, .description.has_sched = true);
    BEGIN(100, "job", .thread = 2);
    FIRE(WAIT, 200, .thread = 2, .wait.until = 300);
    FIRE(WAIT, 400, .thread = 2, .wait.until = 500);
    END(600, .thread = 2);
    FIRE(THREAD_EXIT, 700, .thread = 2);
    STACK(400, "late", .thread = 2);
    save(800);
    record("b", 0);
    save(900);
    merge();
    assert_true(trace.totals.waits == 2 && trace.totals.stacks_lost == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cut_spans_stop_at_the_bounds_of_their_own_trace),
        cmocka_unit_test(the_end_of_a_trace_is_no_evidence_of_a_missing_end),
        cmocka_unit_test(one_hosts_blind_file_is_not_anothers),
        cmocka_unit_test(hosts_that_use_the_same_flow_id_keep_their_own_arrows),
        cmocka_unit_test(flows_both_ways_give_the_true_skew),
        cmocka_unit_test(an_offset_within_one_boot_loses_no_flow),
        cmocka_unit_test(a_merge_is_in_order_and_adds_up),
        cmocka_unit_test(a_cancelled_merge_frees_its_readers),
        cmocka_unit_test(absurd_anchors_and_offsets_overflow_nothing),
        cmocka_unit_test(a_hosted_name_fits_and_comes_apart_again),
        cmocka_unit_test(each_host_keeps_its_cpus_wakers_stacks_and_lost_switches),
        cmocka_unit_test(a_stack_finds_its_wait_from_before_its_thread_or_after_its_exit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
