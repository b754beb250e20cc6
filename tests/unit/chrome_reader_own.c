/* Our own JSON comes back as it was. */
#include "tests/unit/support/import.h"

static void fire_everything(void)
{
    add_thread(2, 1);
    FIRE(THREAD, 0, .tid = 1, .process = 1, .pid = 1, .name = TEXT("main"), .group = TEXT("app"));
    END(10, .name = TEXT("early"));
    BEGIN(100, "a", .group = TEXT("io"), .text = TEXT("hello"));
    FIRE(ARGUMENT, 110, .name = TEXT("n"), .number = -3);
    FIRE(ARGUMENT, 111, .name = TEXT("x"), .type = VALUE_DOUBLE, .real = 2);
    FIRE(ARGUMENT, 112, .name = TEXT("s"), .type = VALUE_STRING, .text = TEXT("12"));
    FIRE(FLOW_OUT, 120, .number = 9);
    FIRE(LOG, 130, .text = TEXT("a line"));
    FIRE(ASYNC_BEGIN, 140, .name = TEXT("request"), .number = UINT64_MAX);
    FIRE(ASYNC_BEGIN, 150, .name = TEXT("parse"), .type = VALUE_STRING, .text = TEXT("a.ts"));
    END(200);
    BEGIN(210, "b", .thread = 2);
    FIRE(FLOW_IN, 220, .number = 9, .thread = 2);
    FIRE(ASYNC_END, 230, .name = TEXT("request"), .number = UINT64_MAX, .thread = 2);
    END(240, .thread = 2);
    FIRE(COUNTER, 250, .name = TEXT("load"), .type = VALUE_DOUBLE, .real = 2.5);
    FIRE(INSTANT, 260, .name = TEXT("tick"));
    FIRE(SNAPSHOT, 270, .name = TEXT("slow"));
    FIRE(PAUSE, 280);
    FIRE(RESUME, 290);
    FIRE(BLIND, 300, .until = 310, .pid = 5, .name = TEXT("lib.so"), .text = TEXT("late"));
    BEGIN(320, "cut");
    FIRE(GAP, 400, .until = 1000, .number = 7);
    END(1100, .name = TEXT("after"));
    FIRE(GAP, 1200, .thread = 99, .number = 4);
    BEGIN(1300, "open");
    trace_finish(2000);
}

static char *record(void)
{
    struct captured chrome;
    struct sink sink = capture_start(&chrome, &chrome_format);

    trace_start_with(NULL, &sink, 1);
    fire_everything();
    return capture_finish(&chrome);
}

TEST(comes_back_the_same)
{
    char *json = record();
    char *log = strdup(trace.log);
    char *rows = strdup(trace.rows);
    struct totals totals = trace.totals;
    struct captured chrome;
    struct sink sink = capture_start(&chrome, &chrome_format);

    assert_int_equal(import_bytes(json, strlen(json), &sink), 0);
    char *again = capture_finish(&chrome);
    assert_string_equal(import_messages, "");
    assert_string_equal(trace.rows, rows);
    assert_int_equal(count_of(trace.log, "\n"), count_of(log, "\n"));
    /* The file has an arrow's spans, but not the times of its markers. */
    for (char *line = strtok(log, "\n"); line; line = strtok(NULL, "\n"))
        assert_contains(trace.log, strncmp(line, "arrow", 5) ? line : "arrow 101->220 tid=2");
    assert_contains(again, "\"args\":{\"name\":\"main\"}");
    assert_contains(again, "\"args\":{\"file\":\"lib.so\",\"text\":\"late\"}");
    assert_contains(again, "\"stop_reason\": \"test\"");
    assert_int_equal(trace.totals.lost, 11);
    assert_int_equal(trace.totals.start, totals.start);
    assert_int_equal(trace.totals.end, totals.end);
    assert_int_equal(trace.totals.incomplete, totals.incomplete);
    assert_int_equal(trace.totals.processes, totals.processes);
    assert_int_equal(trace.totals.threads, totals.threads);
    free(json);
    free(again);
    free(log);
    free(rows);
}

TEST(warns_when_the_completion_record_is_missing)
{
    char *json = record();
    char *last = strstr(json, ",\n{\"ph\":\"M\",\"name\":\"tracebpf_complete\"");

    *last = ']';
    assert_int_equal(import_bytes(json, (size_t)(last + 1 - json), NULL), 0);
    assert_contains(import_messages, "warning: it has no completion record");
    assert_int_equal(trace.totals.lost, 7);
    free(json);
}

TEST(our_conventions_mean_nothing_in_a_foreign_file)
{
    assert_string_equal(import_json("[{'ph':'X','name':'(gap)','cat':'tracebpf','tid':1,'ts':1000,"
                                    "'dur':1,'args':{'incomplete':'gap'}}]"),
                        "1 (gap)[tracebpf] 0..1000 self=1000 incomplete=gap\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(comes_back_the_same),
        cmocka_unit_test(warns_when_the_completion_record_is_missing),
        cmocka_unit_test(our_conventions_mean_nothing_in_a_foreign_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
