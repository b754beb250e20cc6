/* The arrays that spill to disk. */
#include "lib/base/paged.h"
#include "lib/base/spill.h"
#include "tests/unit/support/test.h"

#define MOST (40 * PAGED_PAGE)

TEST(a_paged_array_reads_as_plain_memory_does)
{
    static char model[MOST], bytes[3 * PAGED_PAGE];
    struct paged paged = {.slot_count = 3};
    uint64_t seed = 1;

    for (int i = 0; i < 2000; i++) {
        size_t at = i % 3 ? random_below(&seed, (uint32_t)paged.size + 1) : paged.size;
        size_t size = earlier(random_below(&seed, i % 10 ? 300 : sizeof bytes), MOST - at);

        memset(model + at, i, size);
        paged_write(&paged, at, model + at, size);
        at = random_below(&seed, (uint32_t)paged.size + 1);
        size = earlier(random_below(&seed, sizeof bytes), paged.size - at);
        paged_read(&paged, at, bytes, size);
        assert_int_equal(memcmp(bytes, model + at, size), 0);
    }
    assert_int_equal(paged.size, MOST);
    assert_int_equal(paged.error, 0);
    paged_free(&paged);
}

TEST(a_spill_keeps_what_is_still_needed_and_what_was_changed)
{
    struct spill spill = {0};
    uint64_t block[512] = {0}, count = 3 * SPILL_MEMORY / sizeof block;

    for (block[0] = 0; block[0] < count; block[0]++)
        assert_int_equal(spill_add(&spill, block, sizeof block), 0);
    for (uint64_t i = 0; i < count; i++) {
        assert_int_equal(spill_set_byte(&spill, i * sizeof block + 8, (char)i), 0);
        assert_int_equal(spill_read(&spill, i * sizeof block, block, sizeof block), 0);
        assert_int_equal(block[0], i);
        assert_int_equal(*(char *)&block[1], (char)i);
        spill_discard(&spill, (i + 1) * sizeof block);
    }
    spill_free(&spill);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_paged_array_reads_as_plain_memory_does),
        cmocka_unit_test(a_spill_keeps_what_is_still_needed_and_what_was_changed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
