/*
 * How noise is told from change:
 *
 * 1. Each name's durations go into a histogram, and into at most 128 batches of consecutive spans.
 * 2. The spread between batches gives the standard error of the mean, and of the typical duration
 *    (Yuen's method, on logarithms). A stall that hits many spans in a row thus counts once.
 * 3. If neighbouring batches are correlated, the error is widened by Geyer's initial monotone
 *    sequence, and the degrees of freedom are cut to match.
 * 4. The margin is that of Welch's t test. It is never less than if both traces had one spread,
 *    because a short run that missed the rare slow spans looks steadier than it is.
 * 5. All names share RISK, by Bonferroni's correction.
 * 6. DRIFT is added in quadrature. A --fail-above below it takes its place, down to 2%.
 *
 * p99 is bounded by the ranks three binomial deviations to each side, and further if slow spans
 * come in bursts. It has changed if the two intervals lie 5% apart.
 */
#include "lib/stats/compare.h"

#include "lib/stats/series.h"

#include <errno.h>
#include <stdlib.h>

#define P99_DEVIATIONS 3
/* The chance that sampling alone makes any name of two like traces slower, or any faster. */
#define RISK 0.05
/* No trace shows how its whole run differs from the next, so this much is taken for granted. */
#define DRIFT 0.05
#define MIN_DRIFT 0.02 /* a histogram's resolution */

static void set_typical(struct timing *timing, const struct histogram *durations)
{
    double count = (double)durations->count;
    double cut = floor(count * TRIM);
    double kept = count - 2 * cut;
    double low = log_duration(histogram_ranked(durations, (uint64_t)cut + 1));
    double high = log_duration(histogram_ranked(durations, (uint64_t)(count - cut))) - low;
    double sum = 0;
    double squares = 0;

    for (uint32_t i = 0; i < durations->used; i++) {
        struct bucket bucket = histogram_bucket(durations, i);
        double value = fmin(fmax(log_duration(bucket.middle) - low, 0), high);

        sum += (double)bucket.count * value;
        squares += (double)bucket.count * value * value;
    }
    timing->typical = exp(low + (sum - cut * high) / kept);
    timing->typical_plain = (squares - sum * sum / count) / (kept * fmax(kept - 1, 1));
}

static double plain_variance(const struct histogram *durations, double mean)
{
    double count = (double)durations->count;
    double squares = 0;

    for (uint32_t i = 0; i < durations->used; i++) {
        struct bucket bucket = histogram_bucket(durations, i);
        double distance = (double)bucket.middle - mean;

        squares += (double)bucket.count * distance * distance;
    }
    return squares / (count * (count - 1));
}

/* The number of spans above the true p99 is binomial, and spreads more if they come in bursts. */
static void bound_p99(struct timing *timing, const struct histogram *durations)
{
    double count = (double)durations->count;
    double plain = timing->mean_plain;
    double bursts = plain > 0 ? fmax(timing->mean_scatter.variance / plain, 1) : 1;
    double reach = P99_DEVIATIONS * sqrt(count * 0.99 * 0.01 * bursts);
    double low = floor(count * 0.99 - reach);
    double high = ceil(count * 0.99 + reach);

    timing->p99_low = low < 1 ? 0 : (double)histogram_ranked(durations, (uint64_t)low);
    timing->p99_high =
        high > count ? INFINITY : (double)histogram_ranked(durations, (uint64_t)high);
}

static void describe(struct timing *timing, const struct row *row)
{
    const struct histogram *durations = &row->durations;

    set_typical(timing, durations);
    timing->count = durations->count;
    timing->total = row->total;
    timing->p99 = row_percentile(row, P99);
    timing->max = durations->max;
    timing->longest_open = row->longest_open;
    timing->mean = (double)row->sum / (double)durations->count;
    timing->mean_self = (double)row->self / (double)durations->count;
    if (row->series.used < MIN_JUDGED || durations->count < MIN_JUDGED)
        return;
    timing->has_scatter = true;
    timing->mean_plain = plain_variance(durations, timing->mean);
    timing->mean_scatter = series_scatter_of_mean(&row->series);
    timing->typical_scatter = series_scatter_of_typical(&row->series);
    /* Batches blur a gap between two kinds of span, across which the typical one can jump. */
    timing->typical_scatter.variance =
        fmax(timing->typical_scatter.variance, timing->typical_plain);
    bound_p99(timing, durations);
}

/* The key is the name, the group and the values, each with a NUL, and for async spans another. */
static void add_timing(struct profile *profile, const struct split *split, const struct row *row)
{
    const struct label *label = row->label;
    struct text values = split_title(split, row->values, true, (char[MAX_SPLIT_TITLE]){0});
    size_t values_at = label->name.size + 1 + label->group.size + 1;
    char key[2 * NAME_MAX_BYTES + MAX_SPLIT_TITLE + 4] = "";

    text_copy(&(char *){key}, label->name);
    text_copy(&(char *){key + label->name.size + 1}, label->group);
    text_copy(&(char *){key + values_at}, values);

    struct timing *timing = table_add_new(&profile->timings, sizeof *timing, key,
                                          values_at + values.size + 1 + label->is_async);
    profile->out_of_memory |= !timing;
    if (!timing)
        return;
    timing->name = (struct text){(const char *)(timing + 1), label->name.size};
    timing->group = (struct text){timing->name.data + label->name.size + 1, label->group.size};
    timing->is_async = label->is_async;
    timing->has_namesake = label->has_namesake;
    timing->values = (struct text){timing->name.data + values_at, values.size};
    for (size_t i = 0; i < profile->percentiles.count; i++)
        timing->shown[i] = row_percentile(row, profile->percentiles.list[i]);
    describe(timing, row);
}

static void on_finish(void *state, const struct report *report)
{
    struct profile *profile = state;

    profile->totals = *report->totals;
    profile->is_whole = report->is_whole;
    profile->pools_values = report->pooled_value_limit;
    profile->unknown_key = report->unknown_key;
    profile->percentiles = view_percentiles(&report->filter->view);
    profile->options = text_copy(&(char *){profile->options_text}, report->options);
    for (size_t i = 0; i < report->row_count; i++) {
        if (report->rows[i]->durations.count)
            add_timing(state, &report->filter->by, report->rows[i]);
    }
}

struct sink profile_sink(struct profile *profile)
{
    static const struct sink_ops ops = {.finish = on_finish,
                                        .needs = NEEDS_ROW_SERIES | NEEDS_BUSY_TIMES};

    return (struct sink){&ops, profile};
}

/* The timing of the same name, group and values as one from another profile, or NULL. */
static const struct timing *profile_find(const struct profile *profile, const struct timing *other)
{
    return table_find(&profile->timings, table_key(other).data, table_key(other).size);
}

struct judge {
    struct student student;
    double limit, drift;
    bool abstains;
    bool pooled_before, pooled_after; /* the trace has names that lost their rows to the cap */
};

/*
 * The variance of a difference if both traces' spans spread alike. A short run that missed the rare
 * slow spans looks both fast and steady, and only the longer run shows that it need not be.
 */
static double pooled_variance(const struct timing *before, const struct timing *after, double a,
                              double b)
{
    double ratio = (double)before->count / (double)after->count;

    return a * ratio + b / ratio;
}

/* Welch's margin for the difference of two averages. */
static double margin_of(struct judge *judge, struct scatter a, struct scatter b, double pooled)
{
    double variance = a.variance + b.variance;
    double doubt = a.variance * a.variance / a.freedom + b.variance * b.variance / b.freedom;
    double freedom = doubt > 0 ? variance * variance / doubt : a.freedom + b.freedom;

    return student_limit(&judge->student, freedom) * sqrt(fmax(variance, pooled));
}

static struct shift shift_of_typical(struct judge *judge, const struct timing *before,
                                     const struct timing *after)
{
    double pooled = pooled_variance(before, after, before->typical_plain, after->typical_plain);
    double margin = margin_of(judge, before->typical_scatter, after->typical_scatter, pooled);

    return (struct shift){"typical", before->typical, after->typical,
                          expm1(hypot(margin, log1p(judge->drift)))};
}

/* Not by logarithms: an outlier must widen the margin as much as it moves the mean. */
static struct shift shift_of_mean(struct judge *judge, const struct timing *before,
                                  const struct timing *after)
{
    double pooled = pooled_variance(before, after, before->mean_plain, after->mean_plain);
    double margin = margin_of(judge, before->mean_scatter, after->mean_scatter, pooled);

    return (struct shift){"mean", before->mean, after->mean,
                          hypot(margin / fmax(fmin(before->mean, after->mean), 1), judge->drift)};
}

/* The noise is the ratio at which the two intervals would just touch. */
static struct shift shift_of_p99(const struct judge *judge, const struct timing *before,
                                 const struct timing *after)
{
    const struct timing *less = before->p99 < after->p99 ? before : after;
    const struct timing *more = less == before ? after : before;
    double reach = (1 + growth((double)less->p99, less->p99_high)) *
                   (1 + growth(more->p99_low, (double)more->p99));

    return (struct shift){"p99", (double)before->p99, (double)after->p99,
                          reach * (1 + judge->drift) - 1};
}

static bool rose(struct shift shift, double least)
{
    return growth(shift.before, shift.after) > fmax(shift.noise, least);
}

static bool fell(struct shift shift)
{
    return growth(shift.after, shift.before) > shift.noise;
}

static void judge_pair(struct judge *judge, struct change *change)
{
    struct shift typical = shift_of_typical(judge, change->before, change->after);
    struct shift mean = shift_of_mean(judge, change->before, change->after);
    struct shift p99 = shift_of_p99(judge, change->before, change->after);
    const struct {
        bool holds;
        enum verdict verdict;
        struct shift shift;
    } findings[] = {
        {rose(mean, judge->limit), VERDICT_SLOWER, mean},
        {rose(typical, judge->limit), VERDICT_SLOWER, typical},
        {rose(mean, 0), VERDICT_SLOWER, mean},
        {rose(typical, 0), VERDICT_SLOWER, typical},
        {fell(mean), VERDICT_FASTER, mean},
        {fell(typical), VERDICT_FASTER, typical},
        {rose(p99, 0), VERDICT_SLOWER_TAIL, p99},
        {fell(p99), VERDICT_FASTER_TAIL, p99},
        {true, VERDICT_NOISE, mean.noise < typical.noise ? mean : typical},
    };
    size_t first = 0;

    while (!findings[first].holds)
        first++;
    change->verdict = findings[first].verdict;
    change->shift = findings[first].shift;
    change->fails = change->verdict == VERDICT_SLOWER && rose(change->shift, judge->limit);
}

static bool can_judge(const struct timing *before, const struct timing *after)
{
    return before && after && before->has_scatter && after->has_scatter;
}

static struct change change_of(struct judge *judge, const struct timing *before,
                               const struct timing *after)
{
    struct change change = {before, after, .verdict = VERDICT_TOO_FEW};

    /* A name that has no row in a trace may still be among the names which that trace pooled. */
    if (judge->abstains || (!before && judge->pooled_before) || (!after && judge->pooled_after)) {
        change.verdict = VERDICT_INCOMPARABLE;
        change.effect = (double)change_timing(&change)->total;
        return change;
    }
    if (!before || !after) {
        change.verdict = after ? VERDICT_NEW : VERDICT_VANISHED;
        change.effect = after ? (double)after->total : -(double)before->total;
        return change;
    }
    change.shift = (struct shift){"mean", before->mean, after->mean, INFINITY};
    if (can_judge(before, after))
        judge_pair(judge, &change);

    change.may_hang =
        after->longest_open / 2 > before->max && after->longest_open / 2 > before->longest_open;

    double gain = change.shift.after - change.shift.before;
    if (change.verdict == VERDICT_SLOWER_TAIL || change.verdict == VERDICT_FASTER_TAIL)
        gain /= 100;
    change.effect = gain * (double)after->count;
    change.in_doubt = change.verdict >= VERDICT_NOISE &&
                      growth(change.shift.before, change.shift.after) > judge->limit;
    return change;
}

static int compare_changes(const void *left, const void *right)
{
    const struct change *a = left, *b = right;
    int order = (a->verdict >= VERDICT_NOISE) - (b->verdict >= VERDICT_NOISE);

    if (!order)
        order = (fabs(a->effect) < fabs(b->effect)) - (fabs(a->effect) > fabs(b->effect));
    return order ? order : (a->place > b->place) - (a->place < b->place);
}

bool profile_lacks_spans(const struct profile *profile)
{
    const struct totals *totals = &profile->totals;

    return totals->lost || totals->gaps || totals->capped_by[CAP_OPEN_SPANS] ||
           totals->capped_by[CAP_THREADS];
}

/* Traces of 1.0 and of other tools do not say how they were made. */
static enum obstacle find_obstacle(const struct profile *before, const struct profile *after)
{
    if (before->options.data && after->options.data
            ? !text_equal(before->options, after->options)
            : totals_have_sched(&before->totals) != totals_have_sched(&after->totals))
        return OBSTACLE_OPTIONS;
    return profile_lacks_spans(before) || profile_lacks_spans(after) ? OBSTACLE_LOSSES
                                                                     : OBSTACLE_NONE;
}

int compare_profiles(struct comparison *comparison, const struct profile *before,
                     const struct profile *after, double limit)
{
    size_t most = table_count(&before->timings) + table_count(&after->timings);
    struct judge judge = {.limit = limit, .drift = fmax(fmin(limit, DRIFT), MIN_DRIFT)};
    struct change *changes = calloc(most + 1, sizeof *changes);

    *comparison = (struct comparison){.obstacle = find_obstacle(before, after),
                                      .changes = changes,
                                      .percentiles = after->percentiles};
    judge.abstains = comparison->obstacle != OBSTACLE_NONE;
    judge.pooled_before = before->totals.capped_by[CAP_NAMES] || before->pools_values;
    judge.pooled_after = after->totals.capped_by[CAP_NAMES] || after->pools_values;
    if (!changes || before->out_of_memory || after->out_of_memory)
        return -ENOMEM;
    TABLE_EACH (&before->timings, const struct timing, timing) {
        const struct timing *other = profile_find(after, timing);

        comparison->common += other != NULL;
        comparison->judged += !judge.abstains && can_judge(timing, other);
        if (!other)
            changes[comparison->count++] = change_of(&judge, timing, NULL);
    }
    /* Bonferroni: each name has two tests, and only half of a test's risk lies on each side. */
    judge.student.risk = RISK / fmax((double)comparison->judged, 1);
    TABLE_EACH (&after->timings, const struct timing, timing) {
        struct change change = change_of(&judge, profile_find(before, timing), timing);

        comparison->failed += change.fails;
        comparison->in_doubt += change.in_doubt || change.may_hang;
        changes[comparison->count++] = change;
    }
    for (size_t i = 0; i < comparison->count; i++)
        changes[i].place = i;
    qsort(changes, comparison->count, sizeof *changes, compare_changes);
    return 0;
}
