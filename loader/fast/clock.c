#include "loader/fast/clock.h"

#include "loader/system.h"
#include "usdt/tracebpf/system.h"

#define ATTEMPTS 5

/* The narrowest bracket is the one that nothing interrupted. */
struct sample sample_take(void)
{
    struct sample best = {0};
    uint64_t narrowest = UINT64_MAX;

    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t before = tracebpf_counter_(true);
        uint64_t time = clock_now();
        uint64_t width = tracebpf_counter_(true) - before;

        if (width <= narrowest) {
            narrowest = width;
            best = (struct sample){time, before + width / 2};
        }
    }
    return best;
}

static const struct sample *nth(const struct samples *samples, size_t index)
{
    return &samples->ring[index % CLOCK_SAMPLES];
}

bool samples_due(const struct samples *samples, uint64_t now)
{
    return !samples->count || now >= nth(samples, samples->count - 1)->time + SAMPLE_EVERY;
}

void samples_add(struct samples *samples, struct sample sample)
{
    if (samples_due(samples, sample.time))
        samples->ring[samples->count++ % CLOCK_SAMPLES] = sample;
}

struct conversion samples_conversion(const struct samples *samples, uint64_t time)
{
    size_t low = samples->count > CLOCK_SAMPLES ? samples->count - CLOCK_SAMPLES : 0;
    size_t high = samples->count - 1;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        *(nth(samples, middle)->time <= time ? &low : &high) = middle;
    }
    const struct sample *from = nth(samples, low);
    const struct sample *to = nth(samples, high);
    unsigned __int128 elapsed = (unsigned __int128)(to->time - from->time) << 32;
    uint64_t ticks = to->ticks - from->ticks;

    return (struct conversion){*from, (uint64_t)(elapsed / (ticks ? ticks : 1)) & INT64_MAX};
}

uint64_t convert_back(const struct conversion *conversion, uint64_t time)
{
    unsigned __int128 elapsed = (unsigned __int128)(time - conversion->base.time) << 32;

    return conversion->base.ticks +
           (conversion->ns_a_tick ? (uint64_t)(elapsed / conversion->ns_a_tick) : 0);
}
