#include "lib/stats/profile.h"

#include <stdlib.h>

#define P99_DEVIATIONS 3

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
    timing->p50 = row_percentile(row, 50);
    timing->p99 = row_percentile(row, 99);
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

/* The key is the name, a NUL, the group, and for async spans another NUL. */
static void add_timing(struct profile *profile, const struct row *row)
{
    const struct label *label = row->label;
    char key[2 * NAME_MAX_BYTES + 2] = "";

    text_copy(&(char *){key}, label->name);
    text_copy(&(char *){key + label->name.size + 1}, label->group);

    struct timing *timing =
        table_add_new(&profile->timings, sizeof *timing, key,
                      label->name.size + 1 + label->group.size + label->is_async);
    profile->out_of_memory |= !timing;
    if (!timing)
        return;
    timing->name = (struct text){(const char *)(timing + 1), label->name.size};
    timing->group = (struct text){timing->name.data + label->name.size + 1, label->group.size};
    timing->is_async = label->is_async;
    timing->has_namesake = label->has_namesake;
    describe(timing, row);
}

static void on_finish(void *state, const struct report *report)
{
    struct profile *profile = state;

    profile->totals = *report->totals;
    profile->is_whole = report->is_whole;
    profile->options = text_copy(&(char *){profile->options_text}, report->options);
    for (size_t i = 0; i < report->row_count; i++) {
        if (report->rows[i]->durations.count)
            add_timing(state, report->rows[i]);
    }
}

struct sink profile_sink(struct profile *profile)
{
    static const struct sink_ops ops = {.finish = on_finish, .needs = NEEDS_ROW_SERIES};

    return (struct sink){&ops, profile};
}

const struct timing *profile_find(const struct profile *profile, const struct timing *twin)
{
    return table_find(&profile->timings, twin->name.data,
                      twin->name.size + 1 + twin->group.size + twin->is_async);
}

void profile_free(struct profile *profile)
{

    table_free(&profile->timings);
}
