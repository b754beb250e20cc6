/* The snpe and markdown formats: runs, ops and backends. */
#include "tests/unit/support/written.h"

#define MEMORY(rss, faults) memory_readings(&(struct measurements){0}, rss, faults)

static const struct measurements *memory_readings(struct measurements *readings, uint64_t rss,
                                                  uint64_t faults)
{
    measurements_set(readings, MEASUREMENT_MAX_RSS, rss);
    measurements_set(readings, MEASUREMENT_MINOR_FAULTS, faults);
    measurements_set(readings, MEASUREMENT_MAJOR_FAULTS, 0);
    return readings;
}

static void two_runs(void)
{
    BEGIN(US(100), "infer", .begin.edge.readings = MEMORY(5000, 200));
    BEGIN(US(200), "Resize", .begin.edge.group = TEXT("cpu"),
          .begin.edge.readings = MEMORY(5000, 210));
    END(US(500) + 900, .end.edge.readings = MEMORY(5300, 270));
    END(US(1000), .end.edge.readings = MEMORY(5400, 280));
    BEGIN(US(2000), "infer");
    BEGIN(US(2100), "Resize", .begin.edge.group = TEXT("cpu"));
    BEGIN(US(2100) + 10, "$0 subgraph $3 ADD", .begin.edge.group = TEXT("gpu"));
    END(US(2150) + 10);
    END(US(2419) + 200);
    END(US(3000));
}

static const char *snpe_finish(uint64_t time)
{
    assert_true(is_json(written_finish(time)));
    for (char *quote = written.file; (quote = strchr(quote, '"'));)
        *quote = '\'';
    return written.file;
}

/* Resize takes 300.9 and 319.2 us, whose mean is 310 only if they are not cut first. */
TEST(snpe_has_whole_statistics_even_if_timelines_are_thinned)
{
    const struct filter filters[] = {{.depth = 0}, {.depth = 1, .min_duration = SECOND}};

    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        written_start(&snpe_format, &filters[i]);
        two_runs();
        assert_string_equal(
            snpe_finish(US(4000)),
            "{\n  'Execution_Data': {\n    'cpu': {\n"
            "      'Resize': {'Avg_Time': 310, 'Max_Time': 319, 'Min_Time': 300, 'Runtime': 'cpu'}"
            "},\n    'gpu': {\n      '$0 subgraph $3 ADD': "
            "{'Avg_Time': 50, 'Max_Time': 50, 'Min_Time': 50, 'Runtime': 'gpu'}},\n"
            "    'memory': {\n      'maxrss': "
            "{'Avg_Size': 5175, 'Max_Size': 5400, 'Min_Size': 5000, 'Runtime': 'NA'},\n"
            "      'minflt': {'Avg_Size': 240, 'Max_Size': 280, 'Min_Size': 200, 'Runtime': 'NA'}"
            "},\n    'runtime': {\n      'Graph': "
            "{'Avg_Time': 950, 'Max_Time': 1000, 'Min_Time': 900, 'Runtime': 'runtime'}}},\n"
            "  'version': '2'\n}\n");
    }
}

TEST(snpe_keys_are_unique)
{
    const char *const groups[] = {"memory", "user_memory", "runtime", "\xfe", "\xff"};

    written_start(&snpe_format, NULL);
    BEGIN(1, "run");
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        BEGIN(US(i + 1), groups[i], .begin.edge.group = text_of(groups[i]));
        END(US(i + 1) + 5);
    }
    END(US(9));
    snpe_finish(US(10));
    assert_int_equal(count_of(written.file, "\n    'memory': {},"), 1);
    assert_int_equal(count_of(written.file, "\n    'runtime': {"), 1);
    assert_int_equal(count_of(written.file, "\n    'user_memory': {"), 1);
    assert_int_equal(count_of(written.file, "\n    'user_user_memory': {"), 1);
    assert_int_equal(count_of(written.file, "\n    'user_runtime': {"), 1);
    assert_int_equal(count_of(written.file, "'\xef\xbf\xbd': {"), 2); /* one backend, one op */
}

TEST(snpe_leaves_out_cut_spans_and_says_so)
{
    written_start(&snpe_format, NULL);
    BEGIN(1, "run");
    BEGIN(2, "op");
    GAP(US(5), US(6), 7);
    assert_string_equal(snpe_finish(US(10)),
                        "{\n  'Execution_Data': {\n    'memory': {},\n    'runtime': {}},\n"
                        "  'tracebpf': {'lost': 7, 'capped': 0, 'blind': 0, 'incomplete': 2, "
                        "'pooled': 0, 'whole': false},\n"
                        "  'version': '2'\n}\n");
}

TEST(snpe_pools_the_cheapest_names_at_its_cap)
{
    char name[16];

    written_start(&snpe_format, NULL);
    BEGIN(1, "run");
    leaf(2, 900, "early");
    for (int i = 1; i <= 50010; i++) {
        snprintf(name, sizeof name, "op%d", i);
        leaf(US(i), US(i) + 1, name);
    }
    leaf(US(60000), US(60007), "late");
    snpe_finish(SECOND);
    assert_contains(written.file, "'early': {'Avg_Time': 0, 'Max_Time': 0, 'Min_Time': 0,");
    assert_contains(written.file, "'late': {'Avg_Time': 7, 'Max_Time': 7, 'Min_Time': 7,");
    assert_int_equal(count_of(written.file, "'Runtime': 'Default'"), 50012 - 49998);
    assert_contains(written.file, "'pooled': 49998,");
}

#define RUN                                                                                 \
    "| latency(us) | rss_min(kb) | rss_max(kb) | page_reclaims_min | page_reclaims_max |\n" \
    "| ----------- | ------- | ------- | ----------------- | ----------------- |\n"
#define OPS                                                                                  \
    "\n## Op\n| Op name | backend | latency(us) | latency(%) | rss_min(kb) | rss_max(kb) | " \
    "page_reclaims_min | page_reclaims_max |\n| ------- | ------- | ----------- | "          \
    "----------- | ------- | ------- | ----------------- | ----------------- |\n"

TEST(markdown_has_a_section_for_each_run_and_ops_in_begin_order)
{
    written_start(&markdown_format, NULL);
    two_runs();
    assert_string_equal(written_finish(US(4000)),
                        "# infer, run 0\n" RUN "| 900 | 5000 | 5400 | 200 | 280 |\n" OPS
                        "| Resize | cpu | 300 | 33.433333 | 5000 | 5300 | 210 | 270 |\n"
                        "\n# infer, run 1\n" RUN "| 1000 | - | - | - | - |\n" OPS
                        "| Resize | cpu | 319 | 31.920000 | - | - | - | - |\n"
                        "| $0 subgraph $3 ADD | gpu | 50 | 5.000000 | - | - | - | - |\n");
}

TEST(markdown_keeps_threads_apart_and_flags_cut_runs)
{
    written_start(&markdown_format, NULL);
    add_thread(2, 1);
    BEGIN(US(1), "first", .thread = 2);
    BEGIN(US(2), "second");
    BEGIN(US(3), "of_first", .thread = 2);
    END(US(4), .thread = 2);
    END(US(5));
    GAP(US(6), US(7), 1, .thread = 2);
    assert_string_equal(written_finish(US(9)),
                        "# first, run 0\n" RUN "| incomplete (gap) | - | - | - | - |\n" OPS
                        "| of_first | Default | 1 | - | - | - | - | - |\n"
                        "\n# second, run 1\n" RUN "| 3 | - | - | - | - |\n" OPS
                        "\nThe trace is not whole: 1 event lost.\n");
}

TEST(markdown_keeps_ops_whose_run_is_filtered_out)
{
    written_start(&markdown_format, &(struct filter){.only = {(const char *[]){"gpu"}, 1}});
    two_runs();
    assert_string_equal(written_finish(US(4000)),
                        "# Ops whose run was left out\n" OPS
                        "| $0 subgraph $3 ADD | gpu | 50 | - | - | - | - | - |\n");
}

TEST(markdown_names_are_inert)
{
    written_start(&markdown_format, NULL);
    leaf(1, 2, "<b>a\\|b\n![x](http://y) `_*&\x1b a::b_c");
    assert_contains(written_finish(3), "# &lt;b&gt;a&#92;&#124;b\\x0a!\\[x\\](http\\://y) "
                                       "\\`\\_\\*&amp;\\x1b a::b_c, run 0\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(snpe_has_whole_statistics_even_if_timelines_are_thinned),
        cmocka_unit_test(snpe_keys_are_unique),
        cmocka_unit_test(snpe_leaves_out_cut_spans_and_says_so),
        cmocka_unit_test(snpe_pools_the_cheapest_names_at_its_cap),
        cmocka_unit_test(markdown_has_a_section_for_each_run_and_ops_in_begin_order),
        cmocka_unit_test(markdown_keeps_threads_apart_and_flags_cut_runs),
        cmocka_unit_test(markdown_keeps_ops_whose_run_is_filtered_out),
        cmocka_unit_test(markdown_names_are_inert),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
