/*
 * spec    = provider ":" ( probes [ "," probes ] | "call(" word ")" ) { option }
 *
 * probes  = probe { "|" probe }
 *
 * probe   = word [ "(" [ binding { "," binding } ] ")" ]
 *
 * binding = word "=" ( argN | ( "ptr(" | "pglock(" ) argN ")" |
 *                      ( "str(" | "sql(" ) argN [ "," argN ] ")" | quoted )
 *
 * option  = ( "name" | "group" | "key" | "inner" | "if" | "with" ) "=" value |
 *           "hot" | "nested" | "shared" | "for-next"
 */
#include "loader/probes/specs/rules.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

struct spec_parser {
    struct text spec;
    size_t at;
    struct rule *rule;
    struct spec_error *error;
    size_t name_at, key_at, for_next_at;
    bool has_end;
};

__attribute__((format(printf, 3, 4))) static bool fail(struct spec_parser *parser, size_t offset,
                                                       const char *format, ...)
{
    va_list arguments;

    parser->error->offset = offset;
    va_start(arguments, format);
    vsnprintf(parser->error->message, sizeof parser->error->message, format, arguments);
    va_end(arguments);
    return false;
}

static int peek(const struct spec_parser *parser)
{
    return parser->at < parser->spec.size ? (unsigned char)parser->spec.data[parser->at] : EOF;
}

/* Returns where the next token starts. */
static size_t skip_space(struct spec_parser *parser)
{
    while (isspace(peek(parser)))
        parser->at++;
    return parser->at;
}

static bool take(struct spec_parser *parser, char wanted)
{
    skip_space(parser);
    bool found = peek(parser) == wanted;
    parser->at += found;
    return found;
}

static bool expect(struct spec_parser *parser, char wanted, const char *what)
{
    return take(parser, wanted) || fail(parser, parser->at, "expected %s", what);
}

static int in_word(int byte)
{
    return isalnum(byte) || byte == '_' || byte == '-' || byte == '.';
}

static int in_value(int byte)
{
    return byte > ' ' && byte != '"';
}

static int in_quotes(int byte)
{
    return byte >= ' ' && byte != '"';
}

static bool take_run(struct spec_parser *parser, int (*belongs)(int), char *word, const char *what)
{
    size_t start = parser->at;

    while (belongs(peek(parser)))
        parser->at++;
    size_t size = parser->at - start;
    if (size == 0)
        return fail(parser, start, "expected %s", what);
    if (size > MAX_WORD)
        return fail(parser, start, "this is longer than %d bytes", MAX_WORD);
    memcpy(word, parser->spec.data + start, size);
    word[size] = 0;
    return true;
}

static bool take_word(struct spec_parser *parser, char *word, const char *what)
{
    skip_space(parser);
    return take_run(parser, in_word, word, what);
}

/* After the opening quote. */
static bool take_quoted(struct spec_parser *parser, char *text)
{
    return take_run(parser, in_quotes, text, "some text") &&
           (peek(parser) == '"' ? take(parser, '"')
                                : fail(parser, parser->at, "expected a closing quote"));
}

static bool take_argument(struct spec_parser *parser, uint8_t *number, const char *what)
{
    size_t start = skip_space(parser);
    char word[MAX_WORD + 1];

    if (!take_word(parser, word, what))
        return false;
    for (*number = 0; *number < MAX_PROBE_ARGUMENTS; ++*number) {
        if (strcmp(word, string_format("arg%u", *number).text) == 0)
            return true;
    }
    return fail(parser, start, "expected %s", what);
}

static bool take_call(struct spec_parser *parser, const char *function)
{
    size_t start = skip_space(parser);
    char word[MAX_WORD + 1];

    if (take_word(parser, word, "a value") && strcmp(word, function) == 0 && take(parser, '('))
        return true;
    parser->at = start;
    return false;
}

static bool take_source(struct spec_parser *parser, struct binding *binding)
{
    const char *argument = "an argument, from arg0 to arg11";

    if (take(parser, '"')) {
        binding->type = FIELD_LITERAL;
        return take_quoted(parser, binding->literal);
    }
    binding->is_pg_lock = take_call(parser, "pglock");
    if (binding->is_pg_lock)
        return take_argument(parser, &binding->argument, argument) && expect(parser, ')', "')'");
    binding->is_sql = take_call(parser, "sql");
    binding->type = binding->is_sql || take_call(parser, "str") ? FIELD_STRING
                    : take_call(parser, "ptr")                  ? FIELD_POINTER
                                                                : FIELD_INTEGER;
    if (binding->type == FIELD_INTEGER)
        return take_argument(
            parser, &binding->argument,
            "arg0 to arg11, str(argN), str(argN,argM), sql(argN), ptr(argN) or \"text\"");
    if (!take_argument(parser, &binding->argument, argument))
        return false;
    if (binding->type == FIELD_STRING && take(parser, ',')) {
        binding->type = FIELD_COUNTED;
        if (!take_argument(parser, &binding->length, argument))
            return false;
    }
    return expect(parser, ')', "')'");
}

/* They have no keys, so nothing else can name them. */
static bool add_lock_fields(struct spec_parser *parser, struct hook *hook, size_t start)
{
    uint8_t first = hook->bindings[hook->binding_count - 1].argument;

    if (hook->binding_count + PG_LOCK_FIELDS - 1 > MAX_FIELDS ||
        first + PG_LOCK_FIELDS > MAX_PROBE_ARGUMENTS)
        return fail(parser, start, "pglock() takes %d arguments in a row, of at most %d values",
                    PG_LOCK_FIELDS, MAX_FIELDS);
    for (uint8_t i = 1; i < PG_LOCK_FIELDS; i++)
        hook->bindings[hook->binding_count++] =
            (struct binding){.argument = first + i, .in_template = true};
    return true;
}

static bool take_binding(struct spec_parser *parser, struct hook *hook, size_t *strings)
{
    size_t start = skip_space(parser);
    struct binding *binding = &hook->bindings[hook->binding_count];

    if (hook->binding_count == MAX_FIELDS)
        return fail(parser, start, "a probe may give at most %d values", MAX_FIELDS);
    if (!take_word(parser, binding->key, "a name for the value, as in sql=str(arg0)"))
        return false;
    if (hook_binding(hook, text_of(binding->key)))
        return fail(parser, start, "this probe already gives '%s'", binding->key);
    hook->binding_count++;
    if (!expect(parser, '=', "'=', as in sql=str(arg0)") || !take_source(parser, binding))
        return false;
    if (binding->is_pg_lock)
        return add_lock_fields(parser, hook, start);
    *strings += binding->type == FIELD_STRING || binding->type == FIELD_COUNTED;
    return *strings <= MAX_STRING_FIELDS ||
           fail(parser, start, "a probe may give at most %d strings", MAX_STRING_FIELDS);
}

static struct hook *take_hook(struct spec_parser *parser, enum role role)
{
    struct rule *rule = parser->rule;
    struct hook *hook = &rule->hooks[rule->hook_count];
    size_t start = skip_space(parser);

    if (rule->hook_count == MAX_RULE_HOOKS) {
        fail(parser, start, "a spec may name at most %d probes", MAX_RULE_HOOKS);
        return NULL;
    }
    *hook = (struct hook){.rule = rule, .role = role, .column = start};
    if (!take_word(parser, hook->probe, "the name of a probe"))
        return NULL;
    if (rule_hook(rule, rule->provider, hook->probe)) {
        fail(parser, start, "this spec already uses '%s'", hook->probe);
        return NULL;
    }
    rule->hook_count++;
    return hook;
}

static bool take_probe(struct spec_parser *parser, enum role role)
{
    struct hook *hook = take_hook(parser, role);
    size_t strings = 0;

    if (hook && peek(parser) == ':')
        return fail(parser, hook->column, "write the provider once, as in PROVIDER:BEGIN,END");
    if (!hook || !take(parser, '(') || take(parser, ')'))
        return hook != NULL;
    do {
        if (!take_binding(parser, hook, &strings))
            return false;
    } while (take(parser, ','));
    return expect(parser, ')', "',' or ')'");
}

static bool take_probes(struct spec_parser *parser, enum role role)
{
    do {
        if (!take_probe(parser, role))
            return false;
    } while (take(parser, '|'));
    return true;
}

static bool take_setting(struct spec_parser *parser, char *value, size_t *start)
{
    if (*value)
        return fail(parser, *start, "this option is given twice");
    if (!expect(parser, '=', "'='"))
        return false;
    bool is_quoted = peek(parser) == '"' && take(parser, '"');
    *start = parser->at;
    return is_quoted ? take_quoted(parser, value) : take_run(parser, in_value, value, "a value");
}

static bool take_option(struct spec_parser *parser)
{
    struct rule *rule = parser->rule;
    size_t start = parser->at;
    char word[MAX_WORD + 1] = "";

    take_word(parser, word, "an option");
    if (strcmp(word, "name") == 0) {
        parser->name_at = start;
        return take_setting(parser, rule->name, &parser->name_at);
    }
    if (strcmp(word, "key") == 0) {
        parser->key_at = start;
        return take_setting(parser, rule->key, &parser->key_at);
    }
    if (strcmp(word, "group") == 0)
        return take_setting(parser, rule->group, &start);
    if (strcmp(word, "inner") == 0)
        return take_setting(parser, rule->inner, &start);
    if (strcmp(word, "if") == 0)
        return take_setting(parser, rule->symbol, &start);
    if (strcmp(word, "with") == 0)
        return expect(parser, '=', "'='") && take_hook(parser, ROLE_SILENT);
    bool *flag = strcmp(word, "hot") == 0        ? &rule->hot
                 : strcmp(word, "nested") == 0   ? &rule->nested
                 : strcmp(word, "shared") == 0   ? &rule->is_shared
                 : strcmp(word, "for-next") == 0 ? &rule->for_next
                                                 : NULL;
    if (!flag)
        return fail(
            parser, start,
            "expected %sname=, group=, key=, inner=, if=, with=, hot, nested, shared or for-next",
            parser->has_end ? "" : "',' and an end probe, or ");
    parser->for_next_at = flag == &rule->for_next ? start : parser->for_next_at;
    return *flag = true;
}

/* Returns the first key of the template that the hook does not bind, or else an absent text. */
static struct text first_unbound(struct hook *hook, const char *template)
{
    struct text unbound = text_of(NULL);
    bool is_key;

    for (const char *cursor = template; *cursor;) {
        struct text piece = template_next(&cursor, &is_key);
        const struct binding *binding = is_key ? hook_binding(hook, piece) : NULL;

        if (binding)
            hook->bindings[binding - hook->bindings].in_template = true;
        else if (is_key && !unbound.data)
            unbound = piece;
    }
    return unbound;
}

/* `roles` has a bit for each role whose probes must bind all of the template's keys. */
static bool check_template(struct spec_parser *parser, const char *template, size_t at,
                           unsigned roles)
{
    struct rule *rule = parser->rule;
    const char *open = strrchr(template, '{');

    if (open && !strchr(open, '}'))
        return fail(parser, at + (size_t)(open - template), "this '{' has no '}'");
    for (struct hook *hook = rule->hooks; hook < rule->hooks + rule->hook_count; hook++) {
        struct text key = first_unbound(hook, template);

        if (template == rule->name)
            hook->names = !key.data;
        if (key.data && (roles >> hook->role & 1))
            return fail(parser, at + (size_t)(key.data - template),
                        "%s does not give this value; write %s(%.*s=arg0), or another argument",
                        hook->probe, hook->probe, (int)key.size, key.data);
    }
    return true;
}

/* What a begin and an end have in common: query__start and query__done make "query". */
static void choose_name(struct rule *rule)
{
    const char *begin = rule->hooks[0].probe;
    size_t size = strlen(begin);

    for (size_t i = 1; i < rule->hook_count; i++) {
        while (rule->hooks[i].role != ROLE_SILENT &&
               strncmp(begin, rule->hooks[i].probe, size) != 0)
            size--;
    }
    while (size && begin[size] && !strchr("_-.", begin[size]))
        size--;
    while (size && strchr("_-.", begin[size - 1]))
        size--;
    memcpy(rule->name, begin, size ? size : strlen(begin));
}

static bool complete(struct spec_parser *parser)
{
    struct rule *rule = parser->rule;
    const unsigned first = 1U << ROLE_BEGIN | 1U << ROLE_INSTANT;
    const unsigned last = 1U << ROLE_END;

    for (size_t i = 0; !parser->has_end && rule->hooks[i].role == ROLE_BEGIN;) {
        rule->hooks[i].role = ROLE_INSTANT;
        if (++i == rule->hook_count)
            break;
    }
    if (*rule->key && !parser->has_end)
        return fail(parser, parser->key_at, "a key needs a begin and an end probe");
    if (rule->is_shared && !*rule->key)
        return fail(parser, parser->at, "shared needs a key=");
    if (*rule->inner && (*rule->key || !parser->has_end))
        return fail(parser, parser->at, "inner= is for spans without a key=");
    if (rule->for_next && parser->has_end)
        return fail(parser, parser->for_next_at, "for-next is for a probe without an end");
    if (!*rule->name)
        choose_name(rule);
    if (!*rule->group)
        memcpy(rule->group, rule->provider, sizeof rule->group);
    if (*rule->key)
        return check_template(parser, rule->key, parser->key_at, first | last) &&
               check_template(parser, rule->name, parser->name_at, first | last);
    /* Either side may name a stack span; if neither does, the begin takes the blame. */
    return (parser->has_end && check_template(parser, rule->name, parser->name_at, last)) ||
           check_template(parser, rule->name, parser->name_at, first);
}

/* A probe that is named call binds values, and so has an '=' before any ')'. */
static bool take_function(struct spec_parser *parser)
{
    size_t start = parser->at;

    if (take_call(parser, "call") && take_word(parser, parser->rule->function, "a function") &&
        take(parser, ')'))
        return true;
    parser->at = start;
    *parser->rule->function = 0;
    return false;
}

static bool complete_function(struct spec_parser *parser)
{
    struct rule *rule = parser->rule;

    while (skip_space(parser) < parser->spec.size) {
        size_t start = parser->at;

        if (!take_option(parser))
            return false;
        if (*rule->key || *rule->inner || *rule->symbol || rule->hook_count || rule->is_shared ||
            rule->for_next || rule->nested || rule->hot || strchr(rule->name, '{'))
            return fail(parser, start, "call() takes only a plain name= and group=");
    }
    if (!*rule->name)
        memcpy(rule->name, rule->function, sizeof rule->name);
    if (!*rule->group)
        memcpy(rule->group, rule->provider, sizeof rule->group);
    rule->hooks[rule->hook_count++] = (struct hook){.rule = rule, .role = ROLE_END};
    rule->hooks[rule->hook_count++] = (struct hook){.rule = rule, .role = ROLE_BEGIN};
    return true;
}

bool rule_parse(struct rule *rule, struct text spec, struct spec_error *error)
{
    struct spec_parser parser = {.spec = spec, .rule = rule, .error = error};
    size_t start = skip_space(&parser);

    if (!take_word(&parser, rule->provider, "a provider, as in PROVIDER:BEGIN,END") ||
        !expect(&parser, ':', "':', as in PROVIDER:BEGIN,END"))
        return false;
    if (strcmp(rule->provider, "tracebpf") == 0)
        return fail(&parser, start, "the provider tracebpf is always traced, and needs no spec");
    if (take_function(&parser))
        return complete_function(&parser);
    if (!take_probes(&parser, ROLE_BEGIN))
        return false;
    parser.has_end = take(&parser, ',');
    if (parser.has_end && !take_probes(&parser, ROLE_END))
        return false;
    while (skip_space(&parser) < spec.size) {
        if (!take_option(&parser))
            return false;
    }
    return complete(&parser);
}
