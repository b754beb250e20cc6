/* Our own JSON comes back as it was. */
#include "tests/unit/support/import.h"

static void fire_everything(void)
{
    add_thread(2, 1);
    THREAD(0, 1, 1, .description.name = TEXT("main"), .description.process_name = TEXT("app"));
    END_AS(10, "early");
    BEGIN(100, "a", .begin.edge.group = TEXT("io"), .begin.edge.text = TEXT("hello"));
    ARGUMENT(110, "n", INT(-3));
    ARGUMENT(111, "x", REAL(2));
    ARGUMENT(112, "s", STRING("12"));
    FIRE(FLOW_OUT, 120, .flow.id = 9);
    LOG(130, "a line");
    ASYNC(BEGIN, 140, "request", INT(UINT64_MAX));
    ASYNC(BEGIN, 150, "parse", STRING("a.ts"));
    END(200);
    BEGIN(210, "b", .thread = 2);
    FIRE(FLOW_IN, 220, .flow.id = 9, .thread = 2);
    ASYNC(END, 230, "request", INT(UINT64_MAX), .thread = 2);
    END(240, .thread = 2);
    COUNTER(250, "load", REAL(2.5));
    INSTANT(260, "tick");
    FIRE(SNAPSHOT, 270, .snapshot = TEXT("slow"));
    FIRE(PAUSE, 280);
    FIRE(RESUME, 290);
    BLIND(300, 310, .blind.pid = 5, .blind.file = TEXT("lib.so"), .blind.reason = TEXT("late"));
    BEGIN(320, "cut");
    GAP(400, 1000, 7);
    END_AS(1100, "after");
    GAP(1200, 0, 4, .thread = 99);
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
    for (char *line = strtok(log, "\n"); line; line = strtok(NULL, "\n"))
        assert_contains(trace.log, line);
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
