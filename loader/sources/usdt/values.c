#include "loader/sources/usdt/translate.h"

#include <inttypes.h>
#include <stdio.h>

static struct text take_string(struct text *rest, uint64_t size)
{
    size = size < rest->size ? size : rest->size;
    /* One that came with a length may hold NULs, which no text may. */
    struct text string = {rest->data, strnlen(rest->data, size)};

    rest->data += size;
    rest->size -= size;
    return string;
}

static void read_number(struct probe_value *value, const struct site_meaning *site, size_t field)
{
    float single;

    if (site->hook->bindings[field].type == FIELD_POINTER) {
        snprintf(value->digits, sizeof value->digits, "0x%" PRIx64, value->number);
        value->string = text_of(value->digits);
        return;
    }
    value->type = (site->doubles | site->floats) >> field & 1 ? VALUE_DOUBLE : VALUE_INT;
    if (site->floats >> field & 1) {
        memcpy(&single, &value->number, sizeof single);
        value->real = single;
    }
}

static void redact(struct probe_value *value, const struct rule *rule, char buffer[TEXT_MAX_BYTES])
{
    enum sql_dialect dialect = strcmp(rule->provider, "postgresql") ? SQL_UNKNOWN : SQL_POSTGRES;
    char cut[TEXT_MAX_BYTES];
    struct text statement = text_cut(value->string, sizeof cut, cut);
    struct text ending = value->was_cut ? TEXT(ELLIPSIS) : TEXT("");

    statement.size -= ending.size;
    value->string = sql_redact(statement, dialect, value->was_cut, buffer);
    value->string.size += text_copy(&(char *){buffer + value->string.size}, ending).size;
}

void values_read(struct values *values, const struct site_meaning *site,
                 const struct probe_hit_record *record, size_t size, bool raw_sql)
{
    size_t redacted = 0;
    size_t sent = (size - offsetof(struct probe_hit_record, values)) / sizeof record->values[0];
    struct text rest = size > sizeof *record
                           ? (struct text){(const char *)(record + 1), size - sizeof *record}
                           : TEXT("");

    values->hook = site->hook;
    for (size_t i = 0; i < site->hook->binding_count; i++) {
        const struct binding *binding = &site->hook->bindings[i];
        struct probe_value *value = &values->of[i];
        bool is_string = binding->type == FIELD_STRING || binding->type == FIELD_COUNTED;

        *value = (struct probe_value){.present = true, .type = VALUE_STRING};
        value->number = i < sent ? record->values[i] : 0;
        if (binding->type == FIELD_LITERAL)
            value->string = text_of(binding->literal);
        else if (i >= sent || (site->lacking >> i & 1))
            value->present = false;
        else if (record->unreadable >> i & 1)
            value->string = TEXT("(unreadable)");
        else if (is_string)
            value->string = take_string(&rest, value->number);
        else
            read_number(value, site, i);
        value->was_cut = value->string.size > TEXT_MAX_BYTES;
        if (binding->is_sql && !raw_sql && value->string.size)
            redact(value, site->hook->rule, values->redacted[redacted++]);
        if (is_string && ((record->null & ~record->unreadable) >> i & 1))
            value->present = false;
    }
    for (size_t i = 0; i < site->hook->binding_count; i++) {
        if (site->hook->bindings[i].is_pg_lock)
            pg_lock_spell(&values->of[i], values->lock);
    }
}

static const struct probe_value *find(const struct values *values, struct text key)
{
    const struct binding *binding = hook_binding(values->hook, key);
    const struct probe_value *value =
        binding ? &values->of[binding - values->hook->bindings] : NULL;

    return value && value->present ? value : NULL;
}

static struct text spell(const struct probe_value *value, char *digits, size_t size)
{
    if (!value)
        return TEXT("(unknown)");
    if (value->type == VALUE_STRING)
        return value->string;
    if (value->type == VALUE_DOUBLE)
        snprintf(digits, size, "%g", value->real);
    else
        snprintf(digits, size, "%" PRId64, (int64_t)value->number);
    return text_of(digits);
}

struct text values_render(const struct values *values, const char *template, size_t limit,
                          struct rendering *buffer, uint8_t *cuts)
{
    struct text whole = {buffer->whole, 0};
    char digits[32];
    bool is_key;

    if (!strchr(template, '{') && strlen(template) <= limit)
        return text_of(template);
    while (*template) {
        struct text piece = template_next(&template, &is_key);
        size_t left = sizeof buffer->whole - whole.size;

        piece = is_key ? spell(find(values, piece), digits, sizeof digits) : piece;
        piece.size = piece.size < left ? piece.size : left;
        memcpy(buffer->whole + whole.size, piece.data, piece.size);
        whole.size += piece.size;
    }
    *cuts += whole.size > limit;
    return limit == NAME_MAX_BYTES ? text_shorten(whole, buffer->cut)
                                   : text_cut(whole, limit, buffer->cut);
}

const struct probe_value *values_sole_integer(const struct values *values, const char *template)
{
    bool is_key;
    struct text key = template_next(&template, &is_key);
    const struct probe_value *value = is_key && !*template ? find(values, key) : NULL;

    return value && value->type == VALUE_INT ? value : NULL;
}
