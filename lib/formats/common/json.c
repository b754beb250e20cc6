#include "lib/formats/common/json.h"

#include "lib/base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_plain(char byte)
{
    return byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\';
}

bool json_is_plain(struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!is_plain(text.data[i]))
            return false;
    }
    return true;
}

/* Writes the first character, and returns its size. */
static size_t write_special(struct output *output, struct text text)
{
    static const char hex[] = "0123456789abcdef";
    uint32_t c;
    size_t size = text_decode(text, &c);

    if (size == 0) {
        output_string(output, "\xef\xbf\xbd");
    } else if (c == '"' || c == '\\') {
        output_write(output, (char[]){'\\', (char)c}, 2);
    } else if (text_is_control(c)) {
        char escape[] = {'\\', 'u', hex[c >> 12], hex[c >> 8 & 15], hex[c >> 4 & 15], hex[c & 15]};
        output_write(output, escape, sizeof escape);
    } else {
        output_write(output, text.data, size);
    }
    return size ? size : 1;
}

void json_string(struct output *output, const char *prefix, struct text text)
{
    output_string(output, prefix);
    output_string(output, "\"");
    while (text.size) {
        size_t size = 0;

        while (size < text.size && is_plain(text.data[size]))
            size++;
        if (size)
            output_write(output, text.data, size);
        else
            size = write_special(output, text);
        text.data += size;
        text.size -= size;
    }
    output_string(output, "\"");
}

/* As few digits as read back exactly, and always recognisable as floating. */
static void write_double(struct output *output, double value)
{
    char digits[32];

    if (!isfinite(value)) {
        json_string(output, "",
                    text_of(isnan(value) ? "NaN"
                            : value > 0  ? "Infinity"
                                         : "-Infinity"));
        return;
    }
    snprintf(digits, sizeof digits, "%.15g", value);
    if (strtod(digits, NULL) != value)
        snprintf(digits, sizeof digits, "%.17g", value);
    output_string(output, digits);
    if (!strpbrk(digits, ".e"))
        output_string(output, ".0");
}

void json_value(struct output *output, const struct argument *argument)
{
    if (argument->value.type == VALUE_STRING) {
        json_string(output, "", argument->value.string);
    } else if (argument->value.type == VALUE_DOUBLE) {
        write_double(output, argument->value.real);
    } else if (argument->value.integer < 0) {
        output_field(output, "-", -(uint64_t)argument->value.integer);
    } else {
        output_number(output, (uint64_t)argument->value.integer);
    }
}

static void write_caps(struct output *output, const struct totals *totals)
{
    static const char *const keys[CAP_COUNT] = {
        [CAP_DEPTH] = "depth",         [CAP_NAMES] = "names",   [CAP_OPEN_SPANS] = "open_spans",
        [CAP_ARGUMENTS] = "arguments", [CAP_FLOWS] = "flows",   [CAP_THREADS] = "threads",
        [CAP_VALUES] = "values",       [CAP_IMPORT] = "import",
    };

    output_string(output, "\"capped_by\": {");
    for (int cap = 0; cap < CAP_COUNT; cap++)
        output_printf(output, "%s\"%s\": %" PRIu64, cap ? ", " : "", keys[cap],
                      totals->capped_by[cap]);
    output_string(output, "}");
}

void json_totals(struct output *output, const struct report *report, const char *separator)
{
    const struct totals *totals = report->totals;
    const struct {
        const char *key;
        uint64_t value;
    } members[] = {
        {"events", totals->events},
        {"lost", totals->lost},
        {"filtered", totals->filtered},
        {"capped", totals->capped},
        {"spans", totals->spans},
        {"incomplete", totals->incomplete},
        {"truncated", totals->truncated},
        {"gaps", totals->gaps},
        {"blind", totals->blind_count},
        {"processes", totals->processes},
        {"threads", totals->threads},
        {"duration_ns", totals->end - totals->start},
        {"stray_arguments", totals->stray_arguments},
        {"doubtful_arguments", totals->doubtful_arguments},
        {"stray_ends", totals->stray_ends},
    };

    for (size_t i = 0; i < COUNT_OF(members); i++)
        output_printf(output, "\"%s\": %" PRIu64 ",%s", members[i].key, members[i].value,
                      separator);
    output_printf(output, "\"whole\": %s,%s", report->is_whole ? "true" : "false", separator);
    json_string(output, "\"stop_reason\": ", text_of(report->stop_reason));
    output_printf(output, ",%s", separator);
    write_caps(output, totals);
}
