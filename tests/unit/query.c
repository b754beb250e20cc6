/* --where, --by, --idle, --percentiles and the spans output. */
#include "tests/unit/support/explained.h"
#include "tests/unit/support/forge.h"

static struct filter filter_by(const char *key, const char *second)
{
    return (struct filter){.by = {{query_key_of(text_of(key)), query_key_of(text_of(second))},
                                  .count = second ? 2 : 1}};
}

static void query(uint64_t begin, uint64_t end, const char *sql)
{
    BEGIN(begin, "query");
    if (sql)
        ARGUMENT(begin, "sql", STRING(sql));
    END(end);
}

TEST(a_malformed_condition_says_where)
{
    static const struct {
        const char *source;
        size_t at;
        const char *problem;
    } cases[] = {{"user", 4, "expected =, !="},    {"=ann", 0, "expected a key"},
                 {"duration>5", 9, "a unit"},      {"duration=5ms", 8, "takes > or <"},
                 {"size > big", 7, "a number"},    {"size=>5", 5, "write >="},
                 {"name>5", 4, "takes = or !="},   {"size>nan", 5, "a number"},
                 {"user!ann", 4, "expected =, !="}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct condition condition;
        size_t at;
        const char *problem = condition_parse(&condition, cases[i].source, &at);

        assert_contains(problem ? problem : "", cases[i].problem);
        assert_int_equal(at, cases[i].at);
    }
}

TEST(conditions_match_as_users_write_them)
{
    static const char *const holding[] = {"user=a*",
                                          "user = ann ",
                                          "user==ann",
                                          "user!=bo",
                                          "user=\"ann\"",
                                          "size>9007199254740992",
                                          "size=9007199254740993",
                                          "ratio<=0.5",
                                          "ratio=0.5",
                                          "digits>=12",
                                          "duration>5ms",
                                          "duration<1s",
                                          "name=lo?d",
                                          "text=hit",
                                          "thread=pool",
                                          "thread=7",
                                          "thread=pool (7)",
                                          "args.name=own"};
    static const char *const failing[] = {
        "user=an",      "user>1",   "lacking!=1", "size<9007199254740993",
        "duration>6ms", "parent=*", "thread=8"};
    struct argument own = string_argument(TEXT("name"), TEXT("own"));
    struct argument digits = {&own, TEXT("digits"), STRING("12")},
                    ratio = {&digits, TEXT("ratio"), REAL(0.5)};
    struct argument size = {&ratio, TEXT("size"), INT(9007199254740993)},
                    user = {&size, TEXT("user"), STRING("ann")};
    struct span span = {TEXT("load"),       .text = TEXT("hit"),
                        .arguments = &user, .duration = 6 * MILLISECOND,
                        .tid = 7,           .thread_name = &(struct task_name){"pool", 4}};

    for (size_t i = 0; i < COUNT_OF(holding) + COUNT_OF(failing); i++) {
        const char *source = i < COUNT_OF(holding) ? holding[i] : failing[i - COUNT_OF(holding)];
        struct filter filter = filter_where(source);

        if (conditions_hold(&filter.where, &span, false) != (i < COUNT_OF(holding)))
            fail_msg("%s", source);
    }
}

static uint64_t seed, now, wanted;

/* Whether a span matches shows only in its last argument, after all that is inside it. */
static void fire_tree(int depth, bool is_inside_match)
{
    bool matches = random_below(&seed, 8) == 0;

    BEGIN(now += 10, matches || is_inside_match ? "kept" : "dropped");
    wanted += matches || is_inside_match;
    while (depth < 6 && random_below(&seed, 5) < 3)
        fire_tree(depth + 1, matches || is_inside_match);
    ARGUMENT(now += 10, "status", INT(matches ? 500 : 200));
    END(now += 10);
}

TEST(where_keeps_the_matches_with_all_inside_even_when_it_must_wait_on_disk)
{
    struct filter filter = filter_where("status=500");

    filter.min_duration = UINT64_MAX;
    seed = 1;
    trace_start(&filter);
    BEGIN(1, "main");
    while (now < 12000000)
        fire_tree(0, false);
    END(now += 10);
    trace_finish(now);
    assert_contains(trace.rows, string_format("kept count=%" PRIu64 " ", wanted).text);
    assert_int_equal(count_of(trace.rows, "\n"), 1);
    assert_int_equal(trace.totals.matched_late, 0);
}

TEST(where_keeps_what_threads_do_for_a_matching_async_span)
{
    struct filter filter = filter_where("id=2");

    trace_start(&filter);
    for (int id = 1; id <= 2; id++) {
        ASYNC(BEGIN, 100 * id, "job", INT(id));
        ASYNC(ENTER, 100 * id + 10, "job", INT(id));
        leaf(100 * id + 20, 100 * id + 30, "work");
        FIRE(ASYNC_LEAVE, 100 * id + 40);
        leaf(100 * id + 50, 100 * id + 60, "other");
        ASYNC(END, 100 * id + 70, "job", INT(id));
    }
    trace_finish(1000);
    assert_string_equal(trace.rows,
                        "job count=1 total=70 self=60\nwork count=1 total=10 self=10\n");
}

TEST(our_json_keeps_what_belongs_to_an_async_span)
{
    struct filter filter = filter_where("tenant=b");

    written_start(&chrome_format, NULL);
    for (uint64_t at = 0; at <= 1000; at += 1000) {
        ASYNC(BEGIN, at + 10, "a job", INT(-1));
        ASYNC(ENTER, at + 20, "a job", INT(-1));
        leaf(at + 30, at + 40, "work");
        ASYNC(BEGIN, at + 50, "call", INT(7));
        ARGUMENT(at + 55, "tenant", STRING(at ? "b" : "a"));
        FIRE(ASYNC_LEAVE, at + 60);
        leaf(at + 70, at + 80, "other");
        ASYNC(END, at + 150, "call", INT(7));
        ASYNC(END, at + 210, "a job", INT(-1));
    }

    char *json = strdup(written_finish(2000));
    struct captured again;
    struct sink sink = capture_start(&again, &chrome_format);
    struct reading reading = {.setup = trace_open(&filter, &sink, 1)};
    assert_int_equal(read_bytes(json, strlen(json), &reading), 0);
    trace_close();
    assert_string_equal(trace.rows, "a job count=1 total=200 self=90\ncall count=1 total=100 "
                                    "self=100\nwork count=1 total=10 self=10\n");
    free(json);
    json = capture_finish(&again);
    assert_int_equal(count_of(json, "\"async_parent\":\"a job -1\""), 2);
    assert_null(strstr(json, "user_"));
    free(json);
}

TEST(by_gives_each_value_a_row_and_a_column)
{
    struct filter filter = filter_by("sql", "parent");

    filter.view.percentiles = (struct percentiles){{999000}, 1};
    written_start(&csv_format, &filter);
    query(10, 110, "a,b");
    query(200, 400, "a,b");
    BEGIN(490, "batch");
    query(500, 550, "=1");
    END(560);
    query(600, 610, NULL);
    written_finish(1000);
    assert_contains(written.file, ",p99.9_ns,");
    assert_contains(written.file, ",sql,parent\nquery,Default,2,300,");
    assert_contains(written.file, ",200,0,\"a,b\",\n");
    assert_contains(written.file, ",50,0,'=1,batch\n");
    assert_contains(written.file, ",10,0,,\n");
}

TEST(by_labels_slices_with_the_value)
{
    struct filter filter = filter_by("sql", NULL);

    written_start(&chrome_format, &filter);
    query(10, 110, "BEGIN");
    assert_contains(written_finish(1000), "\"name\":\"query: BEGIN\"");
}

static void check_bounds(UNUSED void *state, const struct report *report)
{
    uint64_t count = 0, found = 0;

    assert_in_range(report->row_count, 1, 100000);
    assert_true(report->pooled_value_limit > 0);
    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];
        struct text value = split_value(row->values, 0);

        count += row->durations.count;
        if (value.size && value.data[0] == '-') {
            /* Each of these has 300 spans of 100 ns, of which the first may have been pooled. */
            assert_in_range(30000, row->total, row->total + row->error);
            found++;
        }
    }
    assert_int_equal(count, 300000);
    assert_int_equal(found, 10);
}

TEST(of_very_many_values_the_costliest_stay_with_a_bound_on_their_error)
{
    struct filter filter = filter_by("user", NULL);

    filter.min_duration = UINT64_MAX;
    trace_start_with(&filter, &(struct sink){&(struct sink_ops){.finish = check_bounds}, NULL}, 1);
    for (int i = 0; i < 300000; i++) {
        BEGIN(200 * (uint64_t)i + 10, "request");
        ARGUMENT(200 * (uint64_t)i + 10, "user", INT(i % 100 ? i : -1 - i / 100 % 10));
        END(200 * (uint64_t)i + 110);
    }
    trace_finish(SECOND);
}

TEST(the_summary_shows_an_incident_once_and_idle_waiting_never)
{
    static const char *idle[] = {"po*"};

    written_start(
        &summary_format,
        &(struct filter){.idle = {idle, 1}, .view = {.slowest = 2, .command = "explain t"}});
    BEGIN(US(10), "turn");
    leaf(US(20), US(90020), "poll");
    END(US(90110));
    BEGIN(US(100000), "request");
    ARGUMENT(US(100000), "id", INT(7));
    BEGIN(US(100100), "load");
    query(US(100200), US(104200), "SELECT 1");
    END(US(104600));
    END(US(105000));
    assert_contains(written_finish(SECOND),
                    "Slowest spans:\n"
                    "  5.00 ms  request, at 100 ms in pid 1, tid 1: id=7\n"
                    "  4.50 ms    load\n"
                    "  4.00 ms      query: sql=\"SELECT 1\"\n"
                    "   100 us  turn (and 90.0 ms idle), at 10.0 us in pid 1, tid 1\n\n");
    assert_contains(written.file, "Next: explain t request --slowest 1\n");
}

TEST(spans_are_json_lines_that_name_their_parents)
{
    written_start(&spans_format, NULL);
    BEGIN(10, "outer");
    query(20, 50, "\"x\"\n");
    assert_string_equal(written_finish(100),
                        "{\"name\":\"query\",\"group\":\"Default\",\"pid\":1,\"tid\":1,\"start_"
                        "ns\":20,\"duration_ns\":30,\"self_ns\":30,"
                        "\"id\":2,\"parent\":1,\"args\":{\"sql\":\"\\\"x\\\"\\u000a\"},\"async\":"
                        "false,\"overhead_ns\":0}\n"
                        "{\"name\":\"outer\",\"group\":\"Default\",\"pid\":1,\"tid\":1,\"start_"
                        "ns\":10,\"duration_ns\":90,\"self_ns\":60,"
                        "\"id\":1,\"parent\":null,\"args\":{},\"async\":false,\"overhead_ns\":0,"
                        "\"incomplete\":\"no end\"}\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_malformed_condition_says_where),
        cmocka_unit_test(conditions_match_as_users_write_them),
        cmocka_unit_test(where_keeps_the_matches_with_all_inside_even_when_it_must_wait_on_disk),
        cmocka_unit_test(where_keeps_what_threads_do_for_a_matching_async_span),
        cmocka_unit_test(our_json_keeps_what_belongs_to_an_async_span),
        cmocka_unit_test(by_gives_each_value_a_row_and_a_column),
        cmocka_unit_test(by_labels_slices_with_the_value),
        cmocka_unit_test(of_very_many_values_the_costliest_stay_with_a_bound_on_their_error),
        cmocka_unit_test(the_summary_shows_an_incident_once_and_idle_waiting_never),
        cmocka_unit_test(spans_are_json_lines_that_name_their_parents),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
