#include "lib/base/histogram.h"
#include "tests/unit/support/test.h"

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

static void check_percentiles(uint64_t *values, size_t count)
{
    struct histogram histogram = {0};

    for (size_t i = 0; i < count; i++)
        assert_true(histogram_add(&histogram, values[i]));
    qsort(values, count, sizeof *values, compare);
    assert_int_equal(histogram.min, values[0]);
    assert_int_equal(histogram_percentile(&histogram, 100), values[count - 1]);
    for (unsigned percent = 1; percent < 100; percent++) {
        uint64_t exact = values[(count * percent - 1) / 100];
        uint64_t got = histogram_percentile(&histogram, percent);

        assert_in_range(got > exact ? got - exact : exact - got, 0, exact / 100);
    }
    histogram_free(&histogram);
}

TEST(percentiles_are_within_one_percent)
{
    uint64_t values[1000];
    uint64_t seed = 1;

    for (unsigned round = 0; round < 256; round++) {
        size_t count = 1 + random_below(&seed, round % 2 ? COUNT_OF(values) : 4);

        for (size_t i = 0; i < count; i++)
            values[i] = random_bits(&seed) >> (round % 3 ? round % 64 : random_below(&seed, 64));
        check_percentiles(values, count);
    }
}

TEST(handles_no_values_and_extreme_ones)
{
    assert_int_equal(histogram_percentile(&(struct histogram){0}, 50), 0);
    check_percentiles((uint64_t[]){UINT64_MAX, 0, UINT64_MAX, 1}, 4);
}

TEST(never_exceeds_32_kib)
{
    struct histogram histogram = {0};

    for (unsigned shift = 0; shift <= 56; shift++) {
        for (uint64_t value = 0; value < 256; value++)
            histogram_add(&histogram, value << shift);
    }
    assert_in_range(histogram.capacity * sizeof *histogram.buckets, 1, 32 * KIB);
    histogram_free(&histogram);
}

TEST(buckets_rise_and_hold_every_value)
{
    struct histogram histogram = {0};
    uint64_t seed = 1;
    uint64_t seen = 0;

    assert_true(histogram_add(&histogram, UINT64_MAX));
    for (int i = 0; i < 5000; i++)
        assert_true(histogram_add(&histogram, random_bits(&seed) >> i % 64));
    for (uint32_t at = 0; at < histogram.used; at++) {
        struct bucket bucket = histogram_bucket(&histogram, at);

        assert_true(bucket.low <= bucket.middle && bucket.middle <= bucket.high);
        assert_true(at == 0 || histogram_bucket(&histogram, at - 1).high < bucket.low);
        if (bucket.count)
            assert_in_range(histogram_ranked(&histogram, seen + 1), bucket.low, bucket.high);
        seen += bucket.count;
    }
    assert_int_equal(seen, histogram.count);
    histogram_free(&histogram);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_rise_and_hold_every_value),
        cmocka_unit_test(percentiles_are_within_one_percent),
        cmocka_unit_test(handles_no_values_and_extreme_ones),
        cmocka_unit_test(never_exceeds_32_kib),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
