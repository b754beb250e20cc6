#include "loader/probes/diagnostics.h"

#include "loader/probes/specs/nearest.h"
#include "loader/probes/specs/patterns.h"
#include "loader/probes/specs/presets.h"

#include <stdio.h>

#define LINE_SIZE 800

static bool has_seen_provider(const struct site_registry *registry, const char *provider)
{
    size_t size = strlen(provider);

    TABLE_EACH (&registry->seen, struct seen_probe, seen) {
        if (strncmp(seen->name, provider, size) == 0 && seen->name[size] == ':')
            return true;
    }
    return false;
}

static bool is_known(const struct site_registry *registry, const struct hook *hook)
{
    return registry->found[hook->number] ||
           registry_has_seen(registry, hook->rule->provider, hook->probe);
}

/* Versions of a program differ in their probes, so a preset needs only one whole spec. */
static bool has_whole_rule(const struct site_registry *registry, const struct rules *rules,
                           const char *preset)
{
    for (const struct rule *rule = rules->first; rule; rule = rule->next) {
        size_t known = 0;

        for (size_t i = 0; rule->preset == preset && i < rule->hook_count; i++)
            known += registry_has_seen(registry, rule->provider, rule->hooks[i].probe) ||
                     (rules == registry->rules && registry->found[rule->hooks[i].number]);
        if (known == rule->hook_count)
            return true;
    }
    return false;
}

static void explain_unknown(const struct site_registry *registry, const struct hook *hook,
                            enum log_level level, const char *unfit_preset)
{
    char wanted[2 * (MAX_WORD + 1)];
    char preset[256] = "";
    struct nearest nearest = {.wanted = wanted};

    snprintf(wanted, sizeof wanted, "%s:%s", hook->rule->provider, hook->probe);
    if (unfit_preset)
        snprintf(preset, sizeof preset, "the preset %s does not fit: ", unfit_preset);
    TABLE_EACH (&registry->seen, struct seen_probe, seen)
        nearest_offer(&nearest, seen->name);
    if (nearest.names[0])
        log_line(level, "%sthe target has no probe %s; the nearest are %s", preset, wanted,
                 nearest_list(&nearest).text);
    else
        log_line(level,
                 "%sthe target has no probe %s, nor any other provider's; it may have been built "
                 "without them (look for --enable-dtrace or --with-dtrace)",
                 preset, wanted);
}

static bool is_built_in(const char *name)
{
    const struct preset *preset = presets;

    while (preset->name && preset->name != name)
        preset++;
    return preset->name != NULL;
}

/* What a user's own preset lacks may be a typing error, and so is worth a warning. */
static bool is_excused(const struct site_registry *registry, const char *preset,
                       enum log_level level)
{
    return preset && (level == LEVEL_ERROR || is_built_in(preset)) &&
           has_whole_rule(registry, registry->rules, preset);
}

bool advise_unknown(struct site_registry *registry, enum log_level level, bool is_final)
{
    const char *told = NULL;
    bool all_known = true;

    if (!registry->rules)
        return true;
    pthread_mutex_lock(&registry->lock);
    EACH_HOOK (registry->rules, hook) {
        const char *preset = hook->rule->preset;

        if (is_known(registry, hook) ||
            (!is_final && !has_seen_provider(registry, hook->rule->provider)) ||
            (preset && preset == told) || is_excused(registry, preset, level))
            continue;
        told = preset && !has_whole_rule(registry, registry->rules, preset) ? preset : NULL;
        explain_unknown(registry, hook, level, told);
        all_known = false;
    }
    pthread_mutex_unlock(&registry->lock);
    return (!is_final || patterns_advise(registry->rules->functions, level)) && all_known;
}

struct fitting advise_presets(struct site_registry *registry)
{
    struct fitting fitting = {""};
    struct spec_error error;

    pthread_mutex_lock(&registry->lock);
    for (const struct preset *preset = presets; registry->seen.first && preset->name; preset++) {
        struct rules rules = {0};
        size_t used = strlen(fitting.text);

        if (rules_add_file(&rules, text_of(preset->text), preset->name, &error) &&
            has_whole_rule(registry, &rules, preset->name))
            snprintf(fitting.text + used, sizeof fitting.text - used, "%s--preset %s%s",
                     used ? ", " : "", preset->name, rules.first->hot ? " (hot)" : "");
        rules_free(&rules);
    }
    pthread_mutex_unlock(&registry->lock);
    return fitting;
}

void advise_alternatives(struct site_registry *registry)
{
    struct fitting fitting = advise_presets(registry);

    if (*fitting.text)
        log_warn("the target has probes of its own; trace them with %s", fitting.text);
}

void advise_unfired(struct site_registry *registry, uint64_t time, struct batch *batch)
{
    char line[LINE_SIZE] = "";
    const char *provider = "";
    size_t unlisted = 0;

    if (!registry->rules)
        return;
    pthread_mutex_lock(&registry->lock);
    EACH_HOOK (registry->rules, hook) {
        size_t used = strlen(line);

        if (hook->role == ROLE_SILENT || !registry->found[hook->number] ||
            registry->fired[hook->number])
            continue;
        if (used + 2 * (size_t)(MAX_WORD + 2) > sizeof line) {
            unlisted++;
            continue;
        }
        bool is_new = strcmp(provider, hook->rule->provider) != 0;
        provider = hook->rule->provider;
        snprintf(line + used, sizeof line - used, "%s%s%s%s", used ? ", " : "",
                 is_new ? provider : "", is_new ? ":" : "", hook->probe);
    }
    pthread_mutex_unlock(&registry->lock);
    if (*line)
        batch_add_copy(batch, &(struct event){.kind = EVENT_UNFIRED,
                                              .time = time,
                                              .unfired = {text_of(line), unlisted}});
}

void advise_at_end(struct site_registry *registry, bool wants_alternatives)
{
    advise_unknown(registry, LEVEL_WARN, true);
    if (wants_alternatives)
        advise_alternatives(registry);
}
