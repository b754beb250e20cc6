/* The forms that a file may take, and what is said of one that is no trace. */
#include "tests/unit/support/import.h"

#include <errno.h>
#include <locale.h>
#include <pthread.h>
#include <sys/param.h>

#define JSON_EVENT "{'ph':'X','name':'a','pid':1,'ts':1000,'dur':2}"
#define SPAN "1 a 0..2000 self=2000\n"

TEST(takes_every_framing_in_silence)
{
    static const char *const files[] = {
        "[" JSON_EVENT "]",
        "\xef\xbb\xbf[\r\n\t" JSON_EVENT " ,\r\n]\r\n",
        JSON_EVENT "\n",
        JSON_EVENT ",\n",
        "{'name':'x','other':{'traceEvents':[" JSON_EVENT "]},'traceEvents':[" JSON_EVENT
        ",],'ph':[" JSON_EVENT "]}",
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
        "[" JSON_EVENT ",{'ph':'X','name':'\\u00e9','ts':1005,'dur':25,'args':{'a':[]}}";
    static const char zeros[] = "[{\"ph\":\"i\",\"tid\":1,\"ts\":1000},\0\0\0";
    char cut[sizeof whole];

    for (size_t size = sizeof JSON_EVENT; size < sizeof whole - 1; size++) {
        *(char *)mempcpy(cut, whole, size) = 0;
        assert_string_equal(import_json(cut), SPAN);
        assert_contains(import_messages, size > sizeof JSON_EVENT + 1
                                             ? "in the middle of an event"
                                             : "without its closing bracket");
    }
    assert_int_equal(import_bytes(zeros, sizeof zeros, NULL), 0);
    assert_contains(import_messages, "zero bytes");
    assert_string_equal(import_json("[" JSON_EVENT "]\nSegmentation fault"), SPAN);
    assert_contains(import_messages, "warning: line 2, column 1: text follows the end");
}

TEST(lenient_forms_read_wherever_a_read_ends)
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
                        "a?\xff\tb at 0\n");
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
        {"[" JSON_EVENT JSON_EVENT "]", "line 1, column 49: invalid JSON (expected , or"},
        {"[" JSON_EVENT ",,]", "line 1, column 50: invalid JSON"},
        {"[" JSON_EVENT "}", "line 1, column 49: invalid JSON"},
        {"[" JSON_EVENT ",{'a' 1}]", "line 1, column 55: invalid JSON (expected :)"},
        {"[" JSON_EVENT ",{'a':}]", "line 1, column 55: invalid JSON"},
        {"[" JSON_EVENT ",{1:2}]", "line 1, column 51: invalid JSON (expected a key"},
        {"[" JSON_EVENT ",{'a':'\\x'}]", "line 1, column 57: invalid JSON (invalid string"},
        {"[" JSON_EVENT ",\n{'ph':?}]", "error: line 2, column 7: invalid JSON (unexpected char"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(import_refused(cases[i][0]), cases[i][1]);
}

TEST(refuses_endless_nesting_and_numbers)
{
    char *deep = repeated("[{'args':{'a':", "[", 100000, "");
    char *wide = repeated("[{'ts':", "1", 100000, "}]");

    assert_contains(import_refused(deep), "column 1012: the JSON nests more than 1,000 levels");
    assert_contains(import_refused(wide), "column 8: a number or a comment is 16 KiB long or more");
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

/* Events of 16 KiB and more go to json-c member by member. */
static void assert_arguments(const char *members, const char *expected)
{
    for (int padding = 0; padding <= 20000; padding += 20000) {
        char *json;

        assert_true(asprintf(&json, "[{'ph':'i','name':'a','tid':1,'ts':1000,'args':{%*s%s}}]",
                             padding, "", members) > 0);
        assert_string_equal(import_json(json) + strlen("a at 0 "), expected);
        assert_string_equal(import_messages, "");
        free(json);
    }
}

TEST(keeps_integers_exact)
{
    assert_arguments("'a':9223372036854775806,'b':-9223372036854775807,'c':0",
                     "a=9223372036854775806 b=-9223372036854775807 c=0\n");
    assert_arguments("'a':9223372036854775807", "a=9223372036854775807\n");
    assert_arguments("'a':18446744073709551614", "a=18446744073709551614\n");
    assert_arguments("'a':[123456789012345678901234567890]",
                     "a[0]=123456789012345678901234567890\n");
    assert_arguments("'a':{'b':-9223372036854775809}", "a.b=-9223372036854775809\n");
}

TEST(keeps_times_exact_beyond_a_double)
{
    import_json("[{'ph':'X','name':'a','pid':1,'ts':1700000000000000.001,'dur':1},"
                "{'ph':'X','name':'b','pid':1,'ts':1700000000000000.002,'dur':1e-3}]");
    assert_contains(trace.log, "self=999\n");
    assert_contains(trace.log, "self=1\n");
}

TEST(keeps_what_a_tree_would_lose_of_keys)
{
    assert_arguments("'a\\u0000b':1,'a\\u0000c':'\\u0000d'", "a?b=1 a?c=?d\n");
    assert_arguments("'ts\\u0000':1", "ts?=1\n");
    assert_arguments("'a' :{'b':1},'a'\n:{'c':2}", "a.b=1 a.c=2\n");
    assert_arguments("'a':1},'name':null,'ts\\u0000':5,'args':{'b':2", "a=1 b=2\n");
    assert_arguments("'a':1},'args':{'b':'\\u003a'", "a=1 b=:\n");
    assert_string_equal(import_json("{'traceEvents':[" JSON_EVENT "],'traceEvents':[]}"), SPAN);
}

TEST(takes_the_lenient_forms_in_events_of_any_size)
{
    assert_arguments("'a':[NaN,-Infinity,true,null,],",
                     "a[0]=NaN a[1]=-Infinity a[2]=true a[3]=null\n");
    assert_arguments("'a\t\xff':'\t\xfe\\ud83d\\ude00\\ud83d'",
                     "a\t\xff=\t\xfe\xf0\x9f\x98\x80\xef\xbf\xbd\n");
}

TEST(decodes_escapes_wherever_a_piece_ends)
{
    static const char tail[] = "'name':'\\ud83d\\ude00'}]";
    char *json;

    for (int shift = 0; shift < 80; shift++) {
        assert_true(asprintf(&json, "[{'c\\u0061t':null,'\\u0070h':'i','tid':1,'ts':1000,%*s%s",
                             16384 - shift, "", tail) > 0);
        assert_string_equal(import_json(json), "\xf0\x9f\x98\x80 at 0\n");
        free(json);
    }
}

TEST(skips_the_rest_of_a_string_whatever_its_escapes)
{
    static const char *const escapes[] = {"\\\\", "\\'", "\\ud83d\\ude00"};

    for (size_t i = 0; i < 12 * COUNT_OF(escapes); i++) {
        char *head = repeated("{'systemTraceEvents':'", "x", i / COUNT_OF(escapes), "");
        const char *escape = escapes[i % COUNT_OF(escapes)];
        char *json =
            repeated(head, escape, 500000 / strlen(escape), "','traceEvents':[" JSON_EVENT "]}");

        assert_string_equal(import_json(json), SPAN);
        assert_string_equal(import_messages, "");
        free(head);
        free(json);
    }
}

TEST(reads_past_large_members_and_events)
{
    char *samples =
        repeated("{'traceEvents':[" JSON_EVENT "],'samples':[", "{'sf':[1]},", 30000, "]}");
    char *event =
        repeated("[{'x':[", "{},", 30000, "],'ph':'X','name':'a','pid':1,'ts':1000,'dur':2}]");
    char *broken = repeated("{'traceEvents':[" JSON_EVENT "],'samples':[\n", "{},\n", 30000, "{]}");

    assert_string_equal(import_json(samples), SPAN);
    assert_contains(import_messages, "ignored the 30,000 stack samples");
    assert_string_equal(import_json(event), SPAN);
    assert_contains(import_refused(broken), "line 30002, column 2: invalid JSON");
    free(samples);
    free(event);
    free(broken);
}

TEST(never_takes_part_of_a_value_for_the_whole)
{
    static const char cut[] = "[{\"ph\":\"i\",\"tid\":1,\"ts\":1000},[[]/*\0]";

    assert_int_equal(import_bytes(cut, sizeof cut - 1, NULL), -EINVAL);
}

static void *import_in_thread(void *json)
{
    return (void *)(intptr_t)import_bytes(json, strlen(json), NULL);
}

TEST(nests_to_the_limit_on_a_small_stack)
{
    char *opening = repeated("[{\"ph\":\"i\",\"ts\":1000,\"args\":", "{\"a\":", 998, "1");
    char *json = repeated(opening, "}", 999, "]");
    char *too_deep = repeated("[", "[", 1000, "");
    char *closed = repeated(too_deep, "]", 1001, "");
    pthread_attr_t attributes;
    pthread_t thread;
    void *error;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MAX(64 * 1024, PTHREAD_STACK_MIN));
    assert_int_equal(pthread_create(&thread, &attributes, import_in_thread, json), 0);
    pthread_join(thread, &error);
    pthread_attr_destroy(&attributes);
    assert_null(error);
    assert_contains(trace.log, "a.a=1");
    assert_contains(import_refused(closed), "column 1001: the JSON nests more than 1,000 levels");
    free(opening);
    free(json);
    free(too_deep);
    free(closed);
}

TEST(reads_alike_in_a_locale_with_a_decimal_comma)
{
    char folder[] = "/tmp/tracebpf-locale-XXXXXX";
    char command[256];

    assert_non_null(mkdtemp(folder));
    /* localedef exits with 1 because the other categories are missing. */
    snprintf(command, sizeof command,
             "printf 'LC_NUMERIC\\ndecimal_point \",\"\\ngrouping -1\\nEND LC_NUMERIC\\n' | "
             "localedef -c %s/comma 2>/dev/null",
             folder);
    assert_int_not_equal(system(command), -1);
    setenv("LOCPATH", folder, 1);
    bool has_locale = setlocale(LC_NUMERIC, "comma");
    unsetenv("LOCPATH");
    snprintf(command, sizeof command, "rm -r %s", folder);
    assert_int_equal(system(command), 0);
    if (!has_locale) {
        print_message("localedef needs the character maps of the package locales\n");
        skip();
    }
    import_json("[{'ph':'X','name':'a','pid':1,'ts':1000.5,'dur':2.25,'args':{'x':0.5}}]");
    bool is_restored = *localeconv()->decimal_point == ',';
    setlocale(LC_NUMERIC, "C");
    assert_true(is_restored);
    assert_contains(trace.log, "500..2750");
    assert_contains(trace.log, "x=0,5");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_every_framing_in_silence),
        cmocka_unit_test(keeps_whole_events_of_a_file_cut_anywhere),
        cmocka_unit_test(lenient_forms_read_wherever_a_read_ends),
        cmocka_unit_test(takes_the_numbers_that_only_python_writes),
        cmocka_unit_test(cuts_long_strings_and_takes_any_bytes),
        cmocka_unit_test(says_why_and_where_a_file_is_no_trace),
        cmocka_unit_test(refuses_endless_nesting_and_numbers),
        cmocka_unit_test(long_names_that_differ_anywhere_stay_apart),
        cmocka_unit_test(keeps_integers_exact),
        cmocka_unit_test(keeps_times_exact_beyond_a_double),
        cmocka_unit_test(keeps_what_a_tree_would_lose_of_keys),
        cmocka_unit_test(takes_the_lenient_forms_in_events_of_any_size),
        cmocka_unit_test(decodes_escapes_wherever_a_piece_ends),
        cmocka_unit_test(skips_the_rest_of_a_string_whatever_its_escapes),
        cmocka_unit_test(reads_past_large_members_and_events),
        cmocka_unit_test(never_takes_part_of_a_value_for_the_whole),
        cmocka_unit_test(nests_to_the_limit_on_a_small_stack),
        cmocka_unit_test(reads_alike_in_a_locale_with_a_decimal_comma),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
