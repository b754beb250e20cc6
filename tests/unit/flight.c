/* The flight recorder, on a clock of our own. A dump is played into the logging pipeline. */
#include "lib/flight/recorder.h"
#include "tests/unit/support/trace.h"

#define MS MILLISECOND
#define THREADS 4

static struct flight_rules rules;
static struct recorder *recorder;
static struct sink sink;

static void start(uint64_t length, uint64_t memory, const char *trigger)
{
    rules = (struct flight_rules){
        .length = length, .memory = memory, .cooldown = length, .max_dumps = 9};
    if (trigger)
        assert_null(trigger_parse(&rules.triggers[rules.trigger_count++], trigger));
    recorder_free(recorder);
    recorder = recorder_new(&rules);
    sink = recorder_sink(recorder);

    struct pipeline_setup setup = trace_open(NULL, &sink, 1);
    trace.pipeline = pipeline_new(&setup, START);
    recorder_start(recorder, trace.pipeline);
    add_thread(1, 1);
}

static struct dump *poll_at(uint64_t time)
{
    recorder_poll(recorder, START + time, 0);
    return recorder_take(recorder);
}

/* Replaces the log with the dump's. */
static void play(struct dump *dump)
{
    assert_non_null(dump);

    struct pipeline_setup setup = trace_open(NULL, NULL, 0);
    trace.pipeline = pipeline_new(&setup, dump->clip.start);
    assert_int_equal(dump_play(dump, trace.pipeline), 0);
    trace_finish(dump->end - START);
    recorder_done(recorder, dump);
}

static void finish_and_play(uint64_t time)
{
    recorder_signal(recorder, START + time);
    trace_finish(time);
    play(recorder_take(recorder));
}

static void pair(uint64_t time, const char *name, uint64_t duration)
{
    BEGIN(time, name);
    END(time + duration);
}

TEST(triggers_are_parsed_or_their_problem_named)
{
    struct trigger trigger;

    assert_null(trigger_parse(&trigger, " operator> > 1.5ms"));
    assert_string_equal(trigger.glob, "operator>");
    assert_int_equal(trigger.threshold, 1500000);
    assert_contains(trigger_parse(&trigger, "request"), "no '>'");
    assert_contains(trigger_parse(&trigger, " >5ms"), "no name");
    assert_contains(trigger_parse(&trigger, "request>50"), "no valid time");
    assert_contains(trigger_parse(&trigger, "request>"), "no valid time");
    assert_null(trigger_parse(&trigger, "request>p99.9"));
    assert_int_equal(trigger.percentile, 999000);
    assert_contains(trigger_parse(&trigger, "request>p100"), "no percentile");
}

TEST(an_old_span_keeps_its_begin_arguments_and_self_time)
{
    start(10 * MS, MIB, NULL);
    BEGIN(100, "old", .begin.edge.text = TEXT("why"));
    ARGUMENT(110, "n", INT(7));
    pair(200, "forgotten", 50);
    add_thread(2, 1);
    ARGUMENT(300, "a", INT(1), .thread = 2, .argument.owner = OWNER_NEXT_ASYNC);
    ASYNC(BEGIN, 300, "job", STRING("k"), .thread = 2);
    FIRE(THREAD_EXIT, 400, .thread = 2);
    FIRE(PAUSE, 500);
    ARGUMENT(600, "b", INT(2), .argument.owner = OWNER_NEXT_END_OR_INSTANT);
    assert_null(poll_at(SECOND));
    FIRE(RESUME, SECOND);
    INSTANT(SECOND + 5, "tick");
    pair(SECOND + 10, "kept", 20);
    ASYNC(END, SECOND + 50, "job", STRING("k"));
    END(SECOND + 100);
    finish_and_play(SECOND + 200);
    assert_contains(trace.log, "1 old 100..1000000100 self=999999930 n=7 text=why\n");
    assert_contains(trace.log, "0 job 300..1000000050 self=999999750 key=k a=1 tid=2\n");
    assert_contains(trace.log, "tick at 1000000005 b=2\n");
    assert_contains(trace.log, "pause 500..1000000000\n");
    assert_contains(trace.log, "before 99..990000199");
    assert_int_equal(trace.totals.blind_count, 0);
    assert_contains(trace.log, "text=trigger SIGUSR1");
    assert_null(strstr(trace.log, "forgotten"));
}

TEST(a_slow_span_triggers_with_a_tail_and_then_a_cool_down)
{
    start(100 * MS, MIB, "re*>5ms");
    pair(MS, "request", 5 * MS);
    pair(10 * MS, "other", 9 * MS);
    assert_null(poll_at(60 * MS));
    pair(60 * MS, "request", 6 * MS);
    assert_null(poll_at(70 * MS));
    pair(80 * MS, "after", 10);
    struct dump *dump = poll_at(100 * MS);
    pair(110 * MS, "request", 7 * MS);
    assert_int_equal(recorder_counts(recorder)->skipped, 1);
    pair(200 * MS, "request", 8 * MS);
    assert_null(poll_at(300 * MS)); /* the first is still out */
    assert_int_equal(recorder_counts(recorder)->dumps, 2);
    trace_finish(300 * MS);
    play(dump);
    assert_contains(trace.log, "at 65000000 text=trigger re*>5ms: request took 6.00 ms\n");
    assert_contains(trace.log, "1 after 80000000..");
    assert_int_equal(count_of(trace.log, "1 request"), 2);
    play(recorder_take(recorder));
    assert_contains(trace.log, "request took 8.00 ms");
}

/* Returns how many dumps have been opened, after one more request, a second after the last. */
static uint64_t serve(uint64_t *time, const char *name, uint64_t duration)
{
    struct dump *dump = poll_at(*time += SECOND);

    if (dump)
        recorder_done(recorder, dump);
    pair(*time, name, duration);
    return recorder_counts(recorder)->dumps;
}

TEST(a_learned_threshold_lets_only_the_slowest_of_a_day_through)
{
    uint64_t time = 0;

    start(100 * MS, MIB, "re*>p99");
    rules.max_dumps = UINT64_MAX;
    assert_int_equal(serve(&time, "request", 50 * MS), 0);
    for (uint64_t i = 0; i < 200; i++) {
        assert_int_equal(serve(&time, "request", MS), 0);
        assert_int_equal(serve(&time, "reply", 20 * MS), 0);
    }
    assert_int_equal(serve(&time, "reply", 19 * MS), 0);
    for (uint64_t i = 1; i <= DAILY_SPANS; i++)
        assert_int_equal(serve(&time, "request", 9 * MS), i);
    assert_int_equal(serve(&time, "request", 8 * MS), DAILY_SPANS);
    assert_int_equal(serve(&time, "request", 10 * MS), DAILY_SPANS + 1);
    time += 86400 * SECOND;
    assert_int_equal(serve(&time, "request", 8 * MS), DAILY_SPANS + 2);
    trace_finish(time + SECOND);
}

TEST(an_ordinary_dump_of_a_learned_trigger_hides_no_stall)
{
    uint64_t time = 0;

    start(100 * MS, MIB, "request>p99");
    rules.cooldown = 60 * SECOND;
    for (int i = 0; i < 1000; i++)
        serve(&time, "request", MS);
    assert_int_equal(serve(&time, "request", 2 * MS), 1);
    pair(time + 3 * MS, "request", 20 * MS);

    struct dump *dump = poll_at(time + 500 * MS);
    assert_contains(dump->causes[dump->span.cause].text, "request took 20.0 ms");
    recorder_done(recorder, dump);
    assert_int_equal(serve(&time, "request", 30 * MS), 1);
    assert_int_equal(serve(&time, "request", 50 * MS), 2);
    serve(&time, "request", MS);
    BEGIN(time += 60 * SECOND, "request");
    for (int i = 0; i < 100; i++)
        recorder_poll(recorder, START + (time += SECOND), 0);
    END(time);
    assert_int_equal(recorder_counts(recorder)->dumps, 3);
    assert_int_equal(recorder_counts(recorder)->skipped, 1);
    trace_finish(time + SECOND);
}

TEST(an_open_span_triggers_once)
{
    start(100 * MS, MIB, "stuck>50ms");
    BEGIN(MS, "stuck");
    assert_null(poll_at(51 * MS));
    assert_null(poll_at(110 * MS));
    struct dump *dump = poll_at(200 * MS);
    assert_null(poll_at(SECOND));
    END(2 * SECOND);
    trace_finish(3 * SECOND);
    assert_int_equal(recorder_counts(recorder)->dumps, 1);
    assert_false(dump_is_short(dump));
    play(dump);
    assert_contains(trace.log, "1 stuck 1000000..200000000 (no end)");
    assert_contains(trace.log, "at 51000000 text=trigger stuck>50ms: stuck was still open after");
}

TEST(a_flood_shortens_the_window_but_spares_the_cause)
{
    struct dump *dump = NULL;

    start(10 * SECOND, MIB, NULL);
    for (uint64_t i = 1; i < 200000 && !dump; i++) {
        pair(100 * i, "flood", 50);
        if (i == 150000)
            FIRE(SNAPSHOT, 100 * i + 60, .snapshot = TEXT("here"));
        dump = recorder_take(recorder);
    }
    trace_finish(SECOND);
    assert_non_null(dump);
    size_t size = 0;
    for (size_t i = 0; i < dump->clip.count; i++)
        size += dump->clip.segments[i]->used;
    assert_in_range(size, MIB / 4, MIB / 2);
    assert_true(dump_is_short(dump));
    play(dump);
    assert_contains(trace.log, "text=here");
    assert_contains(trace.log, "blind 0..");
    assert_in_range(trace.totals.incomplete, 0, 1);
}

TEST(a_stack_too_large_for_a_checkpoint_is_cut_by_a_gap)
{
    char name[NAME_MAX_BYTES];

    start(10 * MS, MIB, NULL);
    for (int i = 0; i < 2000; i++) {
        snprintf(name, sizeof name, "%0200d", i);
        BEGIN(10 + 10 * i, name);
    }
    assert_null(poll_at(SECOND));
    END(2 * SECOND);
    finish_and_play(2 * SECOND + 10);
    assert_int_equal(trace.totals.spans, trace.totals.incomplete);
    assert_int_equal(trace.totals.gaps, 1);
}

TEST(a_segment_may_hold_more_names_than_there_are_slots)
{
    const int count = MAX_SLOTS + 4000;
    char name[16], line[64];

    start(SECOND, 64 * MIB, NULL);
    for (int i = 0; i < 2 * count; i++) {
        snprintf(name, sizeof name, "n%d", i % count);
        pair(10 + 10 * i, name, 5);
    }
    recorder_signal(recorder, START + MS);
    trace_finish(MS);

    struct dump *dump = recorder_take(recorder);
    assert_int_equal(dump->clip.count, 1);
    play(dump);

    const char *at = trace.log;
    for (int i = 0; i < 2 * count; i++) {
        int size = snprintf(line, sizeof line, "1 n%d %d..%d self=5\n", i % count, 10 + 10 * i,
                            15 + 10 * i);

        assert_memory_equal(at, line, size);
        at += size;
    }
}

struct task {
    enum activity activity;
    uint32_t depth;
    uint64_t since, runtime;
};

static void fire_at_random(uint64_t *seed, uint64_t time, struct task *tasks)
{
    static const char *const names[] = {"a", "b", "c"};
    uint32_t thread = 1 + random_below(seed, THREADS);
    uint32_t *depth = &tasks[thread - 1].depth;
    uint32_t roll = random_below(seed, 100);
    const char *name = names[roll % 3];

    if (tasks[thread - 1].activity != ACTIVITY_RUNNING)
        return;
    if (roll < 33 || (roll < 65 && *depth == 0)) {
        ++*depth;
        BEGIN(time, name, .thread = thread, .place.frame = 1000 - *depth, .begin.origin = *depth,
              .begin.is_scope = *depth % 3 == 0,
              .begin.edge.text = text_of(roll % 4 ? NULL : "text"));
    } else if (roll < 65) {
        END_AS(time, name, .thread = thread, .end.origin = *depth, .end.is_scope = *depth % 3 == 0);
        --*depth;
    } else if (roll == 65 && *depth % 3 == 2) {
        --*depth; /* skips an end */
    } else if (roll < 80) {
        ARGUMENT(time, name, INT(random_below(seed, 5)), .thread = thread);
    } else if (roll < 90) {
        ASYNC(BEGIN, time, name, INT(random_below(seed, 5)), .thread = thread);
    } else {
        ASYNC(END, time, name, INT(random_below(seed, 5)), .thread = thread);
    }
}

/* Returns how many complete spans that end after `from` there are. Each must be in `other`. */
static size_t check_spans(const char *log, const char *other, uint64_t from)
{
    char *copy = strdup(log);
    size_t count = 0;

    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        if (!strstr(line, " self=") || strtoull(strstr(line, "..") + 2, NULL, 10) <= from)
            continue;
        /* Depths may differ, as the whole trace has had longer to learn which spans leak. */
        assert_contains(other, strchr(line, ' '));
        count++;
    }
    free(copy);
    return count;
}

/* Takes a random thread one step round, from running to asleep, woken and running again. */
static void switch_at_random(uint64_t *seed, uint64_t time, struct task *tasks)
{
    uint32_t thread = 1 + random_below(seed, THREADS);
    struct task *task = &tasks[thread - 1];
    struct event event = {.thread = thread, .time = time};

    if (task->activity == ACTIVITY_RUNNING && random_below(seed, 2)) {
        task->runtime += (time - task->since) / (1 + random_below(seed, 2));
        event.kind = EVENT_TICK;
    } else if (task->activity == ACTIVITY_RUNNING) {
        bool sleeps = random_below(seed, 2);

        task->runtime += (time - task->since) / (1 + random_below(seed, 2));
        task->activity = sleeps ? ACTIVITY_SLEEPING : ACTIVITY_RUNNABLE;
        event.kind = EVENT_OFF_CPU;
        event.cpu_switch.next = task->activity;
    } else {
        event.kind = task->activity == ACTIVITY_SLEEPING ? EVENT_WAKE : EVENT_ON_CPU;
        task->activity = event.kind == EVENT_WAKE ? ACTIVITY_RUNNABLE : ACTIVITY_RUNNING;
    }
    task->since = time;
    if (event.kind == EVENT_TICK)
        event.tick.cpu_time = task->runtime;
    else if (event.kind != EVENT_WAKE)
        event.cpu_switch.cpu_time = task->runtime;
    if (random_below(seed, 1000) == 0)
        lose_switches(time, 1);
    else if (event.kind != EVENT_ON_CPU || random_below(seed, 20))
        trace_add(event);
}

static void add_scheduled(uint32_t thread)
{
    THREAD(0, thread, 1 + thread % 2, .description.has_sched = true);
}

TEST(a_dump_has_the_same_spans_and_times_as_the_whole_trace)
{
    size_t timed = 0;

    for (uint64_t first = 1; first <= 30; first++) {
        uint64_t seed = first;
        struct task tasks[THREADS] = {{.activity = ACTIVITY_RUNNING}};
        uint64_t time = 0;

        start(200 * MS, MIB, NULL);
        for (uint32_t thread = 2; thread <= THREADS; thread++) {
            add_scheduled(thread);
            tasks[thread - 1].activity = ACTIVITY_RUNNING;
        }
        for (int i = 0; i < 4000; i++) {
            fire_at_random(&seed, time += 1000 + random_below(&seed, MS / 4), tasks);
            if (i % 2)
                switch_at_random(&seed, time += 1000 + random_below(&seed, MS / 2), tasks);
            assert_null(poll_at(time));
        }
        recorder_signal(recorder, START + time);
        trace_finish(time);
        char *whole = strdup(trace.log);
        struct dump *dump = recorder_take(recorder);
        uint64_t from = dump->clip.whole_from - START;

        assert_in_range(time - from, 200 * MS, 400 * MS);
        play(dump);
        assert_true(check_spans(whole, trace.log, from) > 50);
        check_spans(trace.log, whole, 0);
        timed += count_of(trace.log, " sched=");
        free(whole);
    }
    assert_true(timed > 500);
}

static void trigger_with_a_stack_pending(void)
{
    start(100 * MS, MIB, "job>50ms");
    rules.has_stacks = true;
    add_scheduled(2);
    BEGIN(MS, "job", .thread = 2);
    FIRE(OFF_CPU, 2 * MS, .thread = 2, .cpu_switch.next = ACTIVITY_SLEEPING);
    FIRE(WAIT, 2 * MS, .thread = 2, .wait.until = 70 * MS);
    FIRE(WAKE, 70 * MS, .thread = 2);
    FIRE(ON_CPU, 72 * MS, .thread = 2);
    END(73 * MS, .thread = 2);
    assert_null(poll_at(200 * MS));
    assert_true(recorder_wants_stacks(recorder));
}

TEST(a_mark_does_not_wake_its_thread_and_a_late_stack_is_awaited)
{
    trigger_with_a_stack_pending();
    assert_null(poll_at(300 * MS));
    STACK(2 * MS, "lock", .thread = 2);
    struct dump *dump = poll_at(310 * MS);
    trace_finish(SECOND);
    play(dump);
    assert_contains(trace.log, "sched=2000000/2000000/68000000/1");
    assert_contains(trace.log, "wait 2000000..70000000 in lock");
}

TEST(a_dump_waits_for_slow_symbols_but_not_for_a_lost_stack)
{
    trigger_with_a_stack_pending();
    recorder_resolved(recorder, START + 60 * MS);
    assert_null(poll_at(10 * SECOND));
    recorder_resolved(recorder, START + 10 * SECOND);
    struct dump *dump = poll_at(10 * SECOND + MS);
    assert_non_null(dump);
    trace_finish(11 * SECOND);
    play(dump);
    assert_contains(trace.log, "sched=2000000/2000000/68000000/1");
}

TEST(a_thread_that_has_hung_since_before_the_window_has_times_and_a_stack)
{
    start(10 * MS, MIB, NULL);
    rules.has_stacks = true;
    add_scheduled(2);
    BEGIN(100, "job", .thread = 2);
    FIRE(OFF_CPU, 200, .thread = 2);
    FIRE(ON_CPU, 500, .thread = 2);
    ARGUMENT(550, "n", INT(0), .thread = 2);
    FIRE(OFF_CPU, 600, .thread = 2, .cpu_switch.cpu_time = 100,
         .cpu_switch.next = ACTIVITY_SLEEPING);
    for (uint64_t second = 1; second <= 2; second++) {
        assert_null(poll_at(second * SECOND));
        recorder_signal(recorder, START + second * SECOND);
        assert_null(poll_at(second * SECOND + 10 * MS));
        assert_true(recorder_wants_stacks(recorder) && !recorder_wants_stacks(recorder));
        FIRE(STACK_PENDING, 600, .thread = 2);
        assert_null(poll_at(second * SECOND + 20 * MS));
        STACK(600, "lock", .thread = 2);
        if (second == 1)
            recorder_done(recorder, poll_at(SECOND + 30 * MS));
    }
    struct dump *dump = poll_at(2 * SECOND + 30 * MS);
    trace_finish(3 * SECOND);
    play(dump);
    assert_contains(trace.log, "sched=200/300/2029999400/2");
    assert_contains(trace.log, "wait 600..2030000000 in lock");
}

TEST(a_stack_from_before_the_window_finds_its_wait)
{
    start(10 * MS, MIB, NULL);
    add_scheduled(2);
    BEGIN(100, "job", .thread = 2);
    FIRE(OFF_CPU, 200, .thread = 2, .cpu_switch.next = ACTIVITY_SLEEPING);
    STACK(200, "lock", .thread = 2);
    assert_null(poll_at(SECOND));
    FIRE(WAIT, 200, .thread = 2, .wait.until = SECOND);
    FIRE(WAKE, SECOND, .thread = 2);
    finish_and_play(SECOND + 10);
    assert_contains(trace.log, "wait 200..1000000000 in lock");
}

TEST(the_longest_call_stacks_come_through_a_checkpoint_and_a_segment)
{
    static char frames[2][MAX_STACK_BYTES + 1];

    memset(frames[0], 'a', MAX_STACK_BYTES);
    memset(frames[1], 'b', MAX_STACK_BYTES);
    start(10 * MS, MIB, NULL);
    add_scheduled(2);
    BEGIN(100, "job", .thread = 2);
    STACK(200, frames[0], .thread = 2);
    assert_null(poll_at(SECOND));
    FIRE(WAIT, 200, .thread = 2, .wait.until = SECOND);
    FIRE(WAIT, SECOND + 10, .thread = 2, .wait.until = SECOND + 20);
    STACK(SECOND + 10, frames[1], .thread = 2);
    finish_and_play(SECOND + 30);
    assert_contains(trace.log, frames[0]);
    assert_contains(trace.log, frames[1]);
}

static void keep_name(void *name, const struct thread_names *names)
{
    if (names->thread.size)
        snprintf(name, NAME_MAX_BYTES, "%.*s", (int)names->thread.size, names->thread.data);
}

TEST(a_name_that_the_program_chose_outlasts_the_window)
{
    char name[NAME_MAX_BYTES] = "";
    const struct sink names = {&(struct sink_ops){.names = keep_name}, name};

    start(10 * MS, MIB, NULL);
    FIRE(THREAD_NAME, 100, .thread_name = TEXT("chosen"));
    assert_null(poll_at(SECOND));
    THREAD(SECOND, 1, 1, .description.name = TEXT("comm"));
    recorder_signal(recorder, START + SECOND);
    trace_finish(SECOND);
    struct dump *dump = recorder_take(recorder);
    struct pipeline *pipeline = pipeline_new(
        &(struct pipeline_setup){&trace.filter, &names, .sink_count = 1}, dump->clip.start);
    dump->causes[0].thread = 1;
    assert_int_equal(dump_play(dump, pipeline), 0);
    pipeline_free(pipeline);
    recorder_done(recorder, dump);
    assert_string_equal(name, "chosen");
}

TEST(a_dump_that_a_flood_cut_short_still_waits_for_its_stacks)
{
    start(10 * SECOND, MIB, NULL);
    rules.has_stacks = true;
    add_scheduled(2);
    BEGIN(10, "lock", .thread = 2);
    FIRE(WAIT, 20, .thread = 2, .wait.until = 30);
    END(40, .thread = 2);
    FIRE(SNAPSHOT, 50);
    for (uint64_t i = 1; i < 100000; i++)
        pair(100 * i, "flood", 50);
    assert_true(recorder_wants_stacks(recorder));
    assert_null(poll_at(20 * MS));
    STACK(20, "take_lock", .thread = 2);
    struct dump *dump = poll_at(21 * MS);
    trace_finish(SECOND);
    play(dump);
    assert_true(trace.totals.waits == 1 && trace.totals.stacks_lost == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(triggers_are_parsed_or_their_problem_named),
        cmocka_unit_test(an_old_span_keeps_its_begin_arguments_and_self_time),
        cmocka_unit_test(a_slow_span_triggers_with_a_tail_and_then_a_cool_down),
        cmocka_unit_test(a_learned_threshold_lets_only_the_slowest_of_a_day_through),
        cmocka_unit_test(an_ordinary_dump_of_a_learned_trigger_hides_no_stall),
        cmocka_unit_test(an_open_span_triggers_once),
        cmocka_unit_test(a_flood_shortens_the_window_but_spares_the_cause),
        cmocka_unit_test(a_stack_too_large_for_a_checkpoint_is_cut_by_a_gap),
        cmocka_unit_test(a_segment_may_hold_more_names_than_there_are_slots),
        cmocka_unit_test(a_dump_has_the_same_spans_and_times_as_the_whole_trace),
        cmocka_unit_test(a_mark_does_not_wake_its_thread_and_a_late_stack_is_awaited),
        cmocka_unit_test(a_dump_waits_for_slow_symbols_but_not_for_a_lost_stack),
        cmocka_unit_test(a_thread_that_has_hung_since_before_the_window_has_times_and_a_stack),
        cmocka_unit_test(a_stack_from_before_the_window_finds_its_wait),
        cmocka_unit_test(the_longest_call_stacks_come_through_a_checkpoint_and_a_segment),
        cmocka_unit_test(a_name_that_the_program_chose_outlasts_the_window),
        cmocka_unit_test(a_dump_that_a_flood_cut_short_still_waits_for_its_stacks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
