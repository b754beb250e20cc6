#include "loader/fast/clock.h"

#include "lib/base/units.h"
#include "tests/unit/support/test.h"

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
            samples_add(samples,
                        (struct sample){time + random_below(&seed, 40), ticks_at(time, rates[i])});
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_a_drifting_counter_for_ten_minutes)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
