/* Which instances to look at closely, and how many others each of them stands for. */
#include "lib/explain/state.h"

#include <math.h>
#include <stdlib.h>

#define TYPICAL_HALF_WIDTH 0.1 /* around the median */
#define MIN_PER_RANK 32
#define MIN_OF_TAIL 256 /* since it is what the answer is about, and may be of several kinds */
#define MAX_PER_RANK 1500

int compare_picks(const void *left, const void *right)
{
    return is_slower(right, left) - is_slower(left, right);
}

uint64_t tail_size(uint64_t count, uint32_t percentile)
{
    return later(1, (count * (MILLIONTHS - percentile) + MILLIONTHS - 1) / MILLIONTHS);
}

bool samples_draw(struct span_samples *samples, const struct pick_pool *pool)
{
    struct span_sample *list = calloc(pool->slowest_count + pool->random_count + 1, sizeof *list);
    size_t count = 0;

    *samples = (struct span_samples){.list = list};
    if (!list)
        return false;
    for (; count < pool->slowest_count; count++)
        list[count] = (struct span_sample){pool->slowest[count], .weight = 1, .scale = 1};
    for (size_t i = 0; i < pool->random_count; i++) {
        if (!pool->mask || compare_picks(&pool->random[i], &pool->bar) >= 0)
            list[count++] = (struct span_sample){pool->random[i], .scale = 1};
    }
    for (size_t i = pool->slowest_count; i < count; i++)
        list[i].weight =
            (double)(pool->count - pool->slowest_count) / (double)(count - pool->slowest_count);
    samples->count = count;
    return true;
}

void samples_rank(struct span_samples *samples, uint64_t tail)
{
    double total = 0, slower = 0;

    qsort(samples->list, samples->count, sizeof *samples->list, compare_picks);
    for (size_t i = 0; i < samples->count; i++)
        total += samples->list[i].weight;
    for (struct span_sample *sample = samples->list; sample < samples->list + samples->count;
         sample++) {
        double place = slower + sample->weight / 2;
        bool is_typical =
            fabs(place - total / 2) <= fmax(TYPICAL_HALF_WIDTH * total, sample->weight / 2);

        if (tail && (place < (double)tail || sample == samples->list))
            sample->rank = RANK_TAIL;
        else
            sample->rank = is_typical ? RANK_TYPICAL : place < total / 2 ? RANK_HIGH : RANK_LOW;
        slower += sample->weight;
    }
}

static double mass_of(const struct span_sample *sample)
{
    return sample->weight * (double)(sample->pick.busy + 1);
}

/* One from the middle stands for them all, and is scaled to their mean. */
static struct span_sample merge(const struct span_sample *first, size_t count)
{
    struct span_sample merged = first[count / 2];
    double time = 0;

    merged.weight = 0;
    for (size_t i = 0; i < count; i++) {
        merged.weight += first[i].weight;
        time += first[i].weight * (double)first[i].pick.busy;
    }
    merged.scale = merged.pick.busy ? time / merged.weight / (double)merged.pick.busy : 1;
    return merged;
}

/* Each group has an equal part of the time, so the very slowest instances stay on their own. */
static size_t thin_rank(const struct span_sample *list, size_t count, double time,
                        struct span_sample *kept)
{
    double mass = 0, duration = 0, gathered = 0;
    size_t kept_count = 0, first = 0;

    for (size_t i = 0; i < count; i++) {
        mass += mass_of(&list[i]);
        duration += (double)list[i].pick.duration + 1;
    }
    double least = list->rank == RANK_TAIL ? MIN_OF_TAIL : MIN_PER_RANK;
    double wanted = fmax(least, fmin(MAX_PER_RANK, (double)count * time / duration));
    for (size_t i = 0; i < count; i++) {
        gathered += mass_of(&list[i]);
        if ((double)count > wanted && gathered < mass / wanted && i + 1 < count)
            continue;
        kept[kept_count++] = merge(list + first, i + 1 - first);
        first = i + 1;
        gathered = 0;
    }
    return kept_count;
}

void samples_thin(struct span_samples *samples, double time, size_t spared)
{
    struct span_sample *list = samples->list;
    size_t kept = earlier(spared, samples->count);

    for (size_t first = kept, end = kept; first < samples->count; first = end) {
        while (end < samples->count && list[end].rank == list[first].rank)
            end++;
        kept += thin_rank(list + first, end - first, time / (RANK_LOW + 1), list + kept);
    }
    samples->count = kept;
}

struct population samples_population(const struct span_samples *samples, enum rank rank)
{
    double weight = 0, time = 0;
    bool is_sampled = false;

    for (const struct span_sample *sample = samples->list; sample < samples->list + samples->count;
         sample++) {
        if (sample->rank != rank)
            continue;
        is_sampled |= sample->weight > 1;
        weight += sample->weight;
        time += sample->weight * sample->scale * (double)sample->pick.busy;
    }
    return (struct population){(uint64_t)llround(weight),
                               weight > 0 ? (uint64_t)llround(time / weight) : 0, is_sampled};
}
