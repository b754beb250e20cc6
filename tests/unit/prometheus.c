#include "tests/unit/support/written.h"

#define COUNT "tracebpf_span_duration_seconds_count"
#define BUCKET "tracebpf_span_duration_seconds_bucket"

static uint64_t sum_of(const char *file, const char *start)
{
    uint64_t sum = 0;

    for (const char *at = file; (at = strstr(at, start)); at++)
        sum += strtoull(strstr(at, "} ") + 2, NULL, 10);
    return sum;
}

static struct filter split_by(const char *first, const char *second)
{
    return (struct filter){.by = {{query_key_of(text_of(first)), query_key_of(text_of(second))},
                                  .count = second ? 2 : 1}};
}

TEST(buckets_and_sums_are_exact)
{
    written_start(&prometheus_format, NULL);
    leaf(US(1000), US(2000), "a");
    leaf(US(3000), US(4000) + 1, "a");
    leaf(SECOND, 201 * SECOND, "a");
    BEGIN(300 * SECOND, "a");

    const char *file = written_finish(301 * SECOND);
    assert_contains(file, BUCKET "{name=\"a\",group=\"Default\",le=\"0.0005\"} 0\n" BUCKET
                                 "{name=\"a\",group=\"Default\",le=\"0.001\"} 1\n" BUCKET
                                 "{name=\"a\",group=\"Default\",le=\"0.0025\"} 2\n");
    assert_contains(file,
                    "le=\"100\"} 2\n" BUCKET "{name=\"a\",group=\"Default\",le=\"+Inf\"} 3\n");
    assert_contains(file, "_sum{name=\"a\",group=\"Default\"} 200.002000001\n");
    assert_contains(file, "spans_incomplete_total{name=\"a\",group=\"Default\"} 1\n");
}

TEST(any_name_or_key_makes_a_valid_and_unique_label)
{
    struct filter filter = split_by("1st key", "1st-key");

    written_start(&prometheus_format, &filter);
    leaf(10, 20, "\xff\x1b\n\"");
    leaf(30, 40, "\\xff\\x1b\n\"");
    leaf(50, 60, "");
    BEGIN(70, "");
    ARGUMENT(71, "1st key", STRING(""));
    END(72);
    BEGIN(80, "b");
    ARGUMENT(81, "1st key", INT(1));
    ARGUMENT(82, "1st-key", INT(2));
    END(83);

    const char *file = written_finish(100);
    assert_contains(file, COUNT "{name=\"\\\\xff\\\\x1b\\n\\\"\",group=\"Default\"} 2\n");
    assert_contains(file, COUNT "{name=\"(empty)\",group=\"Default\"} 2\n");
    assert_contains(file, "\"Default\",arg_1st_key=\"1\",arg_1st_key_2=\"2\"} 1\n");
    assert_true(is_safe_text(file));
}

TEST(past_the_caps_every_span_still_counts)
{
    struct filter filter = split_by("id", NULL);
    uint64_t time = 0;

    written_start(&prometheus_format, &filter);
    for (int i = 0; i < 3000; i++) {
        BEGIN(time += 10, "request");
        ARGUMENT(time += 10, "id", INT(i % 1500));
        END(time += 10);
        leaf(time + 10, time + 20, string_format("name %d", i).text);
        time += 20;
    }

    const char *file = written_finish(time);
    assert_int_equal(sum_of(file, COUNT "{name=\"request\""), 3000);
    assert_int_equal(count_of(file, COUNT "{name=\"request\""), 250 + 1);
    assert_contains(file, COUNT "{name=\"request\",group=\"Default\",id=\"0\"} 2\n");
    assert_contains(file,
                    COUNT "{name=\"request\",group=\"Default\",id=\"(other values)\"} 2500\n");
    assert_contains(file, COUNT "{name=\"(other names)\",group=\"tracebpf\"} 2001\n");
    assert_int_equal(sum_of(file, COUNT), 6000);
    assert_contains(file, "tracebpf_spans_pooled_total 4501\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_and_sums_are_exact),
        cmocka_unit_test(any_name_or_key_makes_a_valid_and_unique_label),
        cmocka_unit_test(past_the_caps_every_span_still_counts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
