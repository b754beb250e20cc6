/* Any bytes as a preset: an error must point into them, and a rule must be safe to use. */
#include "loader/sources/usdt/translate.h"
#include "tests/unit/support/checks.h"

static void check_hook(const struct hook *hook)
{
    const struct rule *rule = hook->rule;
    struct probe_hit_record record = {.values = {1, 2, 3, 4, 5, 6, 7, UINT64_MAX}};
    struct values values;
    struct rendering buffer;
    uint8_t cuts = 0;
    size_t strings = 0;

    REQUIRE(hook->number < MAX_HOOKS && *hook->probe && *rule->name && *rule->group);
    for (size_t i = 0; i < hook->binding_count; i++) {
        const struct binding *binding = &hook->bindings[i];

        REQUIRE(binding->argument < MAX_PROBE_ARGUMENTS && binding->length < MAX_PROBE_ARGUMENTS);
        strings += binding->type == FIELD_STRING || binding->type == FIELD_COUNTED;
    }
    REQUIRE(strings <= MAX_STRING_FIELDS);
    REQUIRE(!*rule->key || hook->names || hook->role == ROLE_SILENT);
    values_read(&values, &(struct site_meaning){.hook = hook}, &record, sizeof record, false);
    REQUIRE(values_render(&values, rule->name, NAME_MAX_BYTES, &buffer, &cuts).size <=
            NAME_MAX_BYTES);
    REQUIRE(values_render(&values, rule->key, TEXT_MAX_BYTES, &buffer, &cuts).size <=
            TEXT_MAX_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rules rules = {0};
    struct spec_error error;

    if (!rules_add_file(&rules, (struct text){(const char *)data, size}, "fuzz", &error))
        REQUIRE(error.offset <= size && *error.message);
    EACH_HOOK (&rules, hook) {
        REQUIRE(rule_hook(hook->rule, hook->rule->provider, hook->probe) == hook);
        check_hook(hook);
    }
    rules_free(&rules);
    return 0;
}
