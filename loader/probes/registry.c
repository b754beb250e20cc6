#include "loader/probes/registry.h"

#include "lib/base/nearest.h"
#include "lib/base/units.h"
#include "loader/probes/specs/rules.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_MARKER_BYTES (256 * MIB)
#define MAX_SEEN 16384
#define LINE_SIZE 800

/* The caller holds the lock. */
static bool registry_has_seen(const struct site_registry *registry, const char *provider,
                              const char *probe)
{
    struct string name = string_format("%s:%s", provider, probe);

    return table_find(&registry->seen, name.text, strlen(name.text) + 1) != NULL;
}

void registry_add_probes(struct site_registry *registry, const struct usdt_probes *usdt)
{
    pthread_mutex_lock(&registry->lock);
    for (size_t i = 0; i < usdt->probe_count; i++) {
        struct string name = string_format("%s:%s", usdt->probes[i].provider, usdt->probes[i].name);

        table_get(&registry->seen, MAX_SEEN, sizeof(struct seen_probe), name.text,
                  strlen(name.text) + 1);
    }
    pthread_mutex_unlock(&registry->lock);
}

uint16_t registry_add_module(struct site_registry *registry)
{
    for (uint16_t id = 1; id < MAX_MODULES; id++) {
        struct registered_module *module = &registry->modules[id];

        if (module->used_until)
            continue;
        memset(module->numbers, 0, sizeof module->numbers);
        module->used_until = UINT64_MAX;
        registry->highest_module = later(registry->highest_module, id);
        return id;
    }
    return 0;
}

void registry_retire_module(struct site_registry *registry, uint16_t module, uint64_t time)
{
    registry->retired_count++;
    registry->modules[module].used_until = time;
}

bool registry_free_retired(struct site_registry *registry, uint64_t time)
{
    bool has_freed = false;

    for (size_t id = 1; registry->retired_count && id <= registry->highest_module; id++) {
        uint64_t used_until = registry->modules[id].used_until;

        if (!used_until || used_until >= time)
            continue;
        registry->marker_bytes -= registry->markers[id].bytes;
        source_sites_free(&registry->markers[id]);
        registry->markers[id] = (struct source_sites){0};
        registry->modules[id].used_until = 0;
        registry->retired_count--;
        has_freed = true;
    }
    return has_freed;
}

/* Takes the first run of numbers, from `*first` on and below `limit`, that no module has. */
static bool take_numbers(struct site_registry *registry, uint16_t module, enum numbering numbering,
                         size_t count, uint32_t limit, uint32_t *first)
{
    for (bool has_moved = count; has_moved;) {
        has_moved = false;
        for (size_t id = 1; id <= registry->highest_module; id++) {
            const struct registered_module *other = &registry->modules[id];
            uint32_t from = other->numbers[numbering].first;
            uint32_t end = from + other->numbers[numbering].count;

            if (other->used_until && from < *first + count && end > *first) {
                *first = end;
                has_moved = true;
            }
        }
    }
    if (*first + count > limit)
        return false;
    registry->modules[module].numbers[numbering].first = *first;
    registry->modules[module].numbers[numbering].count = (uint32_t)count;
    return true;
}

int registry_add_specs(struct site_registry *registry, uint16_t module, uint32_t count,
                       uint32_t *first)
{
    *first = 1; /* 0 is for sites that have no arguments */
    return take_numbers(registry, module, NUMBERS_OF_SPECS, count, MAX_USDT_SPECS, first) ? 0
                                                                                          : -E2BIG;
}

int registry_add_sites(struct site_registry *registry, uint16_t module,
                       const struct usdt_probes *usdt, uint32_t *first)
{
    *first = 0;
    if (!take_numbers(registry, module, NUMBERS_OF_SITES, usdt->count, MAX_REGISTERED_SITES, first))
        return -E2BIG;
    /* It never moves, so it needs no lock; pages that stay untouched cost nothing. */
    if (usdt->count && !registry->sites &&
        !(registry->sites = calloc(MAX_REGISTERED_SITES, sizeof *registry->sites)))
        return -ENOMEM;
    for (size_t i = 0; i < usdt->count; i++) {
        registry->sites[*first + i] = usdt->sites[i].meaning;
        registry->found[usdt->sites[i].meaning.hook->number] = true;
    }
    registry->site_count = later(registry->site_count, *first + usdt->count);
    return 0;
}

const struct site_meaning *registry_site(const struct site_registry *registry, uint32_t number)
{
    return number < registry->site_count ? &registry->sites[number] : NULL;
}

int registry_add_markers(struct site_registry *registry, uint16_t module,
                         struct source_sites *table)
{
    if (registry->marker_bytes + table->bytes > MAX_MARKER_BYTES)
        return -E2BIG;
    registry->marker_bytes += table->bytes;
    registry->markers[module] = *table;
    *table = (struct source_sites){0};
    return 0;
}

bool registry_has_given_up(const struct site_registry *registry, const struct site_meaning *site,
                           size_t count)
{
    for (size_t i = 0; site->call.name && i < count; i++) {
        if (strcmp(site->call.name, registry->given_up[i].name) == 0)
            return true;
    }
    return false;
}

void registry_free(struct site_registry *registry)
{
    for (size_t i = 0; i < MAX_MODULES; i++)
        source_sites_free(&registry->markers[i]);
    table_free(&registry->seen);
    free(registry->sites);
    registry->sites = NULL;
    registry->site_count = 0;
}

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
    struct string wanted = string_format("%s:%s", hook->rule->provider, hook->probe);
    char preset[256] = "";
    struct nearest nearest = {.wanted = wanted.text};

    if (unfit_preset)
        string_append(preset, "the preset %s does not fit: ", unfit_preset);
    TABLE_EACH (&registry->seen, struct seen_probe, seen)
        nearest_add(&nearest, seen->name);
    if (strcmp(wanted.text, "python:function__entry") == 0)
        log_line(level,
                 "%sthe target has no probe %s, which needs --with-dtrace and Python before 3.12; "
                 "from 3.12, run the program with `python -m tracebpf`",
                 preset, wanted.text);
    else if (nearest.names[0])
        log_line(level, "%sthe target has no probe %s; the nearest are %s", preset, wanted.text,
                 nearest_list(&nearest).text);
    else
        log_line(level,
                 "%sthe target has no probe %s, nor any other provider's; it may have been built "
                 "without them (look for --enable-dtrace or --with-dtrace)",
                 preset, wanted.text);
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

bool diagnose_unknown_probes(struct site_registry *registry, enum log_level level, bool is_final)
{
    const char *warned = NULL;
    bool all_known = true;

    if (!registry->rules)
        return true;
    pthread_mutex_lock(&registry->lock);
    EACH_HOOK (registry->rules, hook) {
        const char *preset = hook->rule->preset;

        if (is_known(registry, hook) ||
            (!is_final && !has_seen_provider(registry, hook->rule->provider)) ||
            (preset && preset == warned) || is_excused(registry, preset, level))
            continue;
        warned = preset && !has_whole_rule(registry, registry->rules, preset) ? preset : NULL;
        explain_unknown(registry, hook, level, warned);
        all_known = false;
    }
    pthread_mutex_unlock(&registry->lock);
    return (!is_final || patterns_diagnose(registry->rules->functions, level)) && all_known;
}

struct string find_fitting_presets(struct site_registry *registry)
{
    struct string fitting = {""};
    struct spec_error error;

    pthread_mutex_lock(&registry->lock);
    for (const struct preset *preset = presets; registry->seen.first && preset->name; preset++) {
        struct rules rules = {0};

        if (rules_add_file(&rules, text_of(preset->text), preset->name, &error) &&
            has_whole_rule(registry, &rules, preset->name))
            string_append(fitting.text, "%s--preset %s%s", *fitting.text ? ", " : "", preset->name,
                          rules.first->hot ? " (hot)" : "");
        rules_free(&rules);
    }
    pthread_mutex_unlock(&registry->lock);
    return fitting;
}

void suggest_presets(struct site_registry *registry)
{
    struct string fitting = find_fitting_presets(registry);

    if (*fitting.text)
        log_warn("the target has probes of its own; trace them with %s", fitting.text);
}

void add_unfired_probes(struct site_registry *registry, uint64_t time, struct batch *batch)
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
        batch_add_copy(batch, &EVENT(EVENT_UNFIRED, 0, time, .unfired = {text_of(line), unlisted}));
}
