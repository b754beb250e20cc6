#include "loader/sources/fast/clock.h"

#include "loader/os/system.h"
#include "usdt/tracebpf/system.h"

#define ATTEMPTS 5
#define MOST_SLEW 8 /* NTP changes the rate by less than one part in this many */

/* The narrowest bracket is the one that nothing interrupted. */
struct clock_sample sample_take(void)
{
    struct clock_sample best = {0};
    uint64_t narrowest = UINT64_MAX;

    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t before = tracebpf_counter_(true);
        uint64_t time = clock_now();
        uint64_t width = tracebpf_counter_(true) - before;

        if (width <= narrowest) {
            narrowest = width;
            best = (struct clock_sample){time, before + width / 2};
        }
    }
    return best;
}

static const struct conversion *nth(const struct samples *samples, size_t index)
{
    return &samples->ring[index % CLOCK_SAMPLES];
}

bool samples_due(const struct samples *samples, uint64_t now)
{
    return !samples->count || now >= nth(samples, samples->count - 1)->base.time + SAMPLE_EVERY;
}

static uint64_t rate_between(struct clock_sample from, struct clock_sample to)
{
    unsigned __int128 elapsed = (unsigned __int128)(to.time - from.time) << 32;
    uint64_t ticks = to.ticks - from.ticks;

    return (uint64_t)(elapsed / (ticks ? ticks : 1)) & INT64_MAX;
}

void samples_add(struct samples *samples, struct clock_sample sample)
{
    if (!samples_due(samples, sample.time))
        return;
    const struct conversion *last = nth(samples, samples->count - 1);
    uint64_t rate = rate_between(last->base, sample);
    uint64_t change = rate > last->ns_a_tick ? rate - last->ns_a_tick : last->ns_a_tick - rate;

    /* In a suspend the counter runs on or is reset, while the clock stands still. */
    samples->jumped =
        samples->count > 1 && !samples->jumped && change > last->ns_a_tick / MOST_SLEW;
    samples->ring[samples->count++ % CLOCK_SAMPLES] =
        (struct conversion){sample, samples->jumped ? last->ns_a_tick : rate};
}

struct conversion samples_conversion(const struct samples *samples, uint64_t time)
{
    size_t low = samples->count > CLOCK_SAMPLES ? samples->count - CLOCK_SAMPLES : 0;
    size_t high = samples->count - 1;

    if (nth(samples, high)->base.time <= time)
        return *nth(samples, high);
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        *(nth(samples, middle)->base.time <= time ? &low : &high) = middle;
    }
    return (struct conversion){nth(samples, low)->base, nth(samples, high)->ns_a_tick};
}

uint64_t convert_back(const struct conversion *conversion, uint64_t time)
{
    unsigned __int128 elapsed = (unsigned __int128)(time - conversion->base.time) << 32;

    return conversion->base.ticks +
           (conversion->ns_a_tick ? (uint64_t)(elapsed / conversion->ns_a_tick) : 0);
}
