#include "lib/formats/common/plain.h"

#include "lib/base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#define MAX_NAME_COLUMN 40
#define MAX_VALUES_COLUMN 100
#define MAX_SHOWN_ARGUMENTS 8
#define MAX_SHOWN_STRING 80
#define HANGING_INDENT 13

void plain_text(struct output *output, const char *prefix, struct text text, plain_rule *rule)
{
    output_string(output, prefix);
    for (size_t at = 0; at < text.size;) {
        uint32_t character;
        size_t size = text_decode((struct text){text.data + at, text.size - at}, &character);
        const char *replacement = size && rule ? rule(text, at, character) : NULL;
        size_t step = size ? size : 1;

        if (replacement)
            output_string(output, replacement);
        else if (!size || text_is_control(character))
            output_string(output, printable((struct text){text.data + at, step}).text);
        else
            output_write(output, text.data + at, step);
        at += step;
    }
}

void plain_repeat(struct output *output, char byte, size_t count)
{
    while (count--)
        output_write(output, &byte, 1);
}

void plain_milliseconds(struct output *output, const char *prefix, uint64_t ns)
{
    output_string(output, prefix);
    output_thousandths(output, ns / MICROSECOND + (ns % MICROSECOND >= MICROSECOND / 2));
    output_string(output, " ms");
}

void plain_losses(struct output *output, const struct report *report, const char *prefix)
{
    const struct totals *totals = report->totals;
    const struct {
        uint64_t count;
        const char *noun, *rest;
    } losses[] = {
        {totals->lost, "event", " lost"},
        {totals->lost ? 0 : totals->gaps, "gap", ""},
        {totals->capped, "event", " past a cap"},
        {totals->blind_count, "blind interval", ""},
    };
    bool has_said = report->is_whole;

    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        if (losses[i].count)
            output_printf(output, "%sThe trace is not whole: %" PRIu64 " %s%s%s.\n", prefix,
                          losses[i].count, losses[i].noun, plural(losses[i].count), losses[i].rest);
        has_said |= losses[i].count != 0;
    }
    if (!has_said)
        output_printf(output, "%sThe trace is not whole: it has no completion record.\n", prefix);
}

struct title title_make(struct text name, struct text group, bool says_async, struct text values)
{
    struct title title = {.has_values = values.size};

    string_append(title.text, "%s", printable(plain_name(name)).text);
    if (!text_equal(group, DEFAULT_GROUP))
        string_append(title.text, " [%s]", printable(group).text);
    string_append(title.text, "%s", says_async ? " (async)" : "");
    if (values.size)
        string_append(title.text, " %s", printable(values).text);
    title.width = text_width(title.text);
    return title;
}

struct title title_of_row(const struct row *row, const struct split *split)
{
    char buffer[MAX_SPLIT_TITLE];

    return title_make(row->label->name, row->label->group, row->label->has_namesake,
                      split_title(split, row->values, true, buffer));
}

int title_widen(const struct title *title, int column)
{
    int limit = title->has_values ? MAX_VALUES_COLUMN : MAX_NAME_COLUMN;

    return title->width > column && title->width <= limit ? title->width : column;
}

static struct string shown(struct text text)
{
    return printable(text_cut(text, MAX_SHOWN_STRING, (char[MAX_SHOWN_STRING]){0}));
}

struct string plain_arguments(struct text text, const struct argument *arguments, size_t left_out)
{
    struct argument first = {
        (struct argument *)arguments, TEXT("text"), {VALUE_STRING, .string = text}};
    struct string list = {""};
    size_t count = 0;

    for (const struct argument *argument = text.size ? &first : arguments; argument;
         argument = argument->next) {
        if (text_equal(argument->key, AUTOMATIC_ID_KEY))
            continue;
        if (count++ >= MAX_SHOWN_ARGUMENTS) {
            left_out++;
            continue;
        }
        string_append(list.text, "%s%s", count > 1 ? ", " : "", shown(argument->key).text);
        if (argument->value.type == VALUE_INT)
            string_append(list.text, "=%" PRId64, argument->value.integer);
        else if (argument->value.type == VALUE_DOUBLE)
            string_append(list.text, "=%.15g", argument->value.real);
        else
            string_append(list.text, "=\"%s\"", shown(argument->value.string).text);
    }
    if (count && left_out)
        string_append(list.text, ", and %zu more", left_out);
    return list;
}

/* The size in bytes of the first `width` characters. */
static size_t size_of_width(struct text text, int width)
{
    size_t size = 0;

    for (; size < text.size; size++) {
        if ((text.data[size] & 0xc0) != 0x80 && width-- == 0)
            break;
    }
    return size;
}

void plain_cut(char *string, int width)
{
    if (width <= 0 || text_width(string) <= width)
        return;

    size_t size = size_of_width(text_of(string), width - 1);
    /* In place of two characters or more, which with their NUL may still be a byte too few. */
    if (strlen(string + size) < strlen(ELLIPSIS))
        size = size_of_width(text_of(string), width > 1 ? width - 2 : 0);
    if (strlen(string + size) >= strlen(ELLIPSIS))
        memcpy(string + size, ELLIPSIS, sizeof ELLIPSIS);
}

static void wrap_line(struct output *output, struct text line)
{
    int indent = 0;

    for (size_t size; (size = size_of_width(line, output->columns - indent)) < line.size;) {
        const char *space = memrchr(line.data, ' ', size + 1);
        bool has_space = space && (size_t)(space - line.data) > size / 2;

        size = has_space ? (size_t)(space - line.data) : size;
        output_write(output, line.data, size);
        indent = indent ? indent : line.data[0] == ' ' ? HANGING_INDENT : 2;
        output_printf(output, "\n%*s", indent, "");
        line = text_trim((struct text){line.data + size, line.size - size});
    }
    output_write(output, line.data, line.size);
}

void plain_wrap(struct output *output, struct text lines)
{
    for (const char *line = lines.data, *end = line + lines.size, *stop; line < end;
         line = stop + 1) {
        stop = memchr(line, '\n', (size_t)(end - line));
        stop = stop ? stop : end - 1;
        if (output->columns > 2 * HANGING_INDENT)
            wrap_line(output, (struct text){line, (size_t)(stop - line)});
        else
            output_write(output, line, (size_t)(stop - line));
        output_write(output, stop, 1);
    }
}

struct string plain_shell_word(struct text word)
{
    struct string quoted = {""};
    bool is_plain = word.size;

    for (size_t at = 0, size; at < word.size; at += size ? size : 1) {
        uint32_t character;

        size = text_decode((struct text){word.data + at, word.size - at}, &character);
        is_plain &= isalnum((unsigned char)word.data[at]) || strchr("_-+./:,@%=", word.data[at]);
        if (!size || text_is_control(character))
            string_append(quoted.text, "*");
        else if (character == '\'')
            string_append(quoted.text, "'\\''");
        else
            string_append(quoted.text, "%.*s", (int)size, word.data + at);
    }
    return is_plain ? quoted : string_format("'%.4000s'", quoted.text);
}
