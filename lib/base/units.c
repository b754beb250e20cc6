#include "lib/base/units.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

struct unit {
    const char *name;
    uint64_t factor;
};

static const struct unit time_units[] = {
    {"ns", 1},          {"us", MICROSECOND},  {"ms", MILLISECOND},  {"s", SECOND},
    {"m", 60 * SECOND}, {"min", 60 * SECOND}, {"h", 3600 * SECOND}, {NULL, 0},
};

static const struct unit size_units[] = {
    {"", 1},      {"B", 1},   {"K", KIB},  {"KB", KIB},  {"KiB", KIB},      {"M", MIB}, {"MB", MIB},
    {"MiB", MIB}, {"G", GIB}, {"GB", GIB}, {"GiB", GIB}, {"T", 1024 * GIB}, {NULL, 0},
};

static bool parse_quantity(const char *string, const struct unit *units, uint64_t *result)
{
    size_t whole = strspn(string, DIGITS);
    size_t fraction = string[whole] == '.' ? strspn(string + whole + 1, DIGITS) : 0;
    const char *suffix = string + whole + (fraction ? fraction + 1 : 0);

    if (whole + fraction == 0)
        return false;
    for (; units->name; units++) {
        if (strcasecmp(suffix, units->name) == 0) {
            double value = strtod(string, NULL) * (double)units->factor + 0.5;
            *result = value < 0x1p62 ? (uint64_t)value : 0;
            return value < 0x1p62;
        }
    }
    return false;
}

bool parse_time(const char *string, uint64_t *ns)
{
    return parse_quantity(string, time_units, ns);
}

bool parse_size(const char *string, uint64_t *bytes)
{
    return parse_quantity(string, size_units, bytes);
}

bool parse_percent(const char *string, double *percent)
{
    static const struct unit units[] = {{"%", 1000000}, {NULL, 0}};
    uint64_t millionths = 0;
    bool valid = parse_quantity(string, units, &millionths);

    *percent = (double)millionths / 1e6;
    return valid;
}

uint32_t parse_percentile(struct text item)
{
    bool has_letter = item.size && item.data[0] == 'p';
    bool has_sign = item.size && item.data[item.size - 1] == '%';
    double percent = 0;

    return parse_percent(string_format("%.*s%s", (int)(item.size - has_letter),
                                       item.data + has_letter, has_sign ? "" : "%")
                             .text,
                         &percent) &&
                   (percent == 100 || percent < 99.99995)
               ? (uint32_t)lround(percent * 1e4)
               : 0;
}

bool parse_count(const char *string, uint64_t max, uint64_t *count)
{
    if (!*string || string[strspn(string, DIGITS)])
        return false;
    errno = 0;
    *count = strtoull(string, NULL, 10);
    return errno == 0 && *count <= max;
}

/* Three significant digits, in the largest of the four units that fits. */
static struct figure format_scaled(uint64_t number, double step, const char *const names[4])
{
    struct figure figure;
    double value = (double)number;
    int unit = 0;

    for (; unit < 3 && value >= 999.5; unit++)
        value /= step;
    int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    snprintf(figure.text, sizeof figure.text, "%.*f %s", decimals, value, names[unit]);
    return figure;
}

struct figure format_time(uint64_t ns)
{
    return format_scaled(ns, 1000, (const char *const[]){"ns", "us", "ms", "s"});
}

struct figure format_known_time(uint64_t ns)
{
    return ns == UINT64_MAX ? (struct figure){"?"} : format_time(ns);
}

struct figure format_size(uint64_t bytes)
{
    return format_scaled(bytes, 1024, (const char *const[]){"B", "KiB", "MiB", "GiB"});
}

struct figure format_count(uint64_t count)
{
    struct figure figure;
    char digits[24];
    int size = snprintf(digits, sizeof digits, "%" PRIu64, count);
    char *cursor = figure.text;

    for (int i = 0; i < size; i++) {
        if (i && (size - i) % 3 == 0)
            *cursor++ = ',';
        *cursor++ = digits[i];
    }
    *cursor = 0;
    return figure;
}

bool log_level_parse(const char *name, enum log_level *level)
{
    static const char *const names[] = {"error", "warn", "info", "debug"};

    for (enum log_level named = LEVEL_ERROR; named <= LEVEL_DEBUG; named++) {
        if (strcasecmp(name, names[named]) == 0) {
            *level = named;
            return true;
        }
    }
    return false;
}

struct string wait_status_describe(int status)
{
    const char *name = sigabbrev_np(WTERMSIG(status));

    if (!WIFSIGNALED(status))
        return string_format("exited with status %d", WEXITSTATUS(status));
    if (!name)
        return string_format("was killed by signal %d", WTERMSIG(status));
    return string_format("was killed by SIG%s%s", name, WCOREDUMP(status) ? " (core dumped)" : "");
}

struct figure format_percentile(uint32_t millionths)
{
    struct figure figure;

    snprintf(figure.text, sizeof figure.text, "p%g", millionths / 1e4);
    return figure;
}
