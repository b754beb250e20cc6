/* `explain` on seeded traces with planted causes, and with only noise. */
#include "tests/unit/support/explained.h"

#include <math.h>

#define SEEDS 20
#define CLIENT 1
#define WORKER 9 /* and the three after it, which have the scheduler's events */

enum plant {
    PLANT_NONE,
    PLANT_BLOCKED,
    PLANT_CPU,
    PLANT_RUNNABLE,
    PLANT_QUEUE,
    PLANT_OWN,
    PLANT_RETRY,
    PLANTS
};

static const char *const planted[PLANTS] = {NULL,
                                            "request/handle/load blocked",
                                            "request/handle/resize cpu",
                                            "request/handle/encode runnable",
                                            "request queued accept>handle",
                                            "request/handle cpu",
                                            "request/handle/retry blocked"};

static struct {
    uint64_t seed;
    int count;
    double spread; /* of the logarithm of each part's time; 0 for exponential times */
    double rate,
        size; /* the share of instances that each plant hits, and its mean in microseconds */
    enum plant first, second;
    uint32_t slow_worker;
    int slow_from, slow_until; /* confine the plants, unless they are 0 */
} model;

static uint64_t seed, now, cpu_times[4];
static uint32_t worker;

static double uniform(void)
{
    return ((double)(random_bits(&seed) >> 11) + 0.5) / 0x1p53;
}

static uint64_t noisy(double microseconds)
{
    double normal = sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform());

    return 10 + (uint64_t)(1000 * microseconds *
                           (model.spread > 0 ? exp(model.spread * normal) : -log(uniform())));
}

static void run(uint64_t time)
{
    now += time;
    cpu_times[worker - WORKER] += time;
}

static void stop(uint64_t time, enum activity why)
{
    FIRE(OFF_CPU, now, .cpu_switch = {cpu_times[worker - WORKER], .next = why}, .thread = worker);
    now += time;
    if (why == ACTIVITY_SLEEPING)
        FIRE(WAKE, now, .thread = worker);
    FIRE(ON_CPU, now, .cpu_switch.cpu_time = cpu_times[worker - WORKER], .thread = worker);
}

static void step(const char *name, uint64_t cpu, uint64_t off, enum activity why)
{
    BEGIN(now, name, .thread = worker);
    run(cpu);
    if (off)
        stop(off, why);
    END(now, .thread = worker);
    run(100);
}

static void serve(int id, const uint64_t extra[PLANTS])
{
    BEGIN(now, "accept", .thread = CLIENT);
    ASYNC(BEGIN, now + 10, "request", INT(id), .thread = CLIENT);
    FIRE(FLOW_OUT, now += noisy(100), .flow.id = id, .thread = CLIENT);
    END(now + 10, .thread = CLIENT);
    now += noisy(200) + extra[PLANT_QUEUE];
    FIRE(ON_CPU, now, .cpu_switch.cpu_time = cpu_times[worker - WORKER], .thread = worker);
    BEGIN(now, "handle", .thread = worker);
    FIRE(FLOW_IN, now + 5, .flow.id = id, .thread = worker);
    ARGUMENT(now + 5, "serial", INT(id), .thread = worker);
    ARGUMENT(now + 5, "shard", INT(random_below(&seed, 8)), .thread = worker);
    ARGUMENT(now + 5, "bytes", INT(random_below(&seed, 1000000)), .thread = worker);
    ARGUMENT(now + 5, "width",
             INT(extra[PLANT_CPU] ? 8001 + random_below(&seed, 1000) : random_below(&seed, 4000)),
             .thread = worker);
    ARGUMENT(now + 5, "user",
             STRING(extra[PLANT_BLOCKED] || uniform() < 0.05 ? "<cy>"
                    : uniform() < 0.5                        ? "ann"
                                                             : "bo"),
             .thread = worker);
    run(noisy(100) + extra[PLANT_OWN]);
    step("load", noisy(50), noisy(900) + extra[PLANT_BLOCKED], ACTIVITY_SLEEPING);
    if (extra[PLANT_RETRY])
        step("retry", 1000, extra[PLANT_RETRY], ACTIVITY_SLEEPING);
    step("resize", noisy(1000) + extra[PLANT_CPU], 0, 0);
    step("encode", noisy(700), extra[PLANT_RUNNABLE], ACTIVITY_RUNNABLE);
    ASYNC(END, now, "request", INT(id), .thread = worker);
    END(now, .thread = worker);
    FIRE(OFF_CPU, now, .cpu_switch = {cpu_times[worker - WORKER], .next = ACTIVITY_SLEEPING},
         .thread = worker);
    now += US(500);
}

static void fire_requests(void)
{
    seed = model.seed;
    now = 0;
    memset(cpu_times, 0, sizeof cpu_times);
    for (uint32_t i = 0; i < COUNT_OF(cpu_times); i++)
        THREAD(0, WORKER + i, 1, .description.has_sched = true, .description.name = TEXT("pool"));
    for (int id = 0; id < model.count; id++) {
        uint64_t extra[PLANTS] = {0};
        int turn = (id + 17) % (int)lround(1 / model.rate);

        worker = WORKER + random_below(&seed, COUNT_OF(cpu_times));
        if (model.slow_until ? id >= model.slow_from && id < model.slow_until : turn == 0) {
            extra[model.first] = (uint64_t)(1000 * model.size * (0.8 + 0.4 * uniform()));
            worker = model.slow_worker ? model.slow_worker : worker;
        }
        if (turn == 7)
            extra[model.second] = (uint64_t)(500 * model.size * (0.8 + 0.4 * uniform()));
        serve(id, extra);
    }
}

static const struct explanation *explain_model(void)
{
    return explain_fired(fire_requests, "request", NULL);
}

static bool is_planted(const struct explanation *explanation, size_t place, enum plant plant)
{
    return explanation->cause_count > place &&
           strcmp(cause_text(&explanation->causes[place]), planted[plant]) == 0;
}

static const struct mark *mark_of(const struct explanation *explanation, const char *key)
{
    for (size_t i = 0; i < explanation->mark_count; i++) {
        if (explanation->marks[i].key && text_equal(explanation->marks[i].key->text, text_of(key)))
            return &explanation->marks[i];
    }
    return NULL;
}

TEST(the_first_cause_is_the_planted_one)
{
    static const double rates[] = {0.005, 0.01, 0.03, 0.35}, sizes[] = {5000, 10000, 40000};

    for (enum plant plant = PLANT_BLOCKED; plant < PLANTS; plant++) {
        int found = 0;

        for (int i = 0; i < SEEDS; i++) {
            model = (__typeof__(model)){i + 100 * plant, 400,          0.1 + 0.05 * (i % 5),
                                        rates[i % 4],    sizes[i % 3], .first = plant};
            found += is_planted(explain_model(), 0, plant);
        }
        assert_in_range(found, SEEDS - 1, SEEDS);
    }
}

TEST(two_causes_are_told_apart)
{
    int found = 0;

    for (int i = 0; i < SEEDS; i++) {
        enum plant first = 1 + i % (PLANTS - 1),
                   second = 1 + (first + i / (PLANTS - 1)) % (PLANTS - 1);

        model = (__typeof__(model)){i, 1000, 0.3, 0.005, 30000, first, .second = second};

        const struct explanation *explanation = explain_model();
        found += is_planted(explanation, 0, first) && is_planted(explanation, 1, second) &&
                 explanation->causes[0].leads == 5 && explanation->causes[1].leads == 5;
    }
    assert_in_range(found, SEEDS - 1, SEEDS);
}

TEST(a_cause_that_is_crowded_out_of_the_tail_is_still_named)
{
    model = (__typeof__(model)){1, 1000, 0.2, 0.02, 30000, PLANT_CPU, .second = PLANT_QUEUE};

    const struct explanation *explanation = explain_model();
    assert_int_equal(explanation->also_slow.count, 20);
    assert_string_equal(cause_text(&explanation->other_cause), planted[PLANT_QUEUE]);
}

TEST(noise_gets_no_cause)
{
    static const double spreads[] = {0.05, 0.25, 0.5, 0};
    static const int counts[] = {30, 200, 600, 1000};

    for (size_t spread = 0; spread < COUNT_OF(spreads); spread++) {
        int clean = 0;

        for (int i = 0; i < SEEDS; i++) {
            model =
                (__typeof__(model)){i + 1000 * spread, counts[i % 4], spreads[spread], .rate = 1};

            const struct explanation *explanation = explain_model();
            clean += explanation->finding == FOUND_NOISE && !explanation->cause_count &&
                     !explanation->mark_count;
        }
        assert_in_range(clean, SEEDS - 1, SEEDS);
    }
    assert_contains(explained_as(&summary_format, 0), "That is only noise");
}

TEST(arguments_mark_the_tail_and_ids_and_bystanders_do_not)
{
    int right = 0;

    for (int i = 0; i < SEEDS; i++) {
        model = (__typeof__(model)){i,    600,   0.3,
                                    0.03, 20000, .first = i % 2 ? PLANT_CPU : PLANT_BLOCKED};

        const struct explanation *explanation = explain_model();
        const struct mark *mark = mark_of(explanation, i % 2 ? "width" : "user");
        right += mark && explanation->mark_count == 1 && mark->tail_share == 1 &&
                 mark->relation == (i % 2 ? '>' : '=') &&
                 strcmp(mark->value, i % 2 ? "8000" : "<cy>") == 0;
    }
    assert_in_range(right, SEEDS - 1, SEEDS);
}

TEST(a_thread_or_a_stretch_of_time_marks_the_tail)
{
    model =
        (__typeof__(model)){1, 600, 0.3, 0.05, 20000, PLANT_RUNNABLE, .slow_worker = WORKER + 2};
    explain_model();
    assert_contains(explained_as(&summary_format, 0),
                    "100% of the slow ones ran on thread pool (11), against 3");
    model =
        (__typeof__(model)){1, 600, 0.3, 1, 20000, PLANT_OWN, .slow_from = 590, .slow_until = 600};

    const struct explanation *explanation = explain_model();
    assert_int_equal(explanation->mark_count, 1);
    assert_int_equal(explanation->marks->kind, MARK_TIME);
    assert_true(explanation->marks->until - explanation->marks->from < 10 * US(28000));
}

TEST(too_few_instances_get_no_cause)
{
    model = (__typeof__(model)){1, 9, 0.3, 0.2, 20000, .first = PLANT_CPU};
    assert_int_equal(explain_model()->cause_count, 0);
    assert_contains(explained_as(&summary_format, 0), "request: 9 spans are too few");
}

TEST(with_no_name_a_span_inside_the_costliest_is_not_told_again)
{
    model = (__typeof__(model)){1, 600, 0.3, 0.01, 20000, .first = PLANT_BLOCKED};
    assert_true(text_equal(explain_fired(fire_requests, NULL, NULL)->name->text, TEXT("request")));
    assert_int_equal(findings.count, 1);
    assert_int_equal(findings.list->count, 600);
    assert_int_equal(findings.list->tail.count, 6);
    assert_int_equal(findings.list->typical.count, 120);
    assert_contains(explained_as(&summary_format, 0), "user = \"<cy>\"");
    assert_null(explain_fired(fire_requests, "reqest", NULL));
    assert_contains(findings.problem.text, "no span is named 'reqest'; the nearest are request, ");
}

/* One in a hundred waits long for work, and another has many markers. */
static void fire_blameless(void)
{
    now = 0;
    for (int i = 0; i < 300; i++) {
        BEGIN(now, "turn");
        BEGIN(now + 10, "poll", .begin.edge.group = TEXT("idle"));
        END(now += i % 100 == 5 ? US(90000) : US(100));
        BEGIN(now, "work");
        for (int call = 0; call < (i % 100 == 9 ? model.count : 0); call++) {
            BEGIN(now += 1000, "call", .cost = 1000);
            END(now += 1000, .cost = 1000);
        }
        END(now += US(500));
        END(now += 10);
    }
}

TEST(idle_waiting_and_our_own_overhead_are_not_blamed_on_the_program)
{
    model.count = 0;
    assert_int_equal(explain_fired(fire_blameless, "turn", NULL)->finding, FOUND_NOISE);
    assert_true(findings.list->tail.mean < US(501));
    model.count = 1000;
    assert_string_equal(cause_text(explain_fired(fire_blameless, "turn", NULL)->causes),
                        "turn overhead");
    assert_true(findings.list->causes->ns > (int64_t)US(1900));
}

/* Of each 1000, one is 50 us slower in "load" and 20 are 5 us slower in "parse". */
static void fire_many(void)
{
    now = 0;
    for (int i = 0; i < 120000; i++) {
        BEGIN(now, "request");
        leaf(now + 10, now + 1000 + (i % 50 == 1 ? 5000 : 0), "parse");
        now += 1000 + (i % 50 == 1 ? 5000 : 0);
        leaf(now + 10, now + 1000 + (i % 1000 == 2 ? 50000 : 0), "load");
        END(now += 1010 + (i % 1000 == 2 ? 50000 : 0) + i % 7);
        now += 100;
    }
}

TEST(a_sample_of_a_long_trace_stands_for_all_of_it)
{
    const struct explanation *explanation = explain_fired(fire_many, "request", NULL);

    assert_int_equal(explanation->count, 120000);
    assert_int_equal(explanation->tail.count, 1200);
    assert_string_equal(cause_text(&explanation->causes[0]), "request/load");
    assert_in_range(explanation->causes[0].ns, 4700, 5300);
    assert_in_range(explanation->causes[1].ns, 4300, 4700);
    assert_int_equal(readings, 2);
}

static void fire_values(void)
{
    now = 0;
    for (int i = 0; i < 150000; i++) {
        BEGIN(now, "query");
        ARGUMENT(now, "sql", INT(i % 100 ? i : -1));
        END(now += i % 20000 ? 1000 : 900000);
        now += 10;
    }
}

TEST(with_more_values_than_fit_it_reads_again_for_the_costliest)
{
    struct filter filter = {.by = {{query_key_of(TEXT("sql"))}, .count = 1}};
    const struct explanation *explanation = explain_fired(fire_values, NULL, &filter);

    assert_int_equal(explanation->count, 1500);
    assert_contains(explained_as(&summary_format, 0), "query sql=-1: the slowest 1% take 480 us");
    assert_int_equal(readings, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_cause_is_the_planted_one),
        cmocka_unit_test(two_causes_are_told_apart),
        cmocka_unit_test(a_cause_that_is_crowded_out_of_the_tail_is_still_named),
        cmocka_unit_test(noise_gets_no_cause),
        cmocka_unit_test(arguments_mark_the_tail_and_ids_and_bystanders_do_not),
        cmocka_unit_test(a_thread_or_a_stretch_of_time_marks_the_tail),
        cmocka_unit_test(too_few_instances_get_no_cause),
        cmocka_unit_test(with_no_name_a_span_inside_the_costliest_is_not_told_again),
        cmocka_unit_test(idle_waiting_and_our_own_overhead_are_not_blamed_on_the_program),
        cmocka_unit_test(a_sample_of_a_long_trace_stands_for_all_of_it),
        cmocka_unit_test(with_more_values_than_fit_it_reads_again_for_the_costliest),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
