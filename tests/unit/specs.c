/* The syntax of specs, and the presets. */
#include "lib/base/nearest.h"
#include "loader/probes/specs/rules.h"
#include "tests/unit/support/test.h"

TEST(a_span_is_named_by_what_its_probes_share)
{
    const char *const examples[][2] = {
        {"p:query__start,query__done", "query"},
        {"p:gc__entry,gc__end", "gc"},
        {"p:start,stop", "start"},
        {"p:a__b__start,a__b__x|a__c", "a"},
        {"p:job,job_end", "job"},
        {"p:tick with=other", "tick"},
    };
    struct spec_error error;

    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct rules rules = {0};

        assert_true(rules_add(&rules, text_of(examples[i][0]), NULL, &error));
        assert_string_equal(rules.first->name, examples[i][1]);
        assert_string_equal(rules.first->group, "p");
        rules_free(&rules);
    }
}

/* A caret in each example marks the fault. */
TEST(an_error_points_at_its_column)
{
    const char *const examples[][2] = {
        {"^", "a provider"},
        {"p^", "':'"},
        {"^tracebpf:begin,end", "always traced"},
        {"p:^", "name of a probe"},
        {"p:a,^", "name of a probe"},
        {"p:a,^p:b", "provider once"},
        {"p:a,^a", "already uses"},
        {"p:a ^b", "an end probe"},
        {"p:a,b^,c", "name="},
        {"p:a(x^)", "'='"},
        {"p:a(x=^arg12)", "arg0 to arg11"},
        {"p:a(x=^int(arg0))", "str(argN)"},
        {"p:a(x=str(arg0,^5))", "an argument"},
        {"p:a(x=ptr(arg0^,arg1))", "')'"},
        {"p:a(x=arg0^", "',' or ')'"},
        {"p:a(x=arg0, ^x=arg1)", "already gives"},
        {"p:a(x=\"y)^", "closing quote"},
        {"p:a(a=str(arg0),b=str(arg0),c=str(arg0),d=str(arg0),^e=str(arg0))", "4 strings"},
        {"p:a|b|c|d|e|f|g|h|^i", "8 probes"},
        {"p:a name=^", "a value"},
        {"p:a name=x ^name=y", "twice"},
        {"p:a,b name=\"x {^y}\"", "a does not give"},
        {"p:a,b name=x^{y", "has no '}'"},
        {"p:a(k=arg0),b key={^k}", "b does not give"},
        {"p:a(n=arg0),b key=1 name={^n}", "b does not give"},
        {"p:a key=^1", "needs a begin and an end"},
        {"p:a,b shared^", "needs a key"},
        {"p:a inner=x^", "without a key"},
        {"p:call(f) ^hot", "only a plain name="},
        {"p:a,b ^for-next", "without an end"},
        {"p:a,b\np:c,^b", "serves one spec"},
    };

    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        const char *marked = examples[i][0];
        int offset = (int)strcspn(marked, "^");
        struct rules rules = {0};
        struct spec_error error;
        char spec[128];

        snprintf(spec, sizeof spec, "%.*s%s", offset, marked, marked + offset + 1);
        if ((*spec ? rules_add_file : rules_add)(&rules, text_of(spec), NULL, &error) ||
            error.offset != (size_t)offset)
            fail_msg("%s: at %zu, %s", marked, error.offset, error.message);
        assert_contains(error.message, examples[i][1]);
        rules_free(&rules);
    }
}

TEST(all_presets_go_together_and_may_be_repeated)
{
    struct rules rules = {0};
    struct spec_error error;
    size_t hooks[2] = {0};

    for (size_t round = 0; round < COUNT_OF(hooks); round++) {
        for (const struct preset *preset = presets; preset->name; preset++) {
            if (!rules_add_file(&rules, text_of(preset->text), preset->name, &error))
                fail_msg("%s: %s", preset->name, error.message);
        }
        EACH_HOOK (&rules, hook)
            hooks[round]++;
    }
    assert_int_equal(hooks[0], hooks[1]);
    for (const struct rule *rule = rules.calls; rule; rule = rule->next)
        hooks[0] += rule->hook_count;
    assert_int_equal(rules.hooks_numbered, 2 * hooks[0]);
    for (const struct rule *rule = rules.first; rule; rule = rule->next)
        assert_int_equal(rule->hot, strchr(rule->preset, '-') != NULL);
    rules_free(&rules);
}

TEST(the_nearest_names_come_first)
{
    const char *const names[] = {"wal", "quest", "query__plan", "query__done", "xyz"};
    struct nearest nearest = {.wanted = "query_done"};

    assert_string_equal(nearest_list(&nearest).text, "");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        nearest_add(&nearest, names[i]);
    assert_string_equal(nearest_list(&nearest).text, "query__done, query__plan, quest");
}

TEST(a_spec_without_a_condition_replaces_those_with_one)
{
    struct rules rules = {0};
    struct spec_error error;

    assert_true(rules_add_file(&rules, TEXT("p:a,b\np:a,b if=new\np:a,b if=newer"), "", &error));
    assert_string_equal(rules.first->next->next->symbol, "newer");
    assert_true(rules_add(&rules, TEXT("p:a,b name=mine"), NULL, &error));
    assert_string_equal(rules.first->name, "mine");
    assert_null(rules.first->next);
    rules_free(&rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_span_is_named_by_what_its_probes_share),
        cmocka_unit_test(an_error_points_at_its_column),
        cmocka_unit_test(all_presets_go_together_and_may_be_repeated),
        cmocka_unit_test(the_nearest_names_come_first),
        cmocka_unit_test(a_spec_without_a_condition_replaces_those_with_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
