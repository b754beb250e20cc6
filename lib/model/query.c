#include "lib/model/query.h"

#include "lib/base/units.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define ARGUMENT_PREFIX "args."
#define BLANKS " \t"
#define PRESENT '=' /* starts a packed value, which may be empty; a NUL ends it */

struct query_key query_key_of(struct text word)
{
    static const char *const names[] = {
        [QUERY_TEXT] = "text",        [QUERY_THREAD] = "thread", [QUERY_PROCESS] = "process",
        [QUERY_CGROUP] = "cgroup",    [QUERY_PARENT] = "parent", [QUERY_NAME] = "name",
        [QUERY_DURATION] = "duration"};
    const size_t prefix = strlen(ARGUMENT_PREFIX);

    for (enum key_kind kind = QUERY_TEXT; kind < COUNT_OF(names); kind++) {
        struct text name = text_of(names[kind]);

        if (text_equal(word, name))
            return (struct query_key){kind, word};
        if (word.size == prefix + name.size && memcmp(word.data, ARGUMENT_PREFIX, prefix) == 0 &&
            memcmp(word.data + prefix, name.data, name.size) == 0)
            return (struct query_key){QUERY_ARGUMENT, {word.data + prefix, name.size}};
    }
    return (struct query_key){QUERY_ARGUMENT, word};
}

static bool parse_number(const char *string, long double *number)
{
    char *end;

    *number = strtold(string, &end);
    return end > string && !*end && isfinite(*number);
}

static const char *parse_bound(struct condition *condition, struct text word)
{
    struct string string = string_format("%.*s", (int)word.size, word.data);
    bool is_number = parse_number(string.text, &condition->bound);
    uint64_t time;

    if (parse_time(string.text, &time))
        condition->bound = time;
    else if (condition->key.kind == QUERY_DURATION && !(is_number && condition->bound == 0))
        return "expected a time; write a number and a unit: 250us, 5ms or 1s";
    else if (!is_number)
        return "expected a number; to match text, write KEY=GLOB";
    return NULL;
}

const char *condition_parse(struct condition *condition, const char *source, size_t *at)
{
    static const struct {
        const char *sign;
        enum relation relation;
    } signs[] = {{"==", RELATION_MATCHES},  {"=", RELATION_MATCHES}, {"!=", RELATION_DIFFERS},
                 {">=", RELATION_AT_LEAST}, {">", RELATION_ABOVE},   {"<=", RELATION_AT_MOST},
                 {"<", RELATION_BELOW}};
    size_t sign = 0;

    *at = strcspn(source, "=!<>");
    *condition =
        (struct condition){source, .key = query_key_of(text_trim((struct text){source, *at}))};
    while (sign < COUNT_OF(signs) &&
           strncmp(source + *at, signs[sign].sign, strlen(signs[sign].sign)) != 0)
        sign++;
    if (sign == COUNT_OF(signs))
        return "expected =, !=, > or <; put it all in quotes, or the shell takes > and < for its "
               "own";
    if (!condition->key.name.size)
        return "expected a key first, as in 'duration>5ms' or 'user=ann'";
    condition->relation = signs[sign].relation;

    bool is_glob = condition->relation <= RELATION_DIFFERS;
    if (is_glob && condition->key.kind == QUERY_DURATION)
        return "a duration takes > or <, as in 'duration>5ms'";
    if (!is_glob && (condition->key.kind == QUERY_NAME || condition->key.kind == QUERY_PARENT))
        return "a name takes = or !=, as in 'name=load*'";
    *at += strlen(signs[sign].sign);
    if (is_glob && source[*at] && strchr("<>~", source[*at]) && signs[sign].sign[1] != '=')
        return "expected a value; write >= or <=, or == before a value that starts like this";
    *at += strspn(source + *at, BLANKS);
    condition->glob = text_trim(text_of(source + *at));
    if (!is_glob)
        return parse_bound(condition, condition->glob);
    if (!parse_number(source + *at, &condition->bound))
        condition->bound = NAN;
    return NULL;
}

struct text value_text(const struct value *value, char buffer[VALUE_TEXT_BYTES])
{
    if (value->type == VALUE_STRING)
        return value->string;
    if (value->type == VALUE_DOUBLE)
        return (struct text){buffer,
                             (size_t)snprintf(buffer, VALUE_TEXT_BYTES, "%.15g", value->real)};

    /* snprintf() would halve the speed of --by. */
    char *end = buffer + VALUE_TEXT_BYTES, *start = end;
    uint64_t rest = value->integer < 0 ? -(uint64_t)value->integer : (uint64_t)value->integer;
    do
        *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value->integer < 0)
        *--start = '-';
    return (struct text){start, (size_t)(end - start)};
}

static struct value string_value(struct text string)
{
    return (struct value){VALUE_STRING, .string = string};
}

/* A thread or a process has its id as a number, and its name beside that. */
static struct value task_value(const struct task_name *name, uint32_t id)
{
    return (struct value){VALUE_INT, .integer = id,
                          .string = name ? task_name_text(name) : TEXT("")};
}

static bool find_argument(const struct span *span, struct text key, struct value *value)
{
    const struct argument *argument = span->arguments;

    while (argument && !text_equal(argument->key, key))
        argument = argument->next;
    if (span->key && text_equal(span->key->key, key))
        argument = span->key;
    if (argument)
        *value = argument->value;
    return argument != NULL;
}

static bool find_value(const struct query_key *key, const struct span *span, struct value *value)
{
    switch (key->kind) {
    case QUERY_TEXT:
        *value = string_value(span->text);
        return span->text.size || find_argument(span, key->name, value);
    case QUERY_THREAD:
        *value = task_value(span->thread_name, span->tid);
        return true;
    case QUERY_PROCESS:
        *value = task_value(span->process ? &span->process->name : NULL, span->pid);
        return true;
    case QUERY_CGROUP:
        *value = string_value(span->process ? span->process->cgroup : text_of(NULL));
        return value->string.size || find_argument(span, key->name, value);
    case QUERY_PARENT:
        *value = string_value(span->parent ? span->parent->name : text_of(NULL));
        return span->parent != NULL;
    case QUERY_NAME:
        *value = string_value(span->name);
        return true;
    case QUERY_DURATION:
        *value = (struct value){VALUE_INT, .integer = (int64_t)span->duration};
        /* Of the incomplete spans, only one that is still open has certainly lasted so long. */
        return !span->incomplete || (span->incomplete == NO_END && !span->is_leaked);
    default:
        return find_argument(span, key->name, value);
    }
}

static bool is_task(const struct query_key *key)
{
    return key->kind == QUERY_THREAD || key->kind == QUERY_PROCESS;
}

/* Writes "NAME (ID)" at the cursor. */
static void copy_task(char **cursor, const struct value *task, bool omits_id)
{
    text_copy(cursor, task->string);
    if (omits_id && task->string.size)
        return;
    text_copy(cursor, task->string.size ? TEXT(" (") : TEXT(""));
    text_copy(cursor, value_text(task, (char[VALUE_TEXT_BYTES]){0}));
    text_copy(cursor, task->string.size ? TEXT(")") : TEXT(""));
}

/* The summary shows strings in quotes, which may have been copied along. */
static bool glob_matches(struct text glob, struct text text)
{
    bool is_quoted = glob.size >= 2 && glob.data[0] == '"' && glob.data[glob.size - 1] == '"';

    return text_matches(glob, text) ||
           (is_quoted && text_matches((struct text){glob.data + 1, glob.size - 2}, text));
}

static bool value_matches(const struct condition *condition, const struct value *value)
{
    char buffer[TASK_NAME_MAX + VALUE_TEXT_BYTES];
    char *end = buffer;

    if (glob_matches(condition->glob, value_text(value, buffer)))
        return true;
    if (!is_task(&condition->key))
        return value->type == VALUE_DOUBLE && value->real == (double)condition->bound;
    copy_task(&end, value, false);
    return glob_matches(condition->glob, value->string) ||
           text_equal(condition->glob, (struct text){buffer, (size_t)(end - buffer)});
}

/* Other tools' JSON often has numbers as strings. */
static bool to_number(const struct value *value, long double *number)
{
    char digits[VALUE_TEXT_BYTES];

    if (value->type != VALUE_STRING) {
        *number = value->type == VALUE_INT ? (long double)value->integer : value->real;
        return true;
    }
    if (value->string.size >= sizeof digits)
        return false;
    digits[text_copy(&(char *){digits}, value->string).size] = 0;
    return parse_number(digits, number);
}

static bool holds(const struct condition *condition, const struct span *span, bool is_open)
{
    struct value value;
    long double number;

    if (!find_value(&condition->key, span, &value))
        return false;
    if (condition->relation <= RELATION_DIFFERS)
        return value_matches(condition, &value) == (condition->relation == RELATION_MATCHES);
    if (!to_number(&value, &number))
        return false;
    if (number == condition->bound)
        return condition->relation == RELATION_AT_LEAST || condition->relation == RELATION_AT_MOST;
    if (condition->relation <= RELATION_AT_LEAST)
        return number > condition->bound;
    return number < condition->bound &&
           !(condition->key.kind == QUERY_DURATION && (is_open || span->incomplete));
}

bool conditions_hold(const struct conditions *conditions, const struct span *span, bool is_open)
{
    for (size_t i = 0; i < conditions->count; i++) {
        if (!holds(&conditions->list[i], span, is_open))
            return false;
    }
    return true;
}

bool conditions_allow_name(const struct conditions *conditions, struct text name)
{
    for (size_t i = 0; i < conditions->count; i++) {
        const struct condition *condition = &conditions->list[i];

        if (condition->key.kind == QUERY_NAME &&
            glob_matches(condition->glob, name) != (condition->relation == RELATION_MATCHES))
            return false;
    }
    return true;
}

struct text split_values(const struct split *split, const struct span *span,
                         char buffer[MAX_SPLIT_BYTES])
{
    char *end = buffer;
    bool has_any = false;

    for (const struct query_key *key = split->keys; key < split->keys + split->count; key++) {
        char digits[VALUE_TEXT_BYTES];
        struct value value;

        if (find_value(key, span, &value)) {
            *end++ = PRESENT;
            has_any = true;
            if (is_task(key))
                copy_task(&end, &value, split->omits_ids);
            else
                text_copy(&end, value_text(&value, digits));
        }
        *end++ = 0;
    }
    return (struct text){buffer, has_any ? (size_t)(end - buffer) : 0};
}

struct text split_value(struct text values, size_t index)
{
    const char *value = values.data;

    if (!values.size || text_equal(values, OTHER_VALUES))
        return values.size ? values : text_of(NULL);
    while (index--)
        value += strlen(value) + 1;
    return text_of(*value ? value + 1 : NULL);
}

struct text split_title(const struct split *split, struct text values, bool has_keys,
                        char buffer[MAX_SPLIT_TITLE])
{
    char *end = buffer;

    if (text_equal(values, OTHER_VALUES))
        return values;
    for (size_t i = 0; i < split->count; i++) {
        struct text value = split_value(values, i);

        if (!value.data)
            continue;
        text_copy(&end, end > buffer ? TEXT(", ") : TEXT(""));
        text_copy(&end, has_keys ? split->keys[i].name : TEXT(""));
        text_copy(&end, has_keys ? TEXT("=") : TEXT(""));
        text_copy(&end, value);
    }
    return (struct text){buffer, (size_t)(end - buffer)};
}
