/* Records of other providers' probes, through the translator and the pipeline. */
#include "loader/sources/usdt/translate.h"
#include "loader/sources/records.h"
#include "tests/unit/support/trace.h"

/* Each is the site of the hook with that number. `a` and `b` are each within one function. */
enum {
    A_BEGIN,
    A_END,
    B_BEGIN,
    B_END,
    KEYED_BEGIN,
    KEYED_END,
    POINT,
    NOTE,
    SITES
};

static struct rules rules;
static struct site_registry registry;
static struct translator translator = {.registry = &registry};
static struct batch batch;

static int set_up(__attribute__((unused)) void **state)
{
    struct text specs = TEXT("p:a,a_end group=Default\np:b,b_end(v=arg0) group=Default\n"
                             "p:k(i=arg0),k_end(i=arg0, v=arg1) key={i}\n"
                             "p:point(d=arg0, f=arg1)\np:note(n=arg0) for-next");
    struct usdt_site sites[SITES] = {0};
    struct spec_error error;
    uint32_t first;

    assert_true(rules_add_file(&rules, specs, "test", &error));
    EACH_HOOK (&rules, hook)
        sites[hook->number].meaning =
            (struct site_meaning){hook, 1 + hook->number / 2, hook->number <= B_END, .doubles = 0};
    sites[POINT].meaning.doubles = 1;
    sites[POINT].meaning.floats = 2;
    return registry_add_sites(&registry, 1, &(struct usdt_probes){.sites = sites, .count = SITES},
                              &first);
}

static int tear_down(__attribute__((unused)) void **state)
{
    batch_free(&batch);
    registry_free(&registry);
    rules_free(&rules);
    return 0;
}

static void fire(uint32_t site, uint64_t time, uint64_t stack, uint64_t first, uint64_t second)
{
    struct probe_hit_record record = {
        .head = {.kind = RECORD_PROBE_HIT, .thread = 1, .time = START + time, .value = stack},
        .site = site,
        .values = {first, second}};

    assert_true(translate_record(&translator, &batch, &record, sizeof record));
    pipeline_add_batch(trace.pipeline, &batch);
}

static void finish(uint64_t time)
{
    trace_finish(time);
    translator_free(&translator);
    assert_int_equal(translator.memory, 0);
}

TEST(an_end_finds_its_own_level_of_a_recursion)
{
    trace_start(NULL);
    fire(B_BEGIN, 10, 900, 0, 0);
    fire(B_BEGIN, 20, 800, 0, 0);
    fire(B_END, 30, 900, 7, 0);
    finish(40);
    assert_string_equal(trace.log, "2 b 20..29 (no end)\n1 b 10..30 self=20 v=7\n");
    assert_int_equal(trace.totals.events, 3);
}

TEST(any_probe_from_higher_on_the_stack_reveals_a_missing_end)
{
    trace_start(NULL);
    fire(A_BEGIN, 10, 900, 0, 0);
    fire(B_BEGIN, 20, 700, 0, 0);
    fire(NOTE, 30, 800, 0, 0);
    fire(A_END, 40, 900, 0, 0);
    finish(50);
    assert_string_equal(trace.log, "2 b 20..29 (no end)\n1 a 10..40 self=30\n");
}

TEST(spans_that_cross_are_flagged_and_spare_the_one_around_them)
{
    trace_start(NULL);
    fire(A_BEGIN, 10, 900, 0, 0);
    BEGIN(20, "own", .begin.origin = F);
    fire(B_BEGIN, 30, 800, 0, 0);
    END(40, .end.origin = F);
    fire(B_END, 50, 800, 7, 0);
    fire(A_END, 60, 900, 0, 0);
    finish(70);
    assert_int_equal(count_of(trace.log, "(no end)"), 1);
    assert_int_equal(count_of(trace.log, "v=7 (no begin)"), 1);
    assert_contains(trace.log, "2 own 20..40 self=20\n");
    assert_contains(trace.log, "1 a 10..60 self=30\n");
}

TEST(floating_arguments)
{
    trace_start(NULL);
    fire(POINT, 10, 900, UINT64_C(0x3ff8000000000000), 0x40200000);
    finish(20);
    assert_contains(trace.log, "d=1.5 f=2.5");
}

static void lose_one(uint64_t time)
{
    struct thread_record record = {.kind = RECORD_THREAD,
                                   .thread = 1,
                                   .process = 1,
                                   .pid = 1,
                                   .tid = 1,
                                   .lost = 1,
                                   .gap_from = START + time,
                                   .gap_until = START + time};

    assert_false(translate_record(&translator, &batch, &record, sizeof record));
    decode_record(&batch, &record, sizeof record, NULL);
    pipeline_add_batch(trace.pipeline, &batch);
}

/* The trace's own checks abort unless all that is drawn nests. */
TEST(any_order_nests_and_counts_each_probe_hit_once)
{
    for (uint64_t round = 0; round < 300; round++) {
        const struct filter none_kept = {.min_duration = UINT64_MAX};
        uint64_t seed = round;
        uint64_t fired = 0;

        trace_start(round % 2 ? &none_kept : NULL);
        for (uint64_t time = 1000; time < 200000; time += 1000) {
            uint32_t choice = random_below(&seed, SITES + 5);
            bool is_scope = random_below(&seed, 2);
            uint32_t origin = 1 + random_below(&seed, 3);

            fired += choice != SITES;
            if (choice < SITES)
                fire(choice, time, 16 * (uint64_t)random_below(&seed, 4), random_below(&seed, 3),
                     1);
            else if (choice == SITES)
                lose_one(time);
            else if (choice % 2)
                BEGIN(time, "own", .begin.is_scope = is_scope, .begin.origin = origin);
            else
                END_AS(time, "own", .end.is_scope = is_scope, .end.origin = origin);
        }
        finish(300000);
        assert_int_equal(trace.totals.events, fired);
        assert_in_range(trace.totals.filtered, 0, fired);
        assert_int_equal(trace.totals.capped, 0);
    }
}

static void route(struct table *keys, const struct table *threads, enum event_kind kind,
                  uint64_t time, uint32_t thread)
{
    struct event event = {.kind = kind, .thread = thread, .time = time, .async.name = TEXT("read")};

    shared_keys_route(keys, threads, &event);
    trace_add(event);
}

TEST(an_end_of_a_shared_key_goes_to_its_own_process_or_else_the_latest_to_begin)
{
    struct table keys = {0}, threads = {0};

    trace_start(NULL);
    for (uint32_t task = 1; task <= 4; task++) {
        add_thread(task, task);
        table_add_new(&threads, sizeof(struct table_node), &task, sizeof task);
    }
    for (uint32_t task = 1; task <= 3; task++)
        route(&keys, &threads, EVENT_ASYNC_BEGIN, 10 * (uint64_t)task, task);
    route(&keys, &threads, EVENT_ASYNC_END, 40, 2);
    route(&keys, &threads, EVENT_ASYNC_END, 55, 4);
    finish(60);
    table_free(&keys);
    table_free(&threads);
    assert_string_equal(trace.log,
                        "0 read 20..40 self=20 id=0 tid=2\n0 read 30..55 self=25 id=0 tid=3\n"
                        "0 read 10..60 id=0 (no end)\n");
}

static const char *spell_lock(uint64_t first, uint64_t type, uint64_t mode)
{
    static char buffer[NAME_MAX_BYTES + 1];
    const uint64_t numbers[PG_LOCK_FIELDS] = {first, 22, 33, 44, type, mode};
    struct probe_value fields[PG_LOCK_FIELDS];

    for (size_t i = 0; i < PG_LOCK_FIELDS; i++)
        fields[i] = (struct probe_value){.present = true, .type = VALUE_INT, .number = numbers[i]};
    pg_lock_spell(fields, buffer);
    buffer[fields->string.size] = 0;
    return buffer;
}

TEST(a_lock_of_postgres_reads_as_in_its_log)
{
    assert_string_equal(spell_lock(1527, 5, 5), "ShareLock on transaction 1527");
    assert_string_equal(spell_lock(UINT64_MAX, 0, 8),
                        "AccessExclusiveLock on relation 22 of database 4294967295");
    assert_string_equal(spell_lock(11, 99, 99), "an unknown lock on the tag [11,22,33,44]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_end_finds_its_own_level_of_a_recursion),
        cmocka_unit_test(any_probe_from_higher_on_the_stack_reveals_a_missing_end),
        cmocka_unit_test(spans_that_cross_are_flagged_and_spare_the_one_around_them),
        cmocka_unit_test(floating_arguments),
        cmocka_unit_test(any_order_nests_and_counts_each_probe_hit_once),
        cmocka_unit_test(
            an_end_of_a_shared_key_goes_to_its_own_process_or_else_the_latest_to_begin),
        cmocka_unit_test(a_lock_of_postgres_reads_as_in_its_log),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
