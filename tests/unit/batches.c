/* Batches of events: filling them, merging into them, and a pipeline that stops in the middle. */
#include "lib/stream/source.h"
#include "tests/unit/support/trace.h"

#include <errno.h>

#define INPUTS 3
#define LAST_TIME 300

TEST(copies_that_overflow_the_storage_last_until_the_batch_is_cleared)
{
    const size_t count = 5 * (size_t)BATCH_EVENTS;
    struct batch batch = {0};
    char line[TEXT_MAX_BYTES];

    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < count; i++) {
            memset(line, 'a' + (int)(i % 26), sizeof line);
            batch_add_copy(&batch,
                           &(struct event){.kind = EVENT_LOG, .log = {line, sizeof line - i}});
        }
        assert_true(batch.count == count && batch.overflow && !batch.has_failed);
        for (size_t i = 0; i < count; i++) {
            memset(line, 'a' + (int)(i % 26), sizeof line);
            assert_true(text_equal(batch.events[i].log, (struct text){line, sizeof line - i}));
        }
        batch_clear(&batch);
        assert_true(!batch.overflow && !batch.used && !batch_is_full(&batch));
    }
    batch_free(&batch);
}

/* Together they have one event at each time before LAST_TIME. */
struct input {
    struct heap_node merged;
    uint64_t next;
};

static uint64_t take(__attribute__((unused)) void *context, void *merged, uint64_t until,
                     uint64_t others, struct batch *batch)
{
    struct input *input = merged;

    assert_true(input->next < until);
    assert_int_equal(others, input->next + 1 < LAST_TIME ? input->next + 1 : MERGE_NOTHING);
    batch_add(batch, &(struct event){.time = input->next});
    input->next += INPUTS;
    return input->next < LAST_TIME ? input->next : MERGE_NOTHING;
}

TEST(a_merge_stops_at_a_full_batch_and_goes_on_from_there)
{
    const struct {
        uint64_t until, count;
        bool is_done;
    } calls[] = {{100, 64, false},
                 {100, 36, true},
                 {100, 0, true},
                 {164, 64, true},
                 {MERGE_NOTHING, 64, false},
                 {MERGE_NOTHING, 64, false},
                 {MERGE_NOTHING, 8, true}};
    struct input inputs[INPUTS];
    struct merge merge = {.take = take};
    struct batch batch = {0};
    uint64_t time = 0;

    for (size_t i = 0; i < INPUTS; i++) {
        inputs[i] = (struct input){.next = i};
        assert_true(merge_update(&merge, &inputs[i], i));
    }
    batch.is_sealed = true;
    assert_true(!merge_until(&merge, 100, &batch) && batch.count == 0);
    for (size_t call = 0; call < COUNT_OF(calls); call++) {
        batch_clear(&batch);
        assert_int_equal(merge_until(&merge, calls[call].until, &batch), calls[call].is_done);
        assert_int_equal(batch.count, calls[call].count);
        for (size_t i = 0; i < batch.count; i++)
            assert_int_equal(batch.events[i].time, time++);
    }
    assert_null(heap_first(&merge.heap));
    heap_free(&merge.heap);
    batch_free(&batch);
}

static char outcome[128];
static unsigned times_asked;

static void note_outcome(__attribute__((unused)) void *state, const struct report *report)
{
    snprintf(outcome, sizeof outcome, "%s, %s, '%.*s', %" PRIu64 " unfired", report->stop_reason,
             report->is_whole ? "whole" : "not whole", (int)report->options.size,
             report->options.size ? report->options.data : "", report->unfired.unlisted);
}

static const char *stop_after_four(__attribute__((unused)) void *context,
                                   __attribute__((unused)) uint64_t backlog,
                                   __attribute__((unused)) size_t stack_size, size_t *allowance)
{
    *allowance = 2;
    return ++times_asked == 3 ? "full" : NULL;
}

static void start(struct limit limit)
{
    static const struct sink_ops ops = {.finish = note_outcome};
    struct pipeline_setup setup = trace_open(NULL, &(struct sink){&ops, NULL}, 1);

    setup.limit = limit;
    trace.pipeline = pipeline_new(&setup, START);
    add_thread(1, 1);
}

TEST(after_a_limit_only_what_qualifies_the_trace_so_far_passes)
{
    start((struct limit){.check = stop_after_four});
    BEGIN(10, "cut");
    BEGIN(20, "whole");
    END(30);
    assert_null(pipeline_stop_reason(trace.pipeline));
    END(40);
    assert_string_equal(pipeline_stop_reason(trace.pipeline), "full");
    GAP(50, 60, 7);
    BLIND(5, 15, .blind.pid = 1);
    BLIND(35, 45, .blind.pid = 1);
    pipeline_check_limit(trace.pipeline);
    INSTANT(70, "late");
    FIRE(OPTIONS, 80, .options = TEXT("--fast"));
    FIRE(UNFIRED, 80, .unfired.unlisted = 2);
    trace_finish(90);
    assert_string_equal(trace.log, "2 whole 20..30 self=10\nblind 5..15\n1 cut 10..31 (no end)\n");
    assert_string_equal(outcome, "full, not whole, '--fast', 2 unfired");
    assert_true(trace.totals.events == 3 && trace.totals.lost == 0);
    assert_int_equal(trace.totals.end, START + 30);
    assert_int_equal(times_asked, 3);
}

TEST(a_batch_that_lacks_events_ends_the_trace_as_incomplete)
{
    struct batch batch = {0};

    start((struct limit){0});
    BEGIN(10, "cut");
    batch_add(&batch, &(struct event){.kind = EVENT_END, .thread = 1, .time = START + 20});
    batch.has_failed = true;
    pipeline_add_batch(trace.pipeline, &batch);
    END(30);
    assert_int_equal(pipeline_finish(trace.pipeline, START + 40, "exit"), -ENOMEM);
    trace_close();
    assert_string_equal(trace.log, "1 cut 10..11 (no end)\n");
    assert_string_equal(outcome, "incomplete, not whole, '', 0 unfired");
    pipeline_free(trace.pipeline);
    batch_free(&batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_that_overflow_the_storage_last_until_the_batch_is_cleared),
        cmocka_unit_test(a_merge_stops_at_a_full_batch_and_goes_on_from_there),
        cmocka_unit_test(after_a_limit_only_what_qualifies_the_trace_so_far_passes),
        cmocka_unit_test(a_batch_that_lacks_events_ends_the_trace_as_incomplete),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
