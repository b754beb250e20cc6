/* Holders, samples and stalls from hand-fed events, in `explain` and the other outputs. */
#include "tests/unit/support/explained.h"

#define MS MILLISECOND
#define REQUESTS 200
#define SERVER 11
#define FLUSHER 12

static uint64_t now, cpu_time;
static const char *holder_name;

static void start_threads(void)
{
    now = cpu_time = 0;
    THREAD(0, SERVER, 1, .description.has_sched = true, .description.name = TEXT("server"));
    THREAD(0, FLUSHER, 1, .description.has_sched = true, .description.name = text_of(holder_name));
    FIRE(ON_CPU, 0, .thread = SERVER);
}

static void run(uint64_t time)
{
    now += time;
    cpu_time += time;
}

/* With a sample in each millisecond. */
static void run_in(uint64_t time, const char *frames)
{
    for (; time; time -= MS) {
        run(MS / 2);
        FIRE(SAMPLE, now, .sample.period = MS, .thread = SERVER);
        STACK(now, frames, .thread = SERVER);
        run(MS / 2);
    }
}

static void stall(enum stall_kind kind, const char *name, uint32_t pid, uint64_t time)
{
    FIRE(OFF_CPU, now, .cpu_switch = {cpu_time, .next = ACTIVITY_RUNNABLE}, .thread = SERVER);
    FIRE(STALL, now, .stall = {{text_of(name), text_of(name), pid, pid}, now + time, kind},
         .thread = SERVER);
    FIRE(ON_CPU, now += time, .cpu_switch.cpu_time = cpu_time, .thread = SERVER);
}

static void block(uint32_t thread, uint64_t runtime, uint64_t from, uint64_t until)
{
    FIRE(OFF_CPU, from, .cpu_switch = {runtime, .next = ACTIVITY_SLEEPING}, .thread = thread);
    FIRE(WAIT, from, .wait.until = until, .thread = thread);
    FIRE(WAKE, until, .thread = thread);
    FIRE(ON_CPU, until, .cpu_switch.cpu_time = runtime, .thread = thread);
}

static void wait_for_flush(uint64_t time)
{
    FIRE(ON_CPU, now - 30, .thread = FLUSHER);
    BEGIN(now - 20, "flush", .thread = FLUSHER);
    block(FLUSHER, 0, now - 10, now + time - 10);
    STACK(now - 10, "write_log+0x1 (shop)", .stack.on = TEXT("data/log"),
          .stack.call = TEXT("fdatasync"), .thread = FLUSHER);
    END(now + time + 10, .thread = FLUSHER);
    block(SERVER, cpu_time, now, now + time);
    FIRE(HOLD, now, .thread = SERVER,
         .hold = {{text_of(holder_name), TEXT("shop"), 1, FLUSHER},
                  TEXT("flush_cache+0x2 (shop)"),
                  now,
                  now + time,
                  1,
                  .is_lock = true});
    STACK(now, "pthread_mutex_lock+0x3 (libc.so.6)\nlook_up_cache+0x4 (shop)",
          .stack.on = TEXT("cache_lock"), .thread = SERVER);
    now += time;
}

static void fire_requests(void)
{
    start_threads();
    for (int i = 1; i <= REQUESTS; i++) {
        bool is_slow = i % 100 == 0;

        run(US(10));
        BEGIN(now, "request", .thread = SERVER);
        BEGIN(now += 1, "load", .thread = SERVER);
        run(US(1));
        if (is_slow)
            wait_for_flush(26 * MS);
        END(now += 1, .thread = SERVER);
        BEGIN(now += 1, "resize", .thread = SERVER);
        run_in(3 * MS, "decode+0x5 (shop)\nresize+0x6 (shop)");
        run_in(is_slow * 8 * MS, "scale_rows.constprop.0+0x7 (shop)\nresize+0x8 (shop)");
        END(now += 1, .thread = SERVER);
        run(1);
        if (is_slow)
            stall(STALL_THROTTLED, "/shop.slice", 0, 4 * MS);
        END(now += 1, .thread = SERVER);
    }
}

TEST(each_cause_has_its_culprit_and_typical_code_is_not_blamed)
{
    holder_name = "flusher";
    explain_fired(fire_requests, "request", NULL);

    const char *text = explained_as(&summary_format, 0);
    assert_contains(text, "blocked on cache_lock in look_up_cache, held by flusher in span "
                          "\"flush\", which was in fdatasync on data/log");
    assert_contains(text, "flusher released it in flush_cache\n");
    assert_contains(text, "8.00 ms  resize  on a CPU: 100% in scale_rows\n");
    assert_contains(text, "throttled by the cgroup /shop.slice\n");
}

static void fire_two_waits(void)
{
    start_threads();
    BEGIN(now += 100, "request", .thread = SERVER);
    run(US(1));
    wait_for_flush(32 * MS);
    run(US(1));
    block(SERVER, cpu_time, now, now + 6 * MS);
    STACK(now, "usleep+0x1 (libc.so.6)\nload+0x2 (shop)", .stack.on = TEXT(ON_SLEEP),
          .thread = SERVER);
    END(now += 6 * MS + 1, .thread = SERVER);
}

TEST(a_step_blames_its_culprit_only_for_that_wait)
{
    struct filter filter = filter_where("thread=server");

    holder_name = "flusher";
    explain_fired(fire_two_waits, "request", &filter);

    const char *text = explained_as(&summary_format, 0);
    assert_contains(text, "32.0 ms blocked on cache_lock in look_up_cache");
    assert_contains(text, "; 6.00 ms blocked for other reasons");
}

/* The names go from the explained span down, with "-" for a state. */
static const struct flame_frame *frame_at(const struct flame_frame *outer, enum time_state state,
                                          const char *const *names)
{
    if (!*names)
        return outer;
    TABLE_EACH (&outer->children, const struct flame_frame, frame) {
        if (frame->kind == FRAME_STATE ? **names == '-' && frame->state == state
                                       : text_equal(frame->name->text, text_of(*names)))
            return frame_at(frame, state, names + 1);
    }
    fail_msg("no frame is named %s", *names);
    return outer;
}

#define ASSERT_FRAME(tail, typical, state, ...)                                                 \
    do {                                                                                        \
        const double *times =                                                                   \
            frame_at(findings.list->flames, state, (const char *[]){__VA_ARGS__, NULL})->times; \
        assert_float_equal(times[FLAME_TAIL] / MS, tail, 0.01);                                 \
        assert_float_equal(times[FLAME_TYPICAL] / MS, typical, 0.01);                           \
    } while (0)

TEST(the_flames_have_the_mean_time_of_each_reason_on_both_sides)
{
    holder_name = "flusher";
    explain_fired(fire_requests, "request", NULL);
    ASSERT_FRAME(41, 3, 0, "request");
    ASSERT_FRAME(26, 0, TIME_BLOCKED, "request", "load", "-", "look_up_cache", "cache_lock",
                 "flusher");
    ASSERT_FRAME(3, 3, TIME_CPU, "request", "resize", "-", "resize", "decode");
    ASSERT_FRAME(8, 0, TIME_CPU, "request", "resize", "-", "resize", "scale_rows");
    ASSERT_FRAME(4, 0, TIME_THROTTLED, "request", "-", "/shop.slice");
}

TEST(a_strip_has_the_states_in_order_of_time)
{
    holder_name = "flusher";

    const uint8_t *strip =
        explain_fired(fire_requests, "request", &(struct filter){.view.slowest = 1})
            ->instances->strip;
    /* Of 41 ms, 26 are blocked and then 11 on a CPU. */
    for (size_t slice = 0; slice < STRIP_SLICES; slice++)
        assert_int_equal(strip[slice], slice < 63   ? TIME_BLOCKED
                                       : slice < 90 ? TIME_CPU
                                                    : TIME_RUNNABLE);
}

static void fire_stripped_requests(void)
{
    start_threads();
    for (int i = 1; i <= REQUESTS; i++) {
        BEGIN(now += 1, "request", .thread = SERVER);
        run(MS);
        for (int j = 0; i % 100 == 0 && j < 20; j++)
            run_in(MS, string_format("0x%x (shop)", i + j).text);
        END(now += 1, .thread = SERVER);
    }
}

TEST(code_without_symbols_goes_by_its_file)
{
    holder_name = "flusher";
    explain_fired(fire_stripped_requests, "request", NULL);
    assert_contains(explained_as(&summary_format, 0), "100% in shop (no symbols)\n");
}

TEST(a_name_from_another_thread_stays_text)
{
    holder_name = "\033[2J<b>\"\xff";
    explain_fired(fire_requests, "request", NULL);
    assert_true(is_safe_text(explained_as(&summary_format, 80)));
}

TEST(samples_split_the_self_time_of_their_span_and_keep_its_total)
{
    holder_name = "flusher";
    written_start(&folded_format, NULL);
    start_threads();
    run_in(MS, "outside+0x1 (shop)");
    BEGIN(now, "job", .thread = SERVER);
    run_in(3 * MS, "hash+0x1 (shop)\nmain+0x2 (shop)");
    run_in(MS, "clear_page+0x1 (kernel)\nmain+0x3 (shop)");
    stall(STALL_RIVAL, "miner", 77, 2 * MS);
    END(now, .thread = SERVER);
    assert_string_equal(written_finish(now + MS), "job 2000000\njob;main;hash 3000000\n"
                                                  "job;main;clear_page_[k] 1000000\n");
}

TEST(stalls_count_in_idle_spans_and_between_spans_too)
{
    holder_name = "flusher";
    written_start(&stats_format, NULL);
    start_threads();
    BEGIN(now += 1, "job", .thread = SERVER);
    stall(STALL_RIVAL, "miner", 77, 2 * MS);
    END(now += 1, .thread = SERVER);
    stall(STALL_RIVAL, "miner", 77, 3 * MS);
    BEGIN(now += 1, "poll", .begin.edge.group = TEXT("idle"), .thread = SERVER);
    stall(STALL_RIVAL, "miner", 77, 4 * MS);
    END(now += 1, .thread = SERVER);
    assert_contains(
        written_finish(now + MS),
        "[{\"ns\": 9000000, \"state\": \"runnable\", \"by\": \"miner\", \"by_pid\": 77, "
        "\"by_tid\": 77, \"count\": 3, \"max_ns\": 4000000, \"in_spans_ns\": 2000000, "
        "\"in_idle_spans_ns\": 4000000, \"between_spans_ns\": 3000000}]");
}

TEST(waits_after_a_named_lock_is_granted_do_not_hide_its_holder)
{
    holder_name = "flusher";
    written_start(&summary_format, NULL);
    start_threads();
    BEGIN(now += 100, "lock wait", .thread = SERVER);
    ARGUMENT(now, "blocked_on", STRING("row 7"), .thread = SERVER);
    run(US(1));
    wait_for_flush(77 * MS);
    for (int i = 0; i < 2; i++, now += MS) {
        run(US(1));
        block(SERVER, cpu_time, now, now + MS);
        STACK(now, "usleep+0x1 (libc.so.6)\nspin+0x2 (shop)", .thread = SERVER);
    }
    BEGIN(now += 1, "latch wait", .thread = SERVER);
    ARGUMENT(now, "blocked_on", STRING("latch"), .thread = SERVER);
    run(US(1));
    wait_for_flush(MS);
    END(now += 1, .thread = SERVER);
    END(now += 1, .thread = SERVER);
    assert_contains(written_finish(now + MS), "pthread_mutex_lock < look_up_cache\n"
                                              "           blocked on row 7, held by flusher");
}

/* The clock goes on while the thread's CPU time stands still. */
static void fire_robbed_requests(void)
{
    start_threads();
    for (int i = 1; i <= REQUESTS; i++) {
        BEGIN(now += 1, "request", .thread = SERVER);
        run(MS);
        FIRE(TICK, now, .tick.cpu_time = cpu_time, .thread = SERVER);
        now += i % 100 ? 0 : 20 * MS;
        run(MS);
        FIRE(TICK, now, .tick.cpu_time = cpu_time, .thread = SERVER);
        END(now += 1, .thread = SERVER);
        cpu_time += 2;
    }
}

TEST(stolen_time_is_named)
{
    holder_name = "flusher";
    explain_fired(fire_robbed_requests, "request", NULL);
    assert_contains(explained_as(&summary_format, 0),
                    "20.0 ms  request itself  waiting for a CPU that was stolen by the hypervisor "
                    "or interrupts");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_cause_has_its_culprit_and_typical_code_is_not_blamed),
        cmocka_unit_test(a_step_blames_its_culprit_only_for_that_wait),
        cmocka_unit_test(the_flames_have_the_mean_time_of_each_reason_on_both_sides),
        cmocka_unit_test(a_strip_has_the_states_in_order_of_time),
        cmocka_unit_test(a_name_from_another_thread_stays_text),
        cmocka_unit_test(samples_split_the_self_time_of_their_span_and_keep_its_total),
        cmocka_unit_test(stalls_count_in_idle_spans_and_between_spans_too),
        cmocka_unit_test(waits_after_a_named_lock_is_granted_do_not_hide_its_holder),
        cmocka_unit_test(code_without_symbols_goes_by_its_file),
        cmocka_unit_test(stolen_time_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
