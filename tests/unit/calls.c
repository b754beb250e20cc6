/* Pairing the entries and exits of calls. */
#include "loader/sources/usdt/translate.h"

#include "tests/unit/support/test.h"

#define CALLER 0x1234

static const struct rule rule;
static const struct hook hook = {.rule = &rule};
static const struct site_meaning entry = {
    .hook = &hook, .framed = true, .call = {.name = "f", .roles = CALL_ENTER, .condition = ALWAYS}};
static const struct usdt_span open_call[] = {{&entry, 1000, CALLER}};

static struct call_step leave(struct call_site site, uint64_t stack, uint64_t caller,
                              uint64_t decider)
{
    struct call_state state = {.highest = 1000};
    struct probe_hit_record record = {.head.value = stack, .values = {caller, decider, 500}};

    return calls_exit(&state, open_call, 1, &site, &record);
}

#ifdef __x86_64__
/* The processor is the oracle: each setCC has the number of its jump. */
#define SET(code) ".byte 0x0f, 0x90 + " #code ", 0xc0; mov %%al, " #code "(%[results]);"

static uint64_t compare(int64_t a, int64_t b, uint8_t results[16])
{
    uint64_t flags;

    /* clang-format off */
    __asm__ volatile("lea -128(%%rsp), %%rsp; cmp %[b], %[a]; pushf; pop %[flags];"
                     "lea 128(%%rsp), %%rsp;"
                     SET(0) SET(1) SET(2) SET(3) SET(4) SET(5) SET(6) SET(7)
                     SET(8) SET(9) SET(10) SET(11) SET(12) SET(13) SET(14) SET(15)
                     : [flags] "=&r"(flags)
                     : [a] "r"(a), [b] "r"(b), [results] "r"(results)
                     : "rax", "cc", "memory");
    /* clang-format on */
    return flags;
}
#endif

TEST(a_conditional_jump_leaves_when_the_processor_takes_it)
{
#ifdef __x86_64__
    const int64_t numbers[] = {0, 1, 3, -1, INT64_MIN, INT64_MAX};
    uint8_t taken[16] = {0};

    for (size_t pair = 0; pair < 36; pair++) {
        uint64_t flags = compare(numbers[pair / 6], numbers[pair % 6], taken);

        for (uint8_t condition = 0; condition < 16; condition++) {
            struct call_site site = {.roles = CALL_LEAVE, .condition = condition};
            assert_int_equal(leave(site, 1000, CALLER, flags).ended, taken[condition]);
        }
    }
#else
    skip();
#endif
}

TEST(a_pointer_leaves_only_outside_the_function)
{
    struct call_site site = {.roles = CALL_SWITCH, .condition = ALWAYS, .before = 20, .after = 30};

    assert_int_equal(leave(site, 1000, CALLER, 479).ended, 1);
    assert_int_equal(leave(site, 1000, CALLER, 480).ended, 0);
    assert_int_equal(leave(site, 1000, CALLER, 529).ended, 0);
    assert_int_equal(leave(site, 1000, CALLER, 530).ended, 1);
}

TEST(a_shared_return_ends_no_other_call)
{
    struct call_site site = {.roles = CALL_RETURN, .condition = ALWAYS};
    struct call_step inner = leave(site, 900, CALLER, 0);
    struct call_step successor = leave(site, 1000, CALLER + 5, 0);

    assert_true(inner.kept == 1 && !inner.ended && !inner.ends_unseen);
    assert_true(successor.kept == 0 && !successor.ended && !successor.ends_unseen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_conditional_jump_leaves_when_the_processor_takes_it),
        cmocka_unit_test(a_pointer_leaves_only_outside_the_function),
        cmocka_unit_test(a_shared_return_ends_no_other_call),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
