/* Events in no sensible order. The sink that support/trace.c always adds checks the nesting. */
#include "lib/spans/state.h"
#include "lib/stats/state.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/trace.h"

#define THREADS 3
#define EVENTS 1500
#define SEEDS 60

/* `style` is 0 for markers with no sites, and adds in turn sites, coroutines and fibers. */
static struct place random_place(uint64_t *seed, uint32_t style)
{
    struct place place = {TEXT("a.c:1"), 1000 + 16 * random_below(seed, 3),
                          .site = 1 + random_below(seed, 4)};

    place.partner = place.site % 2 * (1 + place.site / 2 * 3);
    if (style > 1 && random_below(seed, 3) == 0)
        place.anchor = 500000 + 8 * random_below(seed, 6);
    if (style > 2)
        place.frame += 20000UL * random_below(seed, 3);
    return style && random_below(seed, 8) ? place : (struct place){0};
}

static struct event next_event(uint64_t *seed, uint64_t time, uint32_t begins, uint32_t style)
{
    uint32_t roll = random_below(seed, 100);
    enum event_kind kind = roll < begins ? EVENT_BEGIN
                           : roll < 70   ? EVENT_END
                                         : random_below(seed, EVENT_ASYNC_LEAVE + 1);

    if (random_below(seed, 300) == 0)
        kind = (enum event_kind[]){EVENT_GAP, EVENT_EXEC, EVENT_BLIND}[roll % 3];

    struct event event = random_small_event(seed, kind);
    bool is_scope = random_below(seed, 8) == 0;
    event.time = time;
    event.thread = 1 + random_below(seed, THREADS);
    event.module = (uint16_t)random_below(seed, 2);
    event.is_paused = random_below(seed, 16) == 0;
    if (event_is_marker(&event)) {
        event.place = random_place(seed, style);
        event.cost = random_below(seed, 1 + 2 * style);
    }
    if (kind == EVENT_BEGIN)
        event.begin.is_scope = is_scope;
    else if (kind == EVENT_END)
        event.end.is_scope = is_scope;
    else if (kind == EVENT_ASYNC_SPAN)
        event.async_span.begin = 1 + random_below(seed, time + 1);
    else if (kind == EVENT_GAP)
        event.gap.until = time + random_below(seed, 600);
    else if (kind == EVENT_BLIND)
        event.blind.until = time + random_below(seed, 600);
    if (kind == EVENT_END && random_below(seed, 2))
        event.edge = (struct span_edge){0};
    return event;
}

static bool without_fast_path;

static void run(uint64_t seed, const struct filter *filter)
{
    uint32_t style = seed % 4;
    uint32_t begins = 25 + random_below(&seed, 45);
    uint32_t step = 2 + random_below(&seed, 20);
    uint64_t time = 0;
    uint64_t markers = 0;

    trace_start(filter);

    struct builder *builder = (struct builder *)pipeline_builder(trace.pipeline);
    builder->allows_fast_path = !without_fast_path;
    for (uint32_t thread = 2; thread <= THREADS; thread++)
        add_thread(thread, thread - 1);
    for (int i = 0; i < EVENTS; i++) {
        time += random_below(&seed, step);
        struct event event = next_event(&seed, time, begins, style);

        markers += event_markers(&event);
        trace_add(event);
    }
    for (uint32_t thread = 1; thread <= THREADS; thread++) {
        FIRE(THREAD_EXIT, time, .thread = thread);
        FIRE(PROCESS_EXIT, time, .process_exit.process = thread);
    }
    assert_int_equal(builder->memory, 0);
    assert_int_equal(pipeline_stats(trace.pipeline)->recursion.entries, 0);
    trace_finish(time);
    assert_int_equal(trace.totals.events, markers);
    assert_in_range(trace.totals.filtered + trace.totals.capped, 0, markers);
}

TEST(thinning_changes_no_statistic)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        run(seed, NULL);
        char *whole = strdup(trace.rows);

        run(seed, &(struct filter){.min_duration = seed, .depth = seed % 4});
        assert_string_equal(trace.rows, whole);
        free(whole);
    }
}

TEST(excluding_a_name_changes_no_other_row)
{
    for (uint64_t seed = SEEDS + 1; seed <= 2 * SEEDS; seed++) {
        run(seed, NULL);
        char *whole = strdup(trace.rows);

        run(seed, &(struct filter){.exclude = {(const char *[]){"a"}, 1}});
        for (char *rest = trace.rows, *row; (row = strsep(&rest, "\n"));)
            assert_contains(whole, row);
        free(whole);
    }
}

TEST(the_fast_path_changes_nothing)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct filter filter = {.min_duration = seed % 3 * 5, .depth = seed % 5};

        without_fast_path = true;
        run(seed, &filter);
        struct trace slow = {
            .totals = trace.totals, .log = strdup(trace.log), .rows = strdup(trace.rows)};

        without_fast_path = false;
        run(seed, &filter);
        assert_same_lines(trace.log, slow.log);
        assert_string_equal(trace.rows, slow.rows);
        assert_int_equal(trace.totals.filtered, slow.totals.filtered);
        assert_int_equal(trace.totals.capped, slow.totals.capped);
        free(slow.log);
        free(slow.rows);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fast_path_changes_nothing),
        cmocka_unit_test(thinning_changes_no_statistic),
        cmocka_unit_test(excluding_a_name_changes_no_other_row),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
