/* The figures and the text of `tracebpf top`. */
#include "lib/formats/text/top.h"
#include "tests/unit/support/trace.h"

static struct top_mark mark;
static struct top_snapshot snapshot;
static char screen[4096];

static void start(void)
{
    struct sink sink = top_sink();

    mark = (struct top_mark){0};
    trace_start_with(NULL, &sink, 1);
}

static void finish(void)
{
    trace_finish(10 * SECOND);
    top_free_snapshot(&snapshot);
}

static void take_snapshot(uint64_t time, uint64_t lost)
{
    top_take_snapshot(&snapshot, trace.pipeline, &trace.filter, &mark, START + time, START + time,
                      lost);
    assert_false(snapshot.lacks_memory);
}

/* Squeezes runs of spaces. */
static void show(__attribute__((unused)) void *context, const char *line,
                 __attribute__((unused)) bool is_heading)
{
    char *end = screen + strlen(screen);

    for (line += strspn(line, " "); *line; line++) {
        if (*line != ' ' || line[1] != ' ')
            *end++ = *line;
    }
    memcpy(end, "\n", 2);
}

static const char *draw(struct top_view view)
{
    screen[0] = 0;
    top_draw(&view, &snapshot, show, NULL);
    return screen;
}

TEST(each_interval_has_its_own_figures)
{
    start();
    THREAD(0, 2, 2, .description.process_name = TEXT("other"));
    BEGIN(100, "recurse");
    BEGIN(110, "recurse");
    END(130);
    END(160);
    BEGIN(200, "\033[2J", .thread = 2, .begin.edge.group = TEXT("io"));
    END(290, .thread = 2);
    BEGIN(300, "cut", .thread = 2);
    GAP(400, 900, 5, .thread = 2);
    BEGIN(SECOND, "stuck");
    take_snapshot(2 * SECOND, 5);
    assert_string_equal(draw((struct top_view){.sort = COLUMN_TOTAL}),
                        "At 2.0 s: 4.0 events/s, 5 lost (5 in all), 1 open\n"
                        "rate *total self p50 p99 max cut name\n"
                        "0.5 90 ns 90 ns 90 ns 90 ns 90 ns 0 \\x1b[2J [io]\n"
                        "1.0 60 ns 60 ns 20 ns 60 ns 60 ns 0 recurse\n"
                        "0 - - - - - 1 cut\n"
                        "open for pid tid longest spans still open\n"
                        "1.00 s 1 1 stuck\n");
    assert_contains(draw((struct top_view){.sort = COLUMN_LOST, .by_process = true}),
                    "*lost process\n0.5 90 ns 90 ns ? ? 90 ns 5 2 other\n1.0 60 ns");
    BEGIN(2 * SECOND, "recurse");
    END(2 * SECOND + 7);
    take_snapshot(3 * SECOND, 5);
    assert_contains(draw((struct top_view){0}),
                    "0 lost (5 in all), 1 open\n*rate total self p50 p99 max cut name\n"
                    "1.0 7 ns 7 ns 7 ns 7 ns 7 ns 0 recurse\nopen for");
    assert_contains(draw((struct top_view){.by_process = true}), "process\n1.0 7 ns 7 ns");
    finish();
}

TEST(the_table_fits_any_height_and_scrolls)
{
    start();
    for (int i = 0; i < 26; i++) {
        char letter = (char)('a' + i);

        ASYNC(BEGIN, 10 * letter, ((struct text){&letter, 1}), INT(0));
        BEGIN(10 * letter, ((struct text){&letter, 1}));
        END(10 * letter + 5);
    }
    take_snapshot(SECOND, 0);
    for (size_t height = 2; height < 35; height++)
        assert_int_equal(count_of(draw((struct top_view){.height = height}), "\n"), height);
    assert_contains(draw((struct top_view){.sort = COLUMN_NAME, .height = 12, .first = 99}),
                    " z\n... rows 24 to 26 of 26\n");
    assert_contains(draw((struct top_view){.sort = COLUMN_NAME, .reversed = true}),
                    "0 b\n1.0 5 ns");
    assert_contains(screen, "still open\n1.00 s 1 1 a id=0\n1.00 s 1 1 b id=0\n");
    finish();
}

TEST(a_stuck_thread_is_listed_once_and_an_idle_one_not_at_all)
{
    start();
    THREAD(0, 2, 1);
    BEGIN(100, "request");
    BEGIN(110, "load");
    ARGUMENT(110, "file", STRING("a"));
    BEGIN(100, "turn", .thread = 2);
    BEGIN(110, "poll", .begin.edge.group = TEXT("idle"), .thread = 2);
    take_snapshot(SECOND, 0);
    assert_string_equal(strstr(draw((struct top_view){0}), "still open\n"),
                        "still open\n1.00 s 1 1 load file=\"a\" < request\n");
    finish();
}

TEST(shares_that_leave_spans_out_are_marked)
{
    start();
    THREAD(0, 2, 1, .description.has_sched = true);
    BEGIN(100, "job", .thread = 2);
    BEGIN(110, "whole", .thread = 2);
    END(120, .thread = 2);
    END(200, .thread = 2);
    BEGIN(300, "job", .thread = 2);
    FIRE(OFF_CPU, 400, .thread = 2);
    END(900, .thread = 2);
    take_snapshot(SECOND, 0);
    assert_contains(draw((struct top_view){0}), " 100 0 0? job\n");
    assert_contains(screen, " 100 0 0 whole\n");
    assert_contains(draw((struct top_view){.by_process = true}), " 100 0 0? 1");
    finish();
}

TEST(a_costly_name_keeps_its_row_after_a_flood_of_others)
{
    char name[16];
    uint64_t spans = 0;
    uint64_t checkouts = 0;

    start();
    for (uint64_t i = 0; i < 60000; i++) {
        snprintf(name, sizeof name, "%" PRIu64, i);
        BEGIN(100 * i + 1, i < 59990 ? name : "checkout");
        END(100 * i + 6);
    }
    take_snapshot(SECOND, 0);
    for (size_t i = 0; i < snapshot.names.count; i++) {
        const struct top_row *row = &snapshot.names.rows[i];

        spans += row->figures[COLUMN_RATE];
        checkouts += text_equal(row->name, TEXT("checkout")) ? row->figures[COLUMN_RATE] : 0;
    }
    assert_true(spans == 60000 && checkouts == 10 && snapshot.names.count <= 50000);
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_interval_has_its_own_figures),
        cmocka_unit_test(the_table_fits_any_height_and_scrolls),
        cmocka_unit_test(a_stuck_thread_is_listed_once_and_an_idle_one_not_at_all),
        cmocka_unit_test(shares_that_leave_spans_out_are_marked),
        cmocka_unit_test(a_costly_name_keeps_its_row_after_a_flood_of_others),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
