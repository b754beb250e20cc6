/* Relates the CPU's counter to CLOCK_MONOTONIC, which NTP keeps bending. */
#ifndef LOADER_SOURCES_FAST_CLOCK_H
#define LOADER_SOURCES_FAST_CLOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CLOCK_SAMPLES 4096
#define SAMPLE_EVERY 10000000 /* ns: long enough for two samples to give a rate */

struct sample {
    uint64_t time, ticks;
};

/* Good for some tens of milliseconds around the time that it was made for. */
struct conversion {
    struct sample base;
    uint64_t ns_a_tick; /* shifted left by 32 */
};

/* Starts zeroed. */
struct samples {
    struct conversion ring[CLOCK_SAMPLES]; /* each sample, and the rate that led up to it */
    size_t count;
    bool jumped; /* just before the last one */
};

struct sample sample_take(void);
bool samples_due(const struct samples *samples, uint64_t now);
/* Ignores one that comes less than SAMPLE_EVERY after the last. The counter may have jumped. */
void samples_add(struct samples *samples, struct sample sample);
/* From the samples on either side of `time`, or else the nearest two. Needs two. */
struct conversion samples_conversion(const struct samples *samples, uint64_t time);

/* For a time after the conversion's base. */
uint64_t convert_back(const struct conversion *conversion, uint64_t time);

static inline uint64_t convert(const struct conversion *conversion, uint64_t ticks)
{
    __int128 elapsed = (int64_t)(ticks - conversion->base.ticks);

    return conversion->base.time + (uint64_t)(elapsed * (int64_t)conversion->ns_a_tick >> 32);
}

#endif
