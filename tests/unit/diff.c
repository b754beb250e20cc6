/* Noise must pass and change must not, on seeded traces of several shapes. */
#include "lib/stats/compare.h"
#include "lib/stats/series.h"
#include "tests/unit/support/test.h"

#define PAIRS 100
#define LIMIT 0.1
#define MAX_NAMES 200

struct shape {
    const char *title;
    uint32_t names, count;
    double sigma;       /* of a duration's logarithm */
    double correlation; /* of that between one span and the next */
    double outliers;    /* the share that takes 10 to 100 times as long */
    double misses;      /* the share that takes 8 times as long */
    double pareto;      /* the index of a power-law factor, or 0 */
    double drift;       /* each name of each run is off by up to this much */
    bool stalls;        /* in each run, a twentieth of the spans in a row take 5 times as long */
    bool hides_change;  /* too noisy for 30% to show */
};

static const struct shape shapes[] = {
    {"steady", 10, 100, .sigma = 0.1},
    {"wide", 10, 400, .sigma = 0.5},
    {"outliers", 10, 200, .sigma = 0.3, .outliers = 0.03},
    {"power law", 10, 400, .sigma = 0.1, .pareto = 1.5},
    {"two kinds", 10, 500, .sigma = 0.2, .misses = 0.1},
    {"few spans", 5, 10, .sigma = 0.05},
    {"a dozen", 8, 12, .sigma = 0.04},
    {"thirty", 8, 30, .sigma = 0.1},
    {"many names", MAX_NAMES, 60, .sigma = 0.15},
    {"correlated", 5, 2000, .sigma = 0.2, .correlation = 0.9},
    {"drift", 10, 500, .sigma = 0.2, .drift = 0.04},
    {"stalls", 10, 400, .sigma = 0.2, .stalls = true},
    {"all at once", 10, 1000, 0.25, 0.5, 0.01, 0.05, 3, 0.03, .stalls = true},
    {"few and wide", 20, 5, .sigma = 0.7, .outliers = 0.03, .hides_change = true},
    {"wandering", 10, 300, .sigma = 0.3, .correlation = 0.97, .hides_change = true},
    {"short wander", 10, 30, .sigma = 0.1, .correlation = 0.7, .hides_change = true},
    {"even kinds", 10, 100, .sigma = 0.1, .misses = 0.5, .hides_change = true},
    {"kinds at the cut", 10, 300, .sigma = 0.1, .misses = 0.2, .hides_change = true},
};

/* What is done to the first name: this share of its spans takes longer by this factor. */
struct fault {
    double share, factor;
};

static double uniform(uint64_t *seed)
{
    return ((double)(random_bits(seed) >> 11) + 0.5) / 0x1p53;
}

static double normal(uint64_t *seed)
{
    double radius = sqrt(-2 * log(uniform(seed)));

    return radius * cos(2 * M_PI * uniform(seed));
}

static void add_spans(struct row *row, const struct shape *shape, struct fault fault,
                      uint64_t *seed)
{
    double scale = 1e5 * (1 + shape->drift * (2 * uniform(seed) - 1));
    double level = normal(seed);
    uint32_t stall = random_below(seed, shape->count);

    for (uint32_t i = 0; i < shape->count; i++) {
        level = shape->correlation * level + sqrt(1 - pow(shape->correlation, 2)) * normal(seed);
        double duration = scale * exp(shape->sigma * level);
        duration *= uniform(seed) < shape->outliers ? 10 + 90 * uniform(seed) : 1;
        duration *= uniform(seed) < shape->misses ? 8 : 1;
        duration *= shape->pareto ? pow(uniform(seed), -1 / shape->pareto) : 1;
        duration *= shape->stalls && i - stall < shape->count / 20 ? 5 : 1;
        duration *= uniform(seed) < fault.share ? fault.factor : 1;
        assert_true(series_add(&row->series, (uint64_t)duration));
        assert_true(histogram_add(&row->durations, (uint64_t)duration));
        row->total = row->self = row->sum += (uint64_t)duration;
    }
}

static void make_profile(struct profile *profile, const struct shape *shape, struct fault fault,
                         uint64_t *seed)
{
    static struct row rows[MAX_NAMES];
    static struct label labels[MAX_NAMES];
    static char names[MAX_NAMES][16];
    const struct row *listed[MAX_NAMES];

    *profile = (struct profile){0};
    for (uint32_t i = 0; i < shape->names; i++) {
        snprintf(names[i], sizeof names[i], "%" PRIu32, i);
        labels[i] = (struct label){.name = text_of(names[i]), .group = TEXT("Default")};
        rows[i] = (struct row){.label = &labels[i]};
        listed[i] = &rows[i];
        add_spans(&rows[i], shape, i ? (struct fault){0} : fault, seed);
    }
    profile_sink(profile).ops->finish(profile,
                                      &(struct report){.totals = &(struct totals){0},
                                                       .filter = &(struct filter){.depth = 0},
                                                       .rows = listed,
                                                       .row_count = shape->names});
    for (uint32_t i = 0; i < shape->names; i++) {
        histogram_free(&rows[i].durations);
        free(rows[i].series.batches);
    }
}

struct outcome {
    size_t failed;
    enum verdict verdict; /* these two are the first name's */
    bool fails;
};

static struct outcome try_pair(const struct shape *before, const struct shape *after,
                               struct fault fault, double limit, uint64_t *seed)
{
    struct profile profiles[2];
    struct comparison comparison;
    struct outcome outcome = {0};

    make_profile(&profiles[0], before, (struct fault){0}, seed);
    make_profile(&profiles[1], after, fault, seed);
    assert_int_equal(compare_profiles(&comparison, &profiles[0], &profiles[1], limit), 0);
    for (size_t i = 0; i < comparison.count; i++) {
        const struct change *change = &comparison.changes[i];

        if (text_equal(change->after->name, TEXT("0")))
            outcome = (struct outcome){comparison.failed, change->verdict, change->fails};
    }
    free(comparison.changes);
    table_free(&profiles[0].timings);
    table_free(&profiles[1].timings);
    return outcome;
}

TEST(nineteen_of_twenty_like_pairs_pass_and_as_many_slower_ones_fail)
{
    bool met = true;

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const struct shape *shape = &shapes[i];
        uint64_t seed = i;
        int passed = 0;
        int caught = 0;

        for (int pair = 0; pair < PAIRS; pair++) {
            passed += !try_pair(shape, shape, (struct fault){0}, LIMIT, &seed).failed;
            caught += try_pair(shape, shape, (struct fault){1, 1.3}, LIMIT, &seed).fails;
        }
        print_message("%-16s passed %3d, caught %3d\n", shape->title, passed, caught);
        met &= passed >= PAIRS * 19 / 20 && (shape->hides_change || caught >= PAIRS * 19 / 20);
    }
    assert_true(met);
}

TEST(a_long_run_is_like_a_short_one_of_the_same_skewed_work)
{
    const struct shape brief = {"", 1, 100, .sigma = 0.2, .misses = 0.1, .pareto = 2};
    struct shape lengthy = brief;
    uint64_t seed = 1;
    int failed = 0;

    lengthy.count = 10000;
    for (int pair = 0; pair < 20; pair++) {
        failed += try_pair(&brief, &lengthy, (struct fault){0}, LIMIT, &seed).fails;
        failed += try_pair(&lengthy, &brief, (struct fault){0}, LIMIT, &seed).fails;
    }
    assert_in_range(failed, 0, 2);
}

TEST(each_kind_of_change_gets_its_verdict)
{
    const struct shape shape = {"", 1, 20000, .sigma = 0.1};
    const struct {
        struct fault fault;
        double limit;
        enum verdict verdict;
        bool fails;
    } cases[] = {
        {{1, 1.03}, LIMIT, VERDICT_NOISE, false},
        {{1, 1.03}, 0.01, VERDICT_SLOWER, true},
        {{1, 1.08}, LIMIT, VERDICT_SLOWER, false},
        {{1, 2}, NO_LIMIT, VERDICT_SLOWER, false},
        {{1, 0.7}, LIMIT, VERDICT_FASTER, false},
        {{0.05, 7}, LIMIT, VERDICT_SLOWER, true},
        {{0.02, 2}, LIMIT, VERDICT_SLOWER_TAIL, false},
        {{0.0001, 1e5}, LIMIT, VERDICT_NOISE, false},
    };
    uint64_t seed = 1;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome = try_pair(&shape, &shape, cases[i].fault, cases[i].limit, &seed);

        assert_int_equal(outcome.verdict, cases[i].verdict);
        assert_int_equal(outcome.fails, cases[i].fails);
    }
}

TEST(a_series_stays_small)
{
    struct series series = {0};

    for (int i = 0; i < 100000; i++)
        assert_true(series_add(&series, i % 2 ? UINT64_MAX : 0));
    assert_in_range(series.used, MAX_BATCHES / 2, MAX_BATCHES);
    assert_int_equal(series.capacity, MAX_BATCHES);
    assert_true(series_scatter_of_mean(&series).variance == 0);
    free(series.batches);
}

TEST(limits_of_t_are_those_of_the_tables)
{
    const double cases[][3] = {{0.05, 0.4, 12.706}, {0.05, 2, 4.303},  {0.05, 5.9, 2.571},
                               {0.01, 30, 2.750},   {0.001, 9, 4.781}, {0.05, 1e9, 1.972}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct student student = {.risk = cases[i][0]};

        assert_true(fabs(student_limit(&student, cases[i][1]) - cases[i][2]) < 0.001);
    }
}

TEST(a_name_that_may_have_been_pooled_is_neither_new_nor_vanished)
{
    struct profile few;
    struct profile more;
    uint64_t seed = 1;

    make_profile(&few, &(struct shape){"", 1, 10, .sigma = 0}, (struct fault){0}, &seed);
    make_profile(&more, &(struct shape){"", 2, 10, .sigma = 0}, (struct fault){0}, &seed);
    for (int pooled = 0; pooled < 2; pooled++) {
        few.totals.capped_by[CAP_NAMES] = (uint64_t)pooled;
        for (int grew = 0; grew < 2; grew++) {
            struct comparison comparison;

            assert_int_equal(
                compare_profiles(&comparison, grew ? &few : &more, grew ? &more : &few, LIMIT), 0);
            assert_int_equal(comparison.count, 2);
            if (pooled)
                assert_int_equal(comparison.changes[0].verdict, VERDICT_INCOMPARABLE);
            else
                assert_int_equal(comparison.changes[0].verdict,
                                 grew ? VERDICT_NEW : VERDICT_VANISHED);
            free(comparison.changes);
        }
    }
    table_free(&few.timings);
    table_free(&more.timings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nineteen_of_twenty_like_pairs_pass_and_as_many_slower_ones_fail),
        cmocka_unit_test(a_long_run_is_like_a_short_one_of_the_same_skewed_work),
        cmocka_unit_test(each_kind_of_change_gets_its_verdict),
        cmocka_unit_test(a_series_stays_small),
        cmocka_unit_test(limits_of_t_are_those_of_the_tables),
        cmocka_unit_test(a_name_that_may_have_been_pooled_is_neither_new_nor_vanished),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
