#include "lib/stats/series.h"

#include "lib/base/array.h"

#include <stdlib.h>

/* Chance makes patterns in a short series, so neighbours must correlate by this over its length. */
#define MIN_CORRELATION 6.0
/* What correlation can cut the degrees of freedom to; with fewer, no change at all would show. */
#define MIN_FREEDOM 2
#define HALVINGS 50

static void merge_neighbours(struct series *series)
{
    series->used /= 2;
    series->merges++;
    for (uint32_t i = 0; i < series->used; i++) {
        struct series_batch a = series->batches[2 * i];
        struct series_batch b = series->batches[2 * i + 1];

        series->batches[i] =
            (struct series_batch){(a.duration + b.duration) / 2, (a.logarithm + b.logarithm) / 2};
    }
}

static bool close_batch(struct series *series)
{
    double size = (double)series->pending;

    if (!array_reserve(&series->batches, &series->capacity, series->used, sizeof *series->batches))
        return false;
    series->batches[series->used++] = (struct series_batch){(float)(series->durations / size),
                                                            (float)(series->logarithms / size)};
    series->pending = 0;
    series->durations = series->logarithms = 0;
    if (series->used == MAX_BATCHES)
        merge_neighbours(series);
    return true;
}

bool series_add(struct series *series, uint64_t duration)
{
    series->durations += (double)duration;
    series->logarithms += log_duration(duration);
    return ++series->pending >> series->merges == 0 || close_batch(series);
}

static double covariance(const double *centred, uint32_t count, uint32_t lag)
{
    double sum = 0;

    for (uint32_t i = lag; i < count; i++)
        sum += centred[i] * centred[i - lag];
    return sum / (count - 1);
}

/*
 * How many neighbours are together worth one independent value: Geyer's initial monotone sequence,
 * which sums the covariances in pairs of lags for as long as those stay positive.
 */
static double correlation_time(const double *centred, uint32_t count)
{
    double variance = covariance(centred, count, 0);
    double pair = INFINITY;
    double sum = 0;
    uint32_t lag = 0;

    if (variance <= 0 || covariance(centred, count, 1) / variance < MIN_CORRELATION / count)
        return 1;
    for (; lag + 1 < count; lag += 2) {
        pair = fmin(pair, covariance(centred, count, lag) + covariance(centred, count, lag + 1));
        if (pair <= 0)
            break;
        sum += pair;
    }
    /* Centring on the series' own mean takes about the variance of that mean from every lag. */
    double left = fmax(1 - (2.0 * lag - 2) / count, 0.25);
    return fmax((2 * sum / variance - 1) / left, 1);
}

/* `kept` of the values count towards the average; the others have been pulled in to the nearest. */
static struct scatter scatter_of(double *values, uint32_t count, uint32_t kept)
{
    double sum = 0;

    for (uint32_t i = 0; i < count; i++)
        sum += values[i];
    for (uint32_t i = 0; i < count; i++)
        values[i] -= sum / count;

    double time = correlation_time(values, count);
    double squares = covariance(values, count, 0) * (count - 1);
    /* The estimate of `time` is itself unsure, since it sums lags to about three times as far. */
    double freedom = fmax(kept / (3 * time - 2) - 1, fmin(kept - 1, MIN_FREEDOM));
    return (struct scatter){time * squares / (kept * (kept - 1.0)), freedom};
}

struct scatter series_scatter_of_mean(const struct series *series)
{
    double values[MAX_BATCHES];

    for (uint32_t i = 0; i < series->used; i++)
        values[i] = series->batches[i].duration;
    return scatter_of(values, series->used, series->used);
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;

    return (a > b) - (a < b);
}

/* Yuen's variance of a trimmed mean. */
struct scatter series_scatter_of_typical(const struct series *series)
{
    uint32_t count = series->used;
    uint32_t cut = (uint32_t)(count * TRIM);
    double values[MAX_BATCHES] = {0};

    for (uint32_t i = 0; i < count; i++)
        values[i] = series->batches[i].logarithm;
    qsort(values, count, sizeof *values, compare_doubles);

    double low = values[cut];
    double high = values[count - 1 - cut];
    for (uint32_t i = 0; i < count; i++)
        values[i] = fmin(fmax(series->batches[i].logarithm, low), high);
    return scatter_of(values, count, count - 2 * cut);
}

/* The chance that |t| < sqrt(freedom) * tan(angle), which is a finite series. */
static double chance_within(double angle, int freedom)
{
    int odd = freedom % 2;
    double cosine = cos(angle);
    double term = odd ? cosine : 1;
    double sum = 0;

    for (int power = odd; power <= freedom - 2; power += 2) {
        sum += term;
        term *= cosine * cosine * (power + 1) / (power + 2);
    }
    return odd ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum;
}

static double find_limit(double risk, int freedom)
{
    double low = 0;
    double high = M_PI_2;

    for (int i = 0; i < HALVINGS; i++) {
        double middle = (low + high) / 2;

        if (chance_within(middle, freedom) < 1 - risk)
            low = middle;
        else
            high = middle;
    }
    return sqrt(freedom) * tan(low);
}

double student_limit(struct student *student, double freedom)
{
    int whole = (int)fmin(fmax(freedom, 1), MAX_FREEDOM);

    if (student->limits[whole] == 0)
        student->limits[whole] = find_limit(student->risk, whole);
    return student->limits[whole];
}
