/* Telling a missing plain end from a helper that leaves a span open on purpose. */
#include "tests/unit/support/trace.h"

/* f() begins a span, g() begins another, and f() ends one. */
static void raise_doubt(uint64_t time)
{
    BEGIN(time, "f", .begin.origin = F);
    BEGIN(time + 10, "g", .begin.origin = G);
    END(time + 20, .end.origin = F);
}

static void exit_at(uint64_t time)
{
    FIRE(THREAD_EXIT, time);
    trace_finish(time);
}

TEST(the_exit_of_the_thread_shows_a_missing_end)
{
    trace_start(NULL);
    BEGIN(5, "main", .begin.origin = MAIN);
    raise_doubt(10);
    END(50, .end.origin = MAIN);
    exit_at(60);
    assert_string_equal(trace.log,
                        "3 g 20..29 (no end)\n2 f 10..30 self=20\n1 main 5..50 self=25\n");
}

TEST(the_end_of_a_scope_shows_a_missing_end)
{
    trace_start(NULL);
    ENTER(5, "main", MAIN);
    raise_doubt(10);
    LEAVE(50, "main", MAIN);
    trace_finish(60);
    assert_string_equal(trace.log,
                        "3 g 20..29 (no end)\n2 f 10..30 self=20\n1 main 5..50 self=25\n");
}

TEST(two_spans_from_one_function_do_not_hide_a_missing_end)
{
    for (uint32_t caller = MAIN; caller <= F; caller++) {
        trace_start(NULL);
        BEGIN(1, "outer", .begin.origin = caller);
        BEGIN(5, "inner", .begin.origin = caller);
        raise_doubt(10);
        END(40, .end.origin = caller);
        END(50, .end.origin = caller);
        exit_at(60);
        assert_string_equal(trace.log, "4 g 20..29 (no end)\n"
                                       "3 f 10..30 self=20\n"
                                       "2 inner 5..40 self=15\n"
                                       "1 outer 1..50 self=14\n");
    }
}

TEST(a_faulty_loop_keeps_its_own_spans)
{
    for (uint64_t rounds = 2; rounds <= 20000; rounds *= 100) {
        trace_start(NULL);
        for (uint64_t i = 0; i < rounds; i++)
            raise_doubt(100 * i + 10);
        exit_at(100 * rounds);
        assert_int_equal(count_of(trace.log, "self=20\n"), rounds);
        assert_int_equal(trace.totals.incomplete, rounds);
    }
}

TEST(a_known_fault_is_not_waited_for_again)
{
    trace_start(NULL);
    for (uint64_t i = 0; i < 2000; i++)
        raise_doubt(100 * i + 10);
    assert_int_equal(pipeline_totals(trace.pipeline)->spans, 2 * 1999);
    trace_finish(200000);
}

TEST(a_helper_may_leave_a_span_open)
{
    trace_start(NULL);
    BEGIN(5, "main", .begin.origin = MAIN);
    raise_doubt(10);
    LOG(35, "held");
    END(40, .end.origin = F);
    assert_int_equal(pipeline_totals(trace.pipeline)->spans, 2);
    exit_at(60);
    assert_string_equal(trace.log, "3 g 20..30 self=10\n"
                                   "log[tracebpf] at 35 text=held\n"
                                   "2 f 10..40 self=20\n"
                                   "1 main 5..60 (no end)\n");
}

TEST(recursion_is_not_taken_for_a_faulty_loop)
{
    trace_start(NULL);
    raise_doubt(10);
    raise_doubt(40);
    END(70, .end.origin = F);
    END(80, .end.origin = F);
    exit_at(90);
    assert_string_equal(trace.log, "2 g 20..30 self=10\n"
                                   "3 g 50..60 self=10\n"
                                   "2 f 40..70 self=20\n"
                                   "1 f 10..80 self=30\n");
}

TEST(without_evidence_neither_span_is_trusted)
{
    trace_start(NULL);
    raise_doubt(10);
    trace_finish(50);
    assert_string_equal(trace.log, "2 g 20..30 (no end)\n1 f 10..50 (no end)\n");
}

TEST(the_wait_is_bounded)
{
    trace_start(NULL);
    raise_doubt(10);
    for (uint64_t i = 0; i < 5000; i++)
        INSTANT(100 + i, "tick");
    assert_int_equal(pipeline_totals(trace.pipeline)->spans, 1);
    trace_finish(6000);
    assert_int_equal(count_of(trace.log, "tick"), 5000);
}

struct program {
    uint64_t seed, time;
    bool helpers;
    bool anonymous; /* hides which function fired, which leaves only plain nesting */
    unsigned spans, faulty;
};

static uint32_t origin_of(struct program *program, uint32_t function, uint32_t helper)
{
    bool delegates = random_below(&program->seed, 3) == 0 && program->helpers;

    return program->anonymous ? 0 : delegates ? helper : function;
}

static void call(struct program *program, unsigned depth)
{
    const char *name = random_below(&program->seed, 2) ? "a" : "b";
    uint32_t function = MAIN + random_below(&program->seed, 3);
    bool scoped = random_below(&program->seed, 6) == 0;
    uint32_t opener = origin_of(program, function, OPENER);
    uint32_t closer = origin_of(program, function, MAIN + random_below(&program->seed, CLOSER));

    BEGIN(program->time += 10, name, .begin.is_scope = scoped,
          .begin.origin = scoped ? function : opener);
    if (!scoped && ++program->spans == program->faulty)
        BEGIN(program->time += 10, "faulty", .begin.origin = OPENER);
    while (depth < 6 && random_below(&program->seed, 5) < 3)
        call(program, depth + 1);
    END(program->time += 10, .end.is_scope = scoped, .end.origin = scoped ? function : closer);
}

static void run(struct program program)
{
    trace_start(NULL);
    for (int i = 0; i < 3; i++)
        call(&program, 1);
    exit_at(program.time + 10);
}

TEST(correct_programs_with_helpers_are_never_misjudged)
{
    for (uint64_t seed = 1; seed <= 300; seed++) {
        run((struct program){.seed = seed, .helpers = true, .anonymous = true});
        char *plain = strdup(trace.log);

        run((struct program){.seed = seed, .helpers = true});
        if (trace.totals.incomplete || strcmp(trace.log, plain) != 0)
            fail_msg("seed %" PRIu64, seed);
        free(plain);
    }
}

TEST(one_missing_end_spoils_no_other_span)
{
    for (uint64_t seed = 1; seed <= 300; seed++) {
        run((struct program){.seed = seed, .faulty = 1 + seed % 8});
        if (trace.totals.incomplete != count_of(trace.rows, "faulty count=0") ||
            strstr(trace.rows, "faulty count=1"))
            fail_msg("seed %" PRIu64 ":\n%s", seed, trace.log);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_exit_of_the_thread_shows_a_missing_end),
        cmocka_unit_test(the_end_of_a_scope_shows_a_missing_end),
        cmocka_unit_test(two_spans_from_one_function_do_not_hide_a_missing_end),
        cmocka_unit_test(a_faulty_loop_keeps_its_own_spans),
        cmocka_unit_test(a_known_fault_is_not_waited_for_again),
        cmocka_unit_test(a_helper_may_leave_a_span_open),
        cmocka_unit_test(recursion_is_not_taken_for_a_faulty_loop),
        cmocka_unit_test(without_evidence_neither_span_is_trusted),
        cmocka_unit_test(the_wait_is_bounded),
        cmocka_unit_test(correct_programs_with_helpers_are_never_misjudged),
        cmocka_unit_test(one_missing_end_spoils_no_other_span),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
