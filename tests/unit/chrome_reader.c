/* What foreign events mean. */
#include "tests/unit/support/import.h"

#define JSON_EVENT(phase, name, ts, rest) \
    "{'ph':'" phase "','name':'" name "','pid':1,'ts':" #ts rest "},"
#define X(name, ts, dur) JSON_EVENT("X", name, ts, ",'dur':" #dur)
#define B(name, ts) JSON_EVENT("B", name, ts, "")
#define E(name, ts) JSON_EVENT("E", name, ts, "")
#define LOG_OF(events) import_json("[" events "]")

TEST(nests_x_events_by_length_and_keeps_exact_times)
{
    assert_string_equal(
        LOG_OF(X("next", 1010, 5) X("child", 1000, 10) X("none", 1000, 0) X("parent", 1000, 15)),
        "3 none 2..3 self=0\n2 child 1..10000 self=10000\n"
        "2 next 10001..15000 self=5000\n1 parent 0..15001 self=0\n");
    assert_string_equal(trace.rows, "parent count=1 total=15000 self=0\n"
                                    "child count=1 total=10000 self=10000\n"
                                    "next count=1 total=5000 self=5000\n"
                                    "none count=1 total=0 self=0\n");
    assert_string_equal(import_messages, "");
}

TEST(keeps_file_order_for_tied_begins_and_ends)
{
    assert_string_equal(LOG_OF(E("", 1009) B("a", 1000) E("", 1000) B("b", 1000) B("c", 1005)
                                   E("", 1005) E("", 1005) B("d", 1005)),
                        "1 a 0..1 self=0\n2 c 5000..5001 self=0\n1 b 2..5002 self=5000\n"
                        "1 d 5003..9000 self=4000\n");
}

TEST(mixes_x_with_begins_and_ends)
{
    assert_string_equal(
        LOG_OF(X("inner", 1000, 2) B("pair", 1000) E("pair", 1004) X("outer", 1000, 9)),
        "3 inner 2..2000 self=2000\n2 pair 1..4000 self=2000\n"
        "1 outer 0..9000 self=5000\n");
}

TEST(flags_what_lacks_a_begin_or_an_end)
{
    assert_string_equal(LOG_OF(X("a", 1000, 1) E("early", 1002) E("earlier", 1003) B("open", 1004)
                                   JSON_EVENT("X", "cut", 1005, ) X("b", 1006, 1)),
                        "3 a 2..1000 self=1000\n2 early 1..2000 (no begin)\n"
                        "1 earlier 0..3000 (no begin)\n3 b 6000..7000 self=1000\n"
                        "2 cut 5000..7001 (no end)\n1 open 4000..7002 (no end)\n");
}

TEST(goes_by_names_when_an_event_is_missing)
{
    assert_string_equal(LOG_OF(B("a", 1000) B("b", 1001) E("a", 1003)),
                        "2 b 1000..3000 (no end)\n1 a 0..3001 self=3000\n");
    assert_string_equal(LOG_OF(B("a", 1000) E("b", 1001) E("a", 1003)),
                        "2 b 1000..1001 (no begin)\n1 a 0..3000 self=3000\n");
    assert_string_equal(LOG_OF(B("start a", 1000) E("stop a", 1003)),
                        "1 start a 0..3000 self=3000\n");
}

TEST(makes_overlaps_async_but_not_rounding)
{
    assert_string_equal(LOG_OF(X("a", 1000, 5) X("b", 1003, 4) X("c", 1004, 1.001)),
                        "0 b 3000..7000 self=4000 id=1\n2 c 4000..5000 self=1000\n"
                        "1 a 0..5001 self=4000\n");
    assert_contains(import_messages, "warning: made async spans of 1 event that overlap");
}

TEST(pairs_async_events_by_category_and_id)
{
    assert_string_equal(
        LOG_OF(JSON_EVENT("e", "", 1009, ",'cat':'io','id':16,'tid':2,'args':{'id':7}")
                   JSON_EVENT("b", "read", 1000, ",'cat':'io','id':'0x10','args':{'n':1}")
                       JSON_EVENT("b", "part", 1001, ",'cat':'io','id':16")
                           JSON_EVENT("S", "old", 1002, ",'id':'job'") JSON_EVENT("F", "old", 1003,
                                                                                  ",'id':'job'")
                               JSON_EVENT("e", "part", 1004, ",'cat':'io','id':16")
                                   JSON_EVENT("e", "read", 1005, ",'cat':'io','id2':{'local':16}")),
        "0 old 2000..3000 self=1000 key=job\n0 part[io] 1000..4000 self=3000 id=16\n"
        "0 read[io] 0..5000 id=0 (no begin)\n0 read[io] 0..9000 self=9000 id=16 n=1 id=7\n");
}

TEST(reads_instants_counters_and_nested_arguments)
{
    assert_string_equal(
        LOG_OF(JSON_EVENT("I", "mark", 1000,
                          ",'cat':'c','args':{'a':{'b':[1,{'c':2.5}],'d':null},'e':true,"
                          "'big':18446744073709551615,'nan':NaN,'low':-Infinity}")
                   JSON_EVENT("C", "pets", 1001, ",'args':{'cats':-3,'note':'x','dogs':'1e2'}")
                       JSON_EVENT("C", "rss", 1002, ",'id':4,'args':{'value':'5120'}")),
        "mark[c] at 0 a.b[0]=1 a.b[1].c=2.5 a.d=null e=true big=18446744073709551615 nan=NaN "
        "low=-Infinity\npets cats at 1000 value=-3\npets dogs at 1000 value=100\n"
        "rss[4] at 2000 value=5120\n");
}

TEST(follows_flows_of_both_kinds)
{
    LOG_OF(X("a", 1000, 2) JSON_EVENT("s", "f", 1001, ",'id':1") JSON_EVENT(
        "X", "b", 1003, ",'dur':2,'tid':2") JSON_EVENT("t", "f", 1004, ",'id':1,'tid':2")
               JSON_EVENT("f", "f", 1006, ",'id':1,'tid':3")
                   JSON_EVENT("X", "c", 1007, ",'dur':1,'tid':3,'bind_id':'0x1','flow_out':true")
                       JSON_EVENT("X", "d", 1009, ",'dur':1,'bind_id':1,'flow_in':true"));
    assert_int_equal(count_of(trace.log, "arrow"), 3);
    assert_contains(trace.log, "arrow 1000->4000 tid=2\n");
    assert_contains(trace.log, "arrow 4001->7001 tid=3\n");
    assert_contains(trace.log, "arrow 7002->9001\n");
}

TEST(counts_what_it_skips)
{
    assert_string_equal(
        LOG_OF(X("a", 1000, 1) JSON_EVENT("O", "object", 1000, ) "{}, 7," X("b", 'soon', 1)
                   X("c", 1000, -5) X("d", 1e30, 1) JSON_EVENT("C", "empty", 1000, )),
        "1 a 0..1000 self=1000\n");
    assert_contains(import_messages,
                    "skipped 2 events whose \"ph\" is missing or has no counterpart here: O\n");
    assert_contains(import_messages, "skipped 3 events whose \"ts\" or \"dur\"");
    assert_contains(import_messages, "skipped 1 event with no counter value");
}

TEST(keeps_nanoseconds_at_any_size_and_sign)
{
    LOG_OF(B("epoch", 1700000000123456.789) E("", '1.700000000123456790e15') B("minus", -2.5)
               E("", -1E-3) X("round", 0, 0.0015));
    assert_string_equal(trace.rows,
                        "minus count=1 total=2499 self=2499\nround count=1 total=2 self=2\n"
                        "epoch count=1 total=1 self=1\n");
}

TEST(reads_onnx_runtime_genai_and_samsung_one)
{
    assert_string_equal(
        import_json(
            "[{'name':'Run','cat':'perf','ph':'B','ts':1000,'pid':0,'tid':139872345678912},\n"
            "{'cat':'perf','ph':'E','ts':1007,'pid':0,'tid':139872345678912},\n"),
        "1 Run[perf] 0..7000 self=7000\n");
    assert_string_equal(
        import_json("{'traceEvents':[{'name':'$3 ADD','pid':'0','tid':'cpu','ph':'B','ts':'1000'},"
                    "{'name':'Graph','pid':'0','tid':'runtime','ph':'B','ts':'1000'},"
                    "{'name':'$3 ADD','pid':'0','tid':'cpu','ph':'E','ts':'1002'},"
                    "{'name':'Graph','pid':'0','tid':'runtime','ph':'E','ts':'1003'},{ }]}"),
        "1 $3 ADD 0..2000 self=2000\n1 Graph 0..3000 self=3000 tid=2\n");
    assert_string_equal(import_messages, "");
}

/* Enough to spill, with a tie at every step. */
TEST(sorts_a_large_shuffled_file)
{
    enum {
        COUNT = 90000,
        STRIDE = 7919
    };
    char *json;
    size_t size;
    FILE *file = open_memstream(&json, &size);

    for (uint64_t i = 0; i < COUNT; i++) {
        int n = (int)(i * STRIDE % COUNT);
        fprintf(file, "%c{'ph':'X','name':'%s','tid':%d,'ts':%d,'dur':%d}", i ? ',' : '[',
                n % 3 ? "child" : "parent", n / 3 % 5, n / 15 * 10 + n % 3 / 2 * 4, n % 3 ? 4 : 10);
    }
    fclose(file);
    import_json(json);
    free(json);
    assert_string_equal(trace.rows, "parent count=30000 total=300000000 self=60000000\n"
                                    "child count=60000 total=240000000 self=240000000\n");
}

TEST(an_end_written_before_its_begin_at_one_time_closes_no_other_span)
{
    assert_string_equal(LOG_OF(B("frame", 1000) E("blip", 1005) B("blip", 1005) E("frame", 1100)),
                        "2 blip 5000..5001 self=0\n1 frame 0..100000 self=100000\n");
    assert_string_equal(LOG_OF(X("x", 1000, 1) E("", 1005) B("alone", 1005)),
                        "1 x 0..1000 self=1000\n1 alone 5000..5001 self=0\n");
    assert_contains(
        LOG_OF(JSON_EVENT("e", "job", 1000, ",'id':1") JSON_EVENT("b", "job", 1000, ",'id':1")),
        "0 job 0..1 self=0 id=1\n");
    /* Here one span from before the trace is followed at once by another. */
    assert_contains(LOG_OF(X("x", 1000, 1) E("a", 1005) B("a", 1005) E("a", 1009)),
                    "(no begin)\n1 a 5001..9000 self=4000\n");
}

TEST(says_that_samples_are_ignored)
{
    import_json("{'samples':[{'ts':1,'sf':{}},{'ts':2}],'traceEvents':[" X("a", 1000, 1) "]}");
    assert_contains(import_messages, "ignored the 2 stack samples");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nests_x_events_by_length_and_keeps_exact_times),
        cmocka_unit_test(keeps_file_order_for_tied_begins_and_ends),
        cmocka_unit_test(mixes_x_with_begins_and_ends),
        cmocka_unit_test(flags_what_lacks_a_begin_or_an_end),
        cmocka_unit_test(goes_by_names_when_an_event_is_missing),
        cmocka_unit_test(makes_overlaps_async_but_not_rounding),
        cmocka_unit_test(pairs_async_events_by_category_and_id),
        cmocka_unit_test(reads_instants_counters_and_nested_arguments),
        cmocka_unit_test(follows_flows_of_both_kinds),
        cmocka_unit_test(counts_what_it_skips),
        cmocka_unit_test(keeps_nanoseconds_at_any_size_and_sign),
        cmocka_unit_test(reads_onnx_runtime_genai_and_samsung_one),
        cmocka_unit_test(sorts_a_large_shuffled_file),
        cmocka_unit_test(an_end_written_before_its_begin_at_one_time_closes_no_other_span),
        cmocka_unit_test(says_that_samples_are_ignored),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
