/*
 * Compares the tail with typical instances cell by cell, and judges whether that is only noise.
 *
 * A tail that is a quarter slower is real if one cell is well beyond what its own quantiles
 * predict, if one cell's times fall into two distinct groups, or if something marks the tail (by
 * Fisher's exact test, in marks.c). One that is half as slow again is also real if most of the
 * difference is waiting for a CPU or in queues. A power-law tail thus counts as a cause.
 */
#include "lib/explain/state.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define LISTED_SHARE 0.02 /* of the difference; smaller cells go to the span around them */
#define TESTED_SHARE 0.15
#define MAX_SPREAD 1.2 /* of the logarithm of a time; a wider one is more than noise */

#define EACH_SAMPLE(evidence, sample)                                 \
    for (const struct span_sample *sample = (evidence)->samples.list; \
         (sample) < (evidence)->samples.list + (evidence)->samples.count; (sample)++)
#define EACH_SHARE(evidence, sample, share)                                                     \
    for (size_t at_ = 0; at_ < (sample)->share_count; at_++)                                    \
        for (const struct cell_share *share = &(evidence)->shares[(sample)->first_share + at_]; \
             share; (share) = NULL)

static double weight_of(const struct evidence *evidence, enum rank rank)
{
    double weight = 0;

    EACH_SAMPLE (evidence, sample)
        weight += sample->rank == rank ? sample->weight : 0;
    return weight;
}

static void take_means(struct evidence *evidence)
{
    double tail = weight_of(evidence, RANK_TAIL), typical = weight_of(evidence, RANK_TYPICAL);

    EACH_SAMPLE (evidence, sample) {
        EACH_SHARE (evidence, sample, share) {
            double time = sample->weight * sample->scale * (double)share->time;
            double spans = sample->weight * (double)share->spans;

            if (sample->rank == RANK_TAIL) {
                share->cell->excess += time / tail;
                share->cell->cause.tail_spans += spans / tail;
            }
            if (sample->rank == RANK_TYPICAL) {
                share->cell->cause.typical_spans += spans / typical;
                share->cell->excess -= time / typical;
                share->cell->typical += time / typical;
            }
        }
    }
}

/* A tail can have several causes, each in some of its instances. */
static void group_by_largest_cell(struct evidence *evidence, const struct explanation *explanation)
{
    EACH_SAMPLE (evidence, sample) {
        struct cell *largest = NULL;
        double most = 0;

        EACH_SHARE (evidence, sample, share) {
            double excess = (double)share->time - share->cell->typical;

            largest = excess > most ? share->cell : largest;
            most = fmax(most, excess);
        }
        if (largest && sample->rank == RANK_TAIL) {
            largest->leads += sample->weight;
        } else if (largest && most >= (double)explanation->typical.mean) {
            evidence->samples.list[sample - evidence->samples.list].slow_in = largest;
            largest->others += sample->weight;
            largest->others_excess += sample->weight * sample->scale * most;
            largest->others_time += sample->weight * sample->scale * (double)sample->pick.busy;
        }
    }
}

static void find_other_cause(const struct evidence *evidence, struct explanation *explanation,
                             double difference)
{
    const struct cell *best = NULL;

    TABLE_EACH (&evidence->cells, const struct cell, cell) {
        bool is_notable = cell->others > 2 ||
                          2 * cell->others_time > cell->others * (double)explanation->tail.mean;

        if (is_notable && cell->excess < TESTED_SHARE * difference &&
            (!best || cell->others_time > best->others_time))
            best = cell;
    }
    if (!best || best->others_time < TESTED_SHARE * difference * weight_of(evidence, RANK_TAIL))
        return;
    explanation->other_cause = best->cause;
    explanation->other_cause.ns = llround(best->others_excess / best->others);
    explanation->other_cause.leads = (uint64_t)llround(best->others);
    explanation->other_cause.tail_spans = 0;
    explanation->also_slow =
        (struct population){(uint64_t)llround(best->others),
                            (uint64_t)llround(best->others_time / best->others), false};
}

static double listed_time(const struct cell *cell)
{
    return cell->excess + cell->moved_in;
}

static void move_up(struct evidence *evidence, struct cell *cell)
{
    const struct tail_cause *cause = &cell->cause;
    struct cell *outer = evidence_cell(
        evidence, &(struct tail_cause){cause->from || cause->to ? cause->path : cause->path->parent,
                                       .state = cause->state});

    if (!outer)
        return;
    outer->moved_in += listed_time(cell);
    outer->leads += cell->leads;
    cell->moved_in = -cell->excess;
    cell->moved_to = outer;
}

/* From the inside out, so that many small cells can add up to one that is listed. */
static void merge_small_cells(struct evidence *evidence, double least)
{
    uint32_t deepest = 0;

    TABLE_EACH (&evidence->cells, struct cell, cell) {
        deepest = (uint32_t)later(deepest, cell->cause.path->depth);
        if ((cell->cause.from || cell->cause.to) && fabs(cell->excess) < least)
            move_up(evidence, cell);
    }
    for (uint32_t depth = deepest; depth; depth--) {
        TABLE_EACH (&evidence->cells, struct cell, cell) {
            if (cell->cause.path->depth == depth && !cell->moved_to &&
                fabs(listed_time(cell)) < least)
                move_up(evidence, cell);
        }
    }
}

static int compare_causes(const void *left, const void *right)
{
    const struct tail_cause *a = left, *b = right;

    return (a->ns < b->ns) - (a->ns > b->ns);
}

void causes_sort(struct explanation *explanation)
{
    qsort(explanation->causes, explanation->cause_count, sizeof *explanation->causes,
          compare_causes);
}

static void list_causes(struct evidence *evidence, struct explanation *explanation)
{
    int64_t left = (int64_t)(explanation->tail.mean - explanation->typical.mean);
    double scale = (double)explanation->tail.count / weight_of(evidence, RANK_TAIL);
    size_t largest = 0;

    TABLE_EACH (&evidence->cells, const struct cell, cell) {
        int64_t ns = cell->moved_to ? 0 : llround(listed_time(cell));
        struct tail_cause *cause =
            ns ? ARRAY_PUSH(explanation->causes, explanation->cause_count) : NULL;

        evidence->store->error = ns && !cause ? -ENOMEM : evidence->store->error;
        if (!cause)
            continue;
        *cause = cell->cause;
        cause->ns = ns;
        cause->leads = (uint64_t)llround(cell->leads * scale);
        cause->is_spread_down = fabs(cell->moved_in) > fabs(cell->excess);
        largest = llabs(ns) > llabs(explanation->causes[largest].ns) ? explanation->cause_count - 1
                                                                     : largest;
        left -= ns;
    }
    if (!explanation->cause_count)
        return;
    /* Rounding, and the nanoseconds by which markers are nudged. */
    explanation->causes[largest].ns += left;
    causes_sort(explanation);
}

void causes_find(struct evidence *evidence, struct explanation *explanation)
{
    double difference = (double)explanation->tail.mean - (double)explanation->typical.mean;

    take_means(evidence);
    group_by_largest_cell(evidence, explanation);
    if (explanation->finding != FOUND_INSTANCES)
        find_other_cause(evidence, explanation, difference);
    merge_small_cells(evidence,
                      LISTED_SHARE * fmax(fabs(difference), 0.1 * (double)explanation->tail.mean));
    list_causes(evidence, explanation);
}

struct weighted_time {
    uint64_t time;
    double weight;
};

static double quantile(const struct weighted_time *sorted, size_t count, double weight)
{
    size_t at = 0;

    for (; at + 1 < count && weight > sorted[at].weight; at++)
        weight -= sorted[at].weight;
    return (double)sorted[at].time;
}

/* How many deviations above its mean a normal distribution has this quantile, for the few in use.
 */
struct quantile_rank {
    double share, deviations;
};

/*
 * The mean of the top `share` that two quantiles predict, under an exponential or a log-normal
 * distribution, whichever has the longer tail.
 */
static double extrapolate(double low, double high, struct quantile_rank from,
                          struct quantile_rank to, double share)
{
    double scale = (high - low) / log((1 - from.share) / (1 - to.share));
    double deviations = 0.9 * sqrt(-2 * log(share));
    double spread =
        low > 0 ? fmin(log(high / low) / (to.deviations - from.deviations), MAX_SPREAD) : 0;

    /* The wider the spread, the more the mean of a tail varies. */
    return fmax(high + scale * (1 + log((1 - to.share) / share)),
                high * exp(spread * (deviations - to.deviations) + spread * spread / 3));
}

/* Whether the times jump at some quantile, by much more than they rise below it. */
static bool has_second_mode(const struct weighted_time *times, size_t count, double total,
                            double excess)
{
    double least = quantile(times, count, 0.02 * total);

    for (int percent = 40; percent <= 88; percent++) {
        double below = quantile(times, count, percent * total / 100);
        double jump = quantile(times, count, (percent + 2) * total / 100) - below;

        if (jump > 2 * (below - least) && jump > excess / 4)
            return true;
    }
    return false;
}

/* Whether the tail spends more in the cell than its spread among the other instances predicts. */
static bool is_outlier(const struct evidence *evidence, const struct cell *cell,
                       struct weighted_time *times)
{
    /* The first pair is the more exact. The second holds when over a tenth are slow. */
    static const struct quantile_rank pairs[][2] = {{{0.5, 0}, {0.9, 1.282}},
                                                    {{0.2, -0.842}, {0.7, 0.524}}};
    size_t count = 0;
    double total = 0, tail = weight_of(evidence, RANK_TAIL);

    EACH_SAMPLE (evidence, sample) {
        times[count] = (struct weighted_time){0, sample->weight};
        EACH_SHARE (evidence, sample, share)
            times[count].time += share->cell == cell ? share->time : 0;
        total += times[count++].weight;
    }
    qsort(times, count, sizeof *times, compare_uint64);

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        double usual = quantile(times, count, total / 2);
        double predicted = extrapolate(quantile(times, count, pairs[i][0].share * total),
                                       quantile(times, count, pairs[i][1].share * total),
                                       pairs[i][0], pairs[i][1], tail / total);
        /* Quantiles of few instances are inexact, and so is the mean of a small tail. */
        double margin =
            1.1 + 0.3 * (double)i + (4 + 8 * (double)i) / sqrt((double)count) + 0.4 / sqrt(tail);

        if (cell->typical + cell->excess - usual > margin * (predicted - usual))
            return true;
    }
    return has_second_mode(times, count, total, cell->excess);
}

bool causes_are_real(struct evidence *evidence, const struct explanation *explanation,
                     bool is_marked)
{
    double typical = (double)explanation->typical.mean, tail = (double)explanation->tail.mean;
    struct weighted_time *times = calloc(evidence->samples.count, sizeof *times);
    double starved = 0, queued = 0;
    bool has_outlier = false;

    evidence->store->error = times ? evidence->store->error : -ENOMEM;
    TABLE_EACH (&evidence->cells, const struct cell, cell) {
        starved += cell->cause.state == TIME_RUNNABLE || cell->cause.state == TIME_THROTTLED
                       ? cell->excess
                       : 0;
        queued += cell->cause.state == TIME_QUEUED ? cell->excess : 0;
        has_outlier =
            has_outlier || (times && cell->excess >= TESTED_SHARE * (tail - typical) &&
                            cell->excess >= 0.1 * typical && is_outlier(evidence, cell, times));
    }
    free(times);
    if (explanation->name->is_idle && starved < (tail - typical) / 2)
        return false;
    /* However smoothly a tail rises, a lack of CPUs or of workers is no noise. */
    if (tail > 1.5 * typical && starved + queued > 0.6 * (tail - typical))
        return true;
    return tail > 1.25 * typical && (has_outlier || is_marked);
}
