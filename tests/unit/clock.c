#include "loader/sources/fast/clock.h"

#include "lib/base/units.h"
#include "loader/sources/fast/block.h"
#include "tests/unit/support/trace.h"
#include "usdt/tracebpf/abi.h"

#include <stdlib.h>

/* A counter of `rate` ticks a ns, which NTP speeds up by 20 ppm after five minutes. */
static uint64_t ticks_at(uint64_t time, double rate)
{
    const uint64_t bend = 300 * SECOND;
    double bent = time > bend ? (double)(time - bend) * 2e-5 : 0;

    return UINT64_C(0xfffffff000000000) + (uint64_t)(((double)time + bent) * rate);
}

TEST(follows_a_drifting_counter_for_ten_minutes)
{
    const double rates[] = {0.024, 1, 2.6, 5.7};
    uint64_t seed = 1;

    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        struct samples *samples = calloc(1, sizeof *samples);

        for (uint64_t time = SECOND; time < 600 * SECOND; time += 20 * MILLISECOND) {
            samples_add(samples, (struct clock_sample){time + random_below(&seed, 40),
                                                       ticks_at(time, rates[i])});
            if (samples->count < 2)
                continue;
            /* A lease may be read at once, or after a long backlog. */
            uint64_t lease = time - random_below(&seed, time < 60 * SECOND ? 1 : 2) * 2 * SECOND;
            struct conversion conversion = samples_conversion(samples, lease);
            uint64_t marker = lease + 20 * MILLISECOND;

            assert_in_range(convert(&conversion, ticks_at(marker, rates[i])), marker - 1000,
                            marker + 1000);
            assert_in_range(convert(&conversion, convert_back(&conversion, marker)), marker - 50,
                            marker);
        }
        free(samples);
    }
}

TEST(a_jump_of_the_counter_bends_no_conversion)
{
    const uint64_t jumps[] = {3600 * SECOND, -(3600 * SECOND)};
    const uint64_t jump_time = 2005 * MILLISECOND;

    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        struct samples *samples = calloc(1, sizeof *samples);

        for (uint64_t time = SECOND; time < 3 * SECOND; time += 20 * MILLISECOND) {
            uint64_t ahead = time > jump_time ? jumps[i] : 0;

            samples_add(samples, (struct clock_sample){time, ticks_at(time, 2) + ahead});
            if (samples->count < 2)
                continue;
            struct conversion now = samples_conversion(samples, time);
            assert_int_equal(convert(&now, ticks_at(time + 1000, 2) + ahead), time + 1000);
        }
        struct conversion before = samples_conversion(samples, jump_time - 1000);
        assert_int_equal(convert(&before, ticks_at(jump_time, 2)), jump_time);
        free(samples);
    }
}

TEST(markers_stamped_after_an_unseen_jump_are_lost_and_not_misplaced)
{
    const uint64_t jumps[] = {0, 3600 * SECOND, -(3600 * SECOND)};
    const uint64_t head = (uint64_t)TRACEBPF_BARE_WORDS_ << TRACEBPF_WORDS_SHIFT_;
    struct owner owner = {.conversion = {.ns_a_tick = UINT64_C(1) << 32}};
    static uint64_t words[TRACEBPF_BLOCK_WORDS_];
    static struct block_reader reader;
    static struct batch batch;

    for (size_t i = 0; i < COUNT_OF(jumps); i++) {
        const uint64_t stamps[] = {
            64, TRACEBPF_FENCE_ | 1,          (head | TRACEBPF_BEGIN_) << 32, START + jumps[i] + 10,
            0,  (head | TRACEBPF_END_) << 32, START + jumps[i] + 30,          0};
        struct block block = {.words = memcpy(words, stamps, sizeof stamps), .owner = &owner};

        trace_start(NULL);
        reader = (struct block_reader){.until = UINT64_MAX};
        block_reader_use(&reader, &batch);
        block_lease(&block, 1, 1, 1, START + 1);
        block_refresh(&block);
        block_take_all(&reader, &block, START + 40);
        pipeline_add_batch(trace.pipeline, &batch);
        batch_free(&batch);
        trace_finish(50);
        assert_int_equal(reader.lost, jumps[i] ? 2 : 0);
        assert_int_equal(count_of(trace.log, "10..30 self=20"), !jumps[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_a_drifting_counter_for_ten_minutes),
        cmocka_unit_test(a_jump_of_the_counter_bends_no_conversion),
        cmocka_unit_test(markers_stamped_after_an_unseen_jump_are_lost_and_not_misplaced),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
