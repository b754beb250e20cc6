#include "lib/formats/common/plain.h"

#include "lib/base/units.h"

#include <inttypes.h>
#include <stdio.h>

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

struct title title_make(struct text name, struct text group, bool says_async)
{
    struct title title = {.width = 0};

    string_append(title.text, "%s", printable(plain_name(name)).text);
    if (!text_equal(group, DEFAULT_GROUP))
        string_append(title.text, " [%s]", printable(group).text);
    string_append(title.text, "%s", says_async ? " (async)" : "");
    for (const char *byte = title.text; *byte; byte++)
        title.width += (*byte & 0xc0) != 0x80;
    return title;
}
