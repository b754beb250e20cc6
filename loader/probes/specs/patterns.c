#include "loader/probes/specs/rules.h"

#include "lib/base/units.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_NAMES_KEPT 262144

/* What a demangled name can hold that its symbol does not spell out. */
#define UNSPELLED                                                                                  \
    "std allocator basic_string basic_istream basic_ostream basic_iostream char_traits operator "  \
    "new delete co_await anonymous namespace lambda unnamed type default arg const volatile "      \
    "restrict noexcept void bool unsigned short int long float double wchar_t char8_t char16_t "   \
    "char32_t __int128 __float128 _Float16 _Complex __vector decltype nullptr auto true false "    \
    "sizeof covariant return non virtual thunk to TLS init wrapper function for transaction "      \
    "clone "                                                                                       \
    "closure shim as dyn mut fn unsafe extern str isize usize i8 i16 i32 i64 i128 u8 u16 u32 u64 " \
    "u128 f32 f64"

/* The longest word outside brackets will do. */
static void find_clue(struct pattern *pattern)
{
    for (const char *at = pattern->glob; *at && *at != '[';) {
        char word[CLUE_SIZE];
        int size = 0;

        while (isalnum((unsigned char)at[size]) || at[size] == '_')
            size++;
        snprintf(word, sizeof word, "%.*s", size, at);
        if (strlen(word) > strlen(pattern->clue) && !isdigit((unsigned char)*word) &&
            !strstr(UNSPELLED, word))
            memcpy(pattern->clue, word, sizeof word);
        at += size ? size : 1;
    }
}

/* A lone colon ends the file's name, whereas two belong to C++. */
static bool parse(struct pattern *pattern, const char *text)
{
    size_t size = strcspn(text, ":");
    bool has_file = text[size] && text[size + 1] != ':' && !memchr(text, '[', size);
    const char *problem = NULL;

    *pattern = (struct pattern){.text = text, .glob = has_file ? text + size + 1 : text};
    snprintf(pattern->file, sizeof pattern->file, "%.*s", has_file ? (int)size : 1,
             has_file ? text : "*");
    pattern->nearest.wanted = pattern->glob;
    find_clue(pattern);
    if (!*pattern->glob || !*pattern->file)
        problem = "lacks a name";
    else if (has_file && (size > MAX_WORD || strchr(pattern->file, '/')))
        problem = "needs only the last part of the file's path";
    else if (strlen(pattern->glob) >= NEAREST_SIZE)
        problem = "is longer than 255 bytes";
    return !problem ||
           log_failure("--function: '%s' %s; write GLOB or FILE:GLOB, such as 'parse_*' or 'app:*'",
                       text, problem);
}

static struct patterns *make_patterns(struct rules *rules)
{
    struct patterns *patterns =
        rules->hooks_numbered < MAX_HOOKS ? calloc(1, sizeof *patterns) : NULL;

    if (!patterns)
        return NULL;
    struct rule *rule = &patterns->rule;
    rule->hot = true;
    rule->hooks[0] = (struct hook){.rule = rule, .role = ROLE_END, .number = rules->hooks_numbered};
    rule->hooks[1] =
        (struct hook){.rule = rule, .role = ROLE_BEGIN, .number = rules->hooks_numbered++};
    return patterns;
}

bool patterns_add(struct rules **rules, const char *text)
{
#ifndef __x86_64__
    log_error("--function works only on x86-64 so far; add markers, or use --span");
    return false;
#endif
    *rules = *rules ? *rules : calloc(1, sizeof **rules);
    if (*rules && !(*rules)->functions)
        (*rules)->functions = make_patterns(*rules);
    struct patterns *patterns = *rules ? (*rules)->functions : NULL;
    if (!patterns || patterns->count == MAX_PATTERNS)
        return log_failure("--function: too many; give at most %d, and use wildcards",
                           MAX_PATTERNS);
    return parse(&patterns->items[patterns->count++], text);
}

static const char *keep(struct patterns *patterns, const char *name)
{
    const void *kept = table_get(&patterns->names, MAX_NAMES_KEPT, sizeof(struct table_node), name,
                                 strlen(name) + 1);

    return kept ? table_key(kept).data : NULL;
}

const char *patterns_keep(struct patterns *patterns, const char *name)
{
    pthread_mutex_lock(&patterns->lock);
    const char *kept = keep(patterns, name);
    pthread_mutex_unlock(&patterns->lock);
    return kept;
}

void patterns_add_nearest(struct patterns *patterns, struct pattern *pattern,
                          const struct nearest *found)
{
    pthread_mutex_lock(&patterns->lock);
    for (size_t i = 0; i < NEAREST_COUNT && found->names[i]; i++) {
        const char *name = keep(patterns, found->names[i]);
        bool is_new = name != NULL;

        for (size_t j = 0; j < NEAREST_COUNT; j++)
            is_new &= pattern->nearest.names[j] != name;
        if (is_new)
            nearest_add(&pattern->nearest, name);
    }
    pthread_mutex_unlock(&patterns->lock);
}

static void explain(const struct pattern *pattern, enum log_level level)
{
    if (pattern->matched)
        log_line(level, "--function '%s': none of its matches can be traced; see the warnings",
                 pattern->text);
    else if (!pattern->saw_file)
        log_line(level,
                 "--function '%s': the target has no file named %s; links are followed, so a "
                 "library may need a * for its version",
                 pattern->text, pattern->file);
    else
        log_line(level,
                 "--function '%s' matches no function%s%s; one that was inlined or stripped has no "
                 "symbol",
                 pattern->text, pattern->nearest.names[0] ? "; the nearest are " : "",
                 nearest_list(&pattern->nearest).text);
}

bool patterns_diagnose(struct patterns *patterns, enum log_level level)
{
    bool all_traced = true;

    if (!patterns)
        return true;
    pthread_mutex_lock(&patterns->lock);
    for (size_t i = 0; i < patterns->count; i++) {
        if (!patterns->items[i].traced)
            explain(&patterns->items[i], level);
        all_traced &= patterns->items[i].traced;
    }
    pthread_mutex_unlock(&patterns->lock);
    return all_traced;
}
