/* A small sorter of our own, so that a few MiB take several passes. */
#define SORTER_MEMORY (160 * (size_t)1024)
#define SORTER_FAN_IN 4
#include "lib/base/sorter.c" /* NOLINT(bugprone-suspicious-include) */

#include "tests/unit/support/test.h"

static unsigned char record[SORTER_MAX_RECORD + 1];

static size_t size_of(uint32_t serial)
{
    return serial % 9973 == 7 ? SORTER_MAX_RECORD - serial % 3 : sizeof serial + serial % 37;
}

static struct sort_key key_of(uint32_t serial)
{
    uint64_t seed = serial;

    return (struct sort_key){
        {(uint64_t)random_below(&seed, 4) << 62, random_below(&seed, 5), random_below(&seed, 6)}};
}

static int fill(struct sorter *sorter, uint32_t count)
{
    int error = 0;

    for (uint32_t serial = 0; serial < count && !error; serial++) {
        memset(record, (unsigned char)serial, size_of(serial));
        memcpy(record, &serial, sizeof serial);
        error = sorter_add(sorter, key_of(serial), record, size_of(serial));
    }
    return error;
}

static void check_sorting(uint32_t count)
{
    struct sorter *sorter = sorter_new();
    struct sort_key last = {{0}};
    uint32_t serial, last_serial = 0;
    struct sorted sorted = {.data = record};

    assert_int_equal(fill(sorter, count), 0);
    for (uint32_t i = 0; i < count; i++, last = sorted.key, last_serial = serial) {
        assert_int_equal(sorter_next(sorter, &sorted), 1);
        assert_int_equal((uintptr_t)sorted.data % 8, 0);
        memcpy(&serial, sorted.data, sizeof serial);
        assert_int_equal(sorted.size, size_of(serial));
        assert_memory_equal(&sorted.key, key_of(serial).word, sizeof sorted.key);
        assert_true(sorted.size == sizeof serial ||
                    ((uint8_t *)sorted.data)[sorted.size - 1] == (uint8_t)serial);
        int order = compare_keys(&last, &sorted.key);
        assert_true(i == 0 || order < 0 || (order == 0 && last_serial < serial));
    }
    assert_int_equal(sorter_next(sorter, &sorted), 0);
    assert_int_equal(sorter_next(sorter, &sorted), 0);
    sorter_free(sorter);
}

TEST(sorts_stably_in_any_number_of_passes)
{
    static const uint32_t counts[] = {0, 1, 100, 3000, 9000, 20000, 100000};

    for (size_t i = 0; i < COUNT_OF(counts); i++)
        check_sorting(counts[i]);
}

TEST(needs_a_folder_only_to_spill_and_keeps_its_error)
{
    struct sorter *sorter = sorter_new();
    struct sorted sorted = {.size = 1};

    setenv("TMPDIR", "/no/such/folder", 1);
    check_sorting(100);
    assert_int_equal(fill(sorter, 10000), -ENOENT);
    unsetenv("TMPDIR");
    assert_int_equal(fill(sorter, 1), -ENOENT);
    assert_int_equal(sorter_next(sorter, &sorted), -ENOENT);
    sorter_free(sorter);
}

TEST(takes_empty_records_but_not_huge_ones)
{
    struct sorter *sorter = sorter_new();
    struct sort_key key = {{0}};
    struct sorted sorted = {.size = 1};

    assert_int_equal(sorter_add(sorter, key_of(1), NULL, 0), 0);
    assert_int_equal(sorter_next(sorter, &sorted), 1);
    assert_int_equal(sorted.size, 0);
    sorter_free(sorter);
    sorter = sorter_new();
    assert_int_equal(sorter_add(sorter, key, record, sizeof record), -EINVAL);
    sorter_free(sorter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorts_stably_in_any_number_of_passes),
        cmocka_unit_test(needs_a_folder_only_to_spill_and_keeps_its_error),
        cmocka_unit_test(takes_empty_records_but_not_huge_ones),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
