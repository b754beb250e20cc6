#include "loader/probes/specs/rules.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

const struct hook *rule_hook(const struct rule *rule, const char *provider, const char *probe)
{
    for (size_t i = 0; i < rule->hook_count; i++) {
        if (strcmp(rule->hooks[i].probe, probe) == 0 && strcmp(rule->provider, provider) == 0)
            return &rule->hooks[i];
    }
    return NULL;
}

const struct hook *rules_find(const struct rules *rules, const char *provider, const char *probe)
{
    const struct hook *hook = NULL;

    for (const struct rule *rule = rules ? rules->first : NULL; rule && !hook; rule = rule->next)
        hook = rule_hook(rule, provider, probe);
    return hook;
}

const struct binding *hook_binding(const struct hook *hook, struct text key)
{
    for (size_t i = 0; i < hook->binding_count; i++) {
        if (text_equal(text_of(hook->bindings[i].key), key))
            return &hook->bindings[i];
    }
    return NULL;
}

struct text template_next(const char **cursor, bool *is_key)
{
    *is_key = **cursor == '{';
    const char *start = *cursor + *is_key;
    size_t size = strcspn(start, *is_key ? "}" : "{");

    *cursor = start + size + (*is_key && start[size]);
    return (struct text){start, size};
}

static bool starts_alike(const struct rule *old, const struct rule *rule)
{
    return strcmp(old->provider, rule->provider) == 0 &&
           strcmp(old->function, rule->function) == 0 &&
           strcmp(old->hooks[0].probe, rule->hooks[0].probe) == 0;
}

static bool is_replaced_by(const struct rule *old, const struct rule *rule)
{
    return starts_alike(old, rule) && (!*rule->symbol || strcmp(old->symbol, rule->symbol) == 0);
}

/* A probe fires once, and so has one meaning. */
static bool check_shared(const struct rules *rules, const struct rule *rule,
                         struct spec_error *error)
{
    for (const struct hook *hook = rule->hooks; hook < rule->hooks + rule->hook_count; hook++) {
        const struct hook *used = rules_find(rules, rule->provider, hook->probe);

        if (used && !starts_alike(used->rule, rule)) {
            error->offset = hook->column;
            snprintf(error->message, sizeof error->message,
                     "the spec that starts with %s already uses this probe; a probe serves one "
                     "spec, so join them as A|B,END",
                     used->rule->hooks[0].probe);
            return false;
        }
    }
    return true;
}

static void append(struct rules *rules, struct rule *rule)
{
    struct rule **slot = *rule->function ? &rules->calls : &rules->first;

    while (*slot) {
        struct rule *old = *slot;

        if (is_replaced_by(old, rule)) {
            *slot = old->next;
            free(old);
        } else {
            slot = &old->next;
        }
    }
    for (size_t i = 0; i < rule->hook_count; i++)
        rule->hooks[i].number = rules->hooks_numbered++;
    *slot = rule;
}

bool rules_add(struct rules *rules, struct text spec, const char *preset, struct spec_error *error)
{
    bool fits = rules->hooks_numbered + MAX_RULE_HOOKS <= MAX_HOOKS;
    struct rule *rule = fits ? calloc(1, sizeof *rule) : NULL;

    *error = (struct spec_error){0, "too many specs; together they may name about 4,000 probes"};
    if (!rule || !rule_parse(rule, spec, error) || !check_shared(rules, rule, error)) {
        free(rule);
        return false;
    }
    rule->preset = preset;
    append(rules, rule);
    return true;
}

static size_t line_end(struct text file, size_t at)
{
    const char *end = memchr(file.data + at, '\n', file.size - at);

    return end ? (size_t)(end - file.data) : file.size;
}

static bool has_spec(struct text file, size_t at)
{
    size_t end = line_end(file, at);

    while (at < end && isspace((unsigned char)file.data[at]))
        at++;
    return at < end && file.data[at] != '#';
}

bool rules_add_file(struct rules *rules, struct text file, const char *preset,
                    struct spec_error *error)
{
    for (size_t at = 0, end; at < file.size; at = end + 1) {
        end = line_end(file, at);
        if (!has_spec(file, at))
            continue;
        while (end + 1 < file.size && isblank((unsigned char)file.data[end + 1]) &&
               has_spec(file, end + 1))
            end = line_end(file, end + 1);
        if (!rules_add(rules, (struct text){file.data + at, end - at}, preset, error)) {
            error->offset += at;
            return false;
        }
    }
    return true;
}

static void free_list(struct rule **first)
{
    for (struct rule *rule; (rule = *first); free(rule))
        *first = rule->next;
}

void rules_free(struct rules *rules)
{
    free_list(&rules->first);
    free_list(&rules->calls);
}
