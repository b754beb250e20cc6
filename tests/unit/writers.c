#include "tests/unit/support/trace.h"

#include <math.h>
#include <signal.h>

enum {
    CHROME,
    CSV,
    STATS,
    SUMMARY,
    FORMATS
};

static struct captured captured[FORMATS];
static char *files[FORMATS];

static void start(void)
{
    const struct format *const chosen[] = {&chrome_format, &csv_format, &stats_format,
                                           &summary_format};
    struct sink sinks[FORMATS];

    for (int i = 0; i < FORMATS; i++)
        sinks[i] = capture_start(&captured[i], chosen[i]);
    trace_start_with(NULL, sinks, FORMATS);
}

static void finish(void)
{
    trace_finish(10000);
    for (int i = 0; i < FORMATS; i++) {
        free(files[i]);
        files[i] = capture_finish(&captured[i]);
    }
    assert_true(is_json(files[CHROME]));
    assert_true(is_safe_csv(files[CSV]));
    assert_true(is_json(files[STATS]));
    assert_true(is_safe_text(files[SUMMARY]));
}

/* Timelines start LEAD_IN, 251 ns, before the trace. */
static void run_known_trace(void)
{
    start();
    THREAD(0, 1, 1, .description.name = TEXT("worker"), .description.process_name = TEXT("app"));
    BEGIN(749, "request", .begin.edge.text = TEXT("GET"));
    ARGUMENT(750, "n", INT(-3));
    BEGIN(1000, "read", .begin.edge.group = TEXT("io"));
    END(1040);
    BEGIN(1100, "read", .begin.edge.group = TEXT("io"));
    END(1160);
    END(2749);
    COUNTER(3749, "queue", INT(4));
    INSTANT(4749, "tick");
    ASYNC(BEGIN, 5749, "job", INT(9));
    GAP(6749, 8000, 5);
    BLIND(100, 300, .blind.pid = 1, .blind.file = TEXT("lib.so"),
          .blind.reason = TEXT("came late"));
    finish();
}

TEST(the_checks_can_fail)
{
    const char *const not_json[] = {"",      "[1,]",   "[1",      "{\"a\"}",  "[01]",
                                    "[nan]", "\"\n\"", "\"\\x\"", "\"\xff\"", "[]]"};

    for (size_t i = 0; i < COUNT_OF(not_json); i++)
        assert_false(is_json(not_json[i]));
    assert_false(is_safe_csv("a,b\n"));
    assert_false(is_safe_csv("a,\"=1\",0,0,0,0,0,0,0,0,0,0\n"));
}

TEST(chrome_has_every_kind_of_event)
{
    const char *const events[] = {
        "{'ph':'M','name':'process_name','pid':1,'tid':1,'args':{'name':'app'}}",
        "{'ph':'M','name':'thread_name','pid':1,'tid':1,'args':{'name':'worker'}}",
        "{'ph':'X','name':'read','cat':'io','pid':1,'tid':1,'ts':1.251,'dur':0.040}",
        "'ts':1.000,'dur':2.000,'args':{'n':-3,'text':'GET'}}",
        "{'ph':'C','name':'queue','cat':'Default','pid':1,'tid':1,'ts':4.000,'args':{'value':4}}",
        "{'ph':'i','name':'tick','cat':'Default','pid':1,'tid':1,'ts':5.000,'s':'t'}",
        "'ts':6.000,'id2':{'local':'2'},'args':{'id':9,'incomplete':'no end'}}",
        "{'ph':'e','name':'job','cat':'Default','pid':1,'tid':1,'ts':10.251,'id2':{'local':'2'}}",
        "'(gap)','cat':'tracebpf','pid':1,'tid':1,'ts':7.000,'dur':1.000,'args':{'lost':5}}",
        "'args':{'file':'lib.so','text':'came late'}}",
        "'tracebpf_complete','pid':0,'tid':0,'args':{'events': 10, 'lost': 5,",
    };

    run_known_trace();
    for (char *quote = files[CHROME]; (quote = strchr(quote, '"'));)
        *quote = '\'';
    for (size_t i = 0; i < COUNT_OF(events); i++)
        assert_contains(files[CHROME], events[i]);
}

TEST(chrome_arrows_bind_to_their_own_spans)
{
    start();
    BEGIN(748, "send");
    FIRE(FLOW_OUT, 800, .flow.id = 1);
    END(900);
    BEGIN(1000, "take");
    FIRE(FLOW_IN, 1749, .flow.id = 1);
    END(2000);
    finish();
    assert_contains(files[CHROME], "\"ts\":1.000,\"id\":1,\"args\":{\"marker_after_ns\":51}}");
    assert_contains(files[CHROME], "\"ts\":2.000,\"bp\":\"e\",\"id\":1}");
}

TEST(chrome_values_are_exact_and_cannot_pass_for_flags)
{
    const double reals[] = {2, 0.1, 0.1 + 0.2, 1e300, NAN, -INFINITY};

    start();
    BEGIN(1, "a", .begin.edge.text = TEXT("ours"));
    for (size_t i = 0; i < COUNT_OF(reals); i++)
        ARGUMENT(2, ((struct text){&"abcdef"[i], 1}), REAL(reals[i]));
    ARGUMENT(3, "incomplete", INT(UINT64_C(1) << 63));
    ARGUMENT(4, "text", INT(0));
    END(5);
    finish();
    assert_contains(files[CHROME],
                    "{\"a\":2.0,\"b\":0.1,\"c\":0.30000000000000004,\"d\":1e+300,\"e\":\"NaN\","
                    "\"f\":\"-Infinity\",\"user_incomplete\":-9223372036854775808,\"user_text\":0,"
                    "\"text\":\"ours\"}");
}

TEST(csv_has_the_statistics)
{
    run_known_trace();
    assert_string_equal(files[CSV], "name,group,count,total_ns,self_ns,min_ns,p50_ns,p99_ns,max_ns,"
                                    "mean_ns,incomplete,async,overhead_ns\n"
                                    "request,Default,1,2000,1900,2000,2000,2000,2000,2000,0,0,0\n"
                                    "read,io,2,100,100,40,40,60,60,50,0,0,0\n"
                                    "job,Default,0,0,0,0,0,0,0,0,1,1,0\n");
}

TEST(stats_has_the_counts)
{
    const char *const members[] = {
        "\"events\": 10,",
        "\"lost\": 5,",
        "\"filtered\": 0,",
        "\"capped\": 0,",
        "\"spans\": 4,",
        "\"incomplete\": 1,",
        "\"gaps\": 1,",
        "\"whole\": false,",
        "\"processes\": 1,",
        "\"threads\": 1,",
        "\"duration_ns\": 10000,",
        "{\"pid\": 1, \"start_ns\": 100, \"duration_ns\": 200, \"file\": \"lib.so\","};

    run_known_trace();
    for (size_t i = 0; i < COUNT_OF(members); i++)
        assert_contains(files[STATS], members[i]);
}

TEST(the_summary_has_the_table_and_the_caveats)
{
    run_known_trace();
    assert_contains(files[SUMMARY],
                    "name          count    total     self     mean      p50      p99      max\n"
                    "request           1  2.00 us  1.90 us  2.00 us  2.00 us  2.00 us  2.00 us\n"
                    "read [io]         2   100 ns   100 ns    50 ns    40 ns    60 ns    60 ns\n");
    assert_contains(files[SUMMARY],
                    "  2.00 us  request, at 749 ns in pid 1, tid 1: text=\"GET\", n=-3\n\n");
    assert_contains(files[SUMMARY], "4 spans from 10 events in 10.0 us, 1 process, 1 thread.\n");
    assert_contains(files[SUMMARY], "5 events lost");
    assert_contains(files[SUMMARY], "Blind for 200 ns in pid 1");
}

static void run_with_string(struct text text)
{
    start();
    THREAD(0, 1, 1, .description.name = text, .description.process_name = text);
    BEGIN(1, text, .begin.edge.group = text, .begin.edge.text = text);
    ARGUMENT(2, text, STRING(text));
    END(3);
    BLIND(4, 5, .blind.file = text, .blind.reason = text);
    finish();
}

TEST(hostile_names_are_escaped)
{
    run_with_string(TEXT("=\"é\\\n\x1b\xff"));
    assert_contains(files[CHROME], "\"name\":\"=\\\"é\\\\\\u000a\\u001b\xef\xbf\xbd\"");
    assert_contains(files[CSV], "\n\"'=\"\"é\\\n\\x1b\\xff\",");
    assert_contains(files[SUMMARY], "=\"é\\\\x0a\\x1b\\xff");
}

TEST(any_byte_gives_well_formed_files_and_no_formula)
{
    char name[NAME_MAX_BYTES];

    for (int byte = 1; byte < 256; byte++) {
        memset(name, byte, sizeof name);
        run_with_string((struct text){name, sizeof name});
        name[1] = '=';
        run_with_string((struct text){name, 3});
    }
}

TEST(formats_are_chosen_by_name_or_extension)
{
    assert_ptr_equal(format_for_path("a.b/trace.JSON.gz"), &chrome_format);
    assert_ptr_equal(format_for_path("t.csv"), &csv_format);
    assert_ptr_equal(format_named(TEXT("stats")), &stats_format);
    assert_null(format_for_path(".gz"));
    assert_null(format_named(TEXT("stat")));
}

TEST(no_two_arguments_share_a_key)
{
    const char *const keys[] = {"text",    "user_text", "incomplete", "user_incomplete",
                                "caf\xe9", "caf\xe8",   "caf\\xe8",   "lone\xff"};

    start();
    BEGIN(1, "a", .begin.edge.text = TEXT("ours"));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        ARGUMENT(2, keys[i], INT(i));
    END(5);
    ASYNC(BEGIN, 6, "job", INT(9));
    ARGUMENT(7, "id", INT(1));
    ASYNC(END, 8, "job", INT(9));
    finish();
    assert_contains(files[CHROME],
                    "{\"user_user_text\":0,\"user_text\":1,\"user_user_incomplete\":2,"
                    "\"user_incomplete\":3,\"caf\\\\xe9\":4,\"user_caf\\\\xe8\":5,\"caf\\\\xe8\":6,"
                    "\"lone\xef\xbf\xbd\":7,\"text\":\"ours\"}");
    assert_contains(files[CHROME], "{\"id\":9,\"user_id\":1}");
}

TEST(async_and_stack_spans_of_one_name_have_a_row_each)
{
    start();
    ASYNC(BEGIN, 10, "job", INT(0));
    BEGIN(20, "job");
    END(30);
    ASYNC(END, 40, "job", INT(0));
    finish();
    assert_contains(files[CSV], "\njob,Default,1,30,30,30,30,30,30,30,0,1,0\n"
                                "job,Default,1,10,10,10,10,10,10,10,0,0,0\n");
    assert_contains(files[SUMMARY], "\njob (async)  ");
}

TEST(a_percentile_that_cut_spans_could_change_is_not_shown)
{
    start();
    for (uint64_t i = 0; i < 20; i++) {
        BEGIN(100 * i + 1, "request");
        END(100 * i + 51);
    }
    BEGIN(3000, "request");
    GAP(3010, 4000, 1);
    finish();
    assert_contains(files[CSV], "\nrequest,Default,20,1000,1000,50,50,,50,50,1,0,0\n");
    assert_contains(files[SUMMARY], "50 ns        ?    50 ns  +1 incomplete");
}

TEST(deaths_are_listed_and_a_signal_is_never_crowded_out)
{
    start();
    THREAD(0, 1, 1, .description.name = TEXT("main"), .description.process_name = TEXT("app\x1b"));
    for (uint32_t pid = 10; pid < 30; pid++)
        FIRE(PROCESS_EXIT, pid, .process_exit.process = pid, .process_exit.pid = pid,
             .process_exit.wait_status = pid % 2 << 8);
    FIRE(PROCESS_EXIT, 50, .process_exit.process = 1, .process_exit.pid = 1,
         .process_exit.wait_status = SIGSEGV);
    finish();
    assert_contains(files[SUMMARY], "Process 23 exited with status 1 at 23 ns.\n"
                                    "Process 1 (app\\x1b) was killed by SIGSEGV at 50 ns.\n"
                                    "... and 3 more failed");
    assert_contains(files[STATS], "{\"pid\": 1, \"time_ns\": 50, \"signal\": 11}]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checks_can_fail),
        cmocka_unit_test(chrome_has_every_kind_of_event),
        cmocka_unit_test(chrome_arrows_bind_to_their_own_spans),
        cmocka_unit_test(chrome_values_are_exact_and_cannot_pass_for_flags),
        cmocka_unit_test(csv_has_the_statistics),
        cmocka_unit_test(stats_has_the_counts),
        cmocka_unit_test(the_summary_has_the_table_and_the_caveats),
        cmocka_unit_test(hostile_names_are_escaped),
        cmocka_unit_test(any_byte_gives_well_formed_files_and_no_formula),
        cmocka_unit_test(formats_are_chosen_by_name_or_extension),
        cmocka_unit_test(no_two_arguments_share_a_key),
        cmocka_unit_test(async_and_stack_spans_of_one_name_have_a_row_each),
        cmocka_unit_test(a_percentile_that_cut_spans_could_change_is_not_shown),
        cmocka_unit_test(deaths_are_listed_and_a_signal_is_never_crowded_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
