/* The forms that a file may take, and what is said of one that is no trace. */
#include "tests/unit/support/import.h"

#define EVENT "{'ph':'X','name':'a','pid':1,'ts':1000,'dur':2}"
#define SPAN "1 a 0..2000 self=2000\n"

TEST(takes_every_framing_in_silence)
{
    static const char *const files[] = {
        "[" EVENT "]",
        "\xef\xbb\xbf[\r\n\t" EVENT " ,\r\n]\r\n",
        EVENT "\n",
        "{'name':'x','other':{'traceEvents':[" EVENT "]},'traceEvents':[" EVENT ",],'ph':[" EVENT
        "]}",
        ("[{},{'dur':'2','args':{},'ts':'1e3','tid':1.0,'cat':null,'name':'a',"
         "'x':[{'ph':1}],'ph':'X',}]"),
    };

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_string_equal(import_json(files[i]), SPAN);
        assert_string_equal(import_messages, "");
    }
    assert_string_equal(import_json("{'traceEvents':[]}"), "");
}

TEST(keeps_whole_events_of_a_file_cut_anywhere)
{
    static const char whole[] =
        "[" EVENT ",{'ph':'X','name':'\\u00e9','ts':1005,'dur':25,'args':{'a':[]}}";
    static const char zeros[] = "[{\"ph\":\"i\",\"tid\":1,\"ts\":1000},\0\0\0";
    char cut[sizeof whole];

    for (size_t size = sizeof EVENT; size < sizeof whole - 1; size++) {
        *(char *)mempcpy(cut, whole, size) = 0;
        assert_string_equal(import_json(cut), SPAN);
        assert_contains(import_messages, size > sizeof EVENT + 1 ? "in the middle of an event"
                                                                 : "without its closing bracket");
    }
    assert_int_equal(import_bytes(zeros, sizeof zeros, NULL), 0);
    assert_contains(import_messages, "zero bytes");
    assert_string_equal(import_json("[" EVENT "]\nSegmentation fault"), SPAN);
    assert_contains(import_messages, "warning: line 2, column 1: text follows the end");
}

TEST(repairs_work_wherever_a_read_ends)
{
    static const char tail[] =
        "{'ph':'i','tid':1,'ts':1000,'name':'\\\\\\'','args':{'a':-Infinity,}} ,]";
    char *json;

    for (int shift = 0; shift <= (int)sizeof tail; shift++) {
        assert_true(asprintf(&json, "[%*s%s", 65536 - shift, "", tail) > 0);
        assert_string_equal(import_json(json), "\\\" at 0 a=-Infinity\n");
        assert_string_equal(import_messages, "");
        free(json);
    }
}

static char *repeated(const char *head, const char *part, size_t count, const char *tail)
{
    char *json = malloc(strlen(head) + count * strlen(part) + strlen(tail) + 1);
    char *end = stpcpy(json, head);

    while (count--)
        end = stpcpy(end, part);
    stpcpy(end, tail);
    return json;
}

TEST(takes_the_numbers_that_only_python_writes)
{
    assert_string_equal(import_json("[{'ph':'i','tid':1,'ts':1000,'args':{'a':[NaN, Infinity]}}]"),
                        "(unknown) at 0 a[0]=NaN a[1]=Infinity\n");
}

TEST(cuts_long_strings_and_takes_any_bytes)
{
    char *json = repeated("[{'ph':'X','tid':1,'ts':1000,'dur':2,'name':'", "\\u00e9", 50000, "'}]");
    char *end = repeated("\xe2\x80\xa6", "\xc3\xa9", 50, " 0..2000 self=2000\n");

    assert_contains(import_json(json), end);
    assert_int_equal(trace.totals.truncated, 1);
    assert_string_equal(import_json("[{'ph':'i','tid':1,'ts':1000,'name':'a\\u0000\xff\tb'}]"),
                        "a?\xff b at 0\n");
    free(json);
    free(end);
}

TEST(says_why_and_where_a_file_is_no_trace)
{
    static const char *const cases[][2] = {
        {"name,count\n", "error: line 1, column 1: invalid JSON"},
        {"\n\n  <html>", "error: line 3, column 3: invalid JSON"},
        {"'text'", "expected [ or {"},
        {"{'name':'package'}", "line 1, column 19: found no \"traceEvents\""},
        {"[1,2]", "nothing in its array has a \"ph\""},
        {"[{'ph':", "it ends before its first event does"},
        {"\xff\xfe[", "iconv -f UTF-16"},
        {"\n\x04\x50\x01\x68\x01\n\x02\x50\x01", "traceconv json"},
        {"[" EVENT ",\n{'ph':?}]", "error: line 2, column 7: invalid JSON (invalid char"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(import_refused(cases[i][0]), cases[i][1]);
}

TEST(refuses_endless_nesting_and_numbers)
{
    char *deep = repeated("[{'args':{'a':", "[", 100000, "");
    char *wide = repeated("[{'ts':", "1", 100000, "}]");

    assert_contains(import_refused(deep), "column 1012: the JSON nests more than 1,000 levels");
    assert_contains(import_refused(wide), "thousands of digits");
    free(deep);
    free(wide);
}

TEST(long_names_that_differ_anywhere_stay_apart)
{
    char *first = repeated("[{'ph':'X','tid':1,'ts':1000,'dur':2,'name':'", "x", 20000, "a");
    char *second = repeated(first, "y", 200, "'},{'ph':'X','tid':1,'ts':1005,'dur':2,'name':'");
    char *third = repeated(second, "x", 20000, "b");
    char *json = repeated(third, "y", 200, "'}]");

    import_json(json);
    assert_int_equal(count_of(trace.rows, "y count=1 "), 2);
    free(first);
    free(second);
    free(third);
    free(json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_every_framing_in_silence),
        cmocka_unit_test(keeps_whole_events_of_a_file_cut_anywhere),
        cmocka_unit_test(repairs_work_wherever_a_read_ends),
        cmocka_unit_test(takes_the_numbers_that_only_python_writes),
        cmocka_unit_test(cuts_long_strings_and_takes_any_bytes),
        cmocka_unit_test(says_why_and_where_a_file_is_no_trace),
        cmocka_unit_test(refuses_endless_nesting_and_numbers),
        cmocka_unit_test(long_names_that_differ_anywhere_stay_apart),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
