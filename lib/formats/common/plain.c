#include "lib/formats/common/plain.h"

#include "lib/base/units.h"

#include <inttypes.h>
#include <stdio.h>

static void write_hex(struct output *output, const char *bytes, size_t size)
{
    static const char hex[] = "0123456789abcdef";

    for (size_t i = 0; i < size; i++) {
        unsigned char byte = bytes[i];
        output_write(output, (char[]){'\\', 'x', hex[byte >> 4], hex[byte & 15]}, 4);
    }
}

void plain_text(struct output *output, struct text text, plain_rule *rule)
{
    for (size_t at = 0; at < text.size;) {
        uint32_t character;
        size_t size = text_decode((struct text){text.data + at, text.size - at}, &character);
        const char *replacement = size && rule ? rule(text, at, character) : NULL;
        size_t step = size ? size : 1;

        if (replacement)
            output_string(output, replacement);
        else if (!size || text_is_control(character))
            write_hex(output, text.data + at, step);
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

void plain_milliseconds(struct output *output, uint64_t ns)
{
    uint64_t us = ns / MICROSECOND + (ns % MICROSECOND >= MICROSECOND / 2);
    char decimals[] = {'.', (char)('0' + us / 100 % 10), (char)('0' + us / 10 % 10),
                       (char)('0' + us % 10)};

    output_number(output, us / 1000);
    output_write(output, decimals, sizeof decimals);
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

struct title title_make(struct text name, struct text group, bool says_async)
{
    char shown_name[PRINTABLE_SIZE(NAME_MAX_BYTES)];
    char shown_group[PRINTABLE_SIZE(NAME_MAX_BYTES)];
    const char *kind = says_async ? " (async)" : "";
    struct title title = {.width = 0};

    text_printable(plain_name(name), shown_name, sizeof shown_name);
    text_printable(group, shown_group, sizeof shown_group);
    if (text_equal(group, TEXT("Default")))
        snprintf(title.text, sizeof title.text, "%s%s", shown_name, kind);
    else
        snprintf(title.text, sizeof title.text, "%s [%s]%s", shown_name, shown_group, kind);
    for (const char *byte = title.text; *byte; byte++)
        title.width += (*byte & 0xc0) != 0x80;
    return title;
}
