#include "lib/formats/text/summary.h"

#include "lib/base/units.h"
#include "lib/formats/common/plain.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_OTHER_ROWS 100

static const char *const verdicts[VERDICT_COUNT] = {
    [VERDICT_SLOWER] = "slower",
    [VERDICT_FASTER] = "faster",
    [VERDICT_SLOWER_TAIL] = "slower tail",
    [VERDICT_FASTER_TAIL] = "faster tail",
    [VERDICT_NEW] = "new",
    [VERDICT_VANISHED] = "vanished",
    [VERDICT_NOISE] = "within noise",
    [VERDICT_TOO_FEW] = "too few to judge",
    [VERDICT_INCOMPARABLE] = "not comparable",
};

const char *verdict_name(enum verdict verdict)
{
    return verdicts[verdict];
}

static struct title title_of(const struct change *change)
{
    const struct timing *timing = change_timing(change);
    /* One that is in only one trace may have a namesake in the other. */
    bool may_have_namesake = timing->has_namesake || timing == change->before || !change->before ||
                             change->before->has_namesake;

    return title_make(timing->name, timing->group, timing->is_async && may_have_namesake,
                      timing->values);
}

static struct figure format_duration(double ns)
{
    return format_time((uint64_t)fmin(fabs(ns) + 0.5, 0x1p63));
}

/* Within six columns: "+4.2%", "-35%", "x12". */
static struct figure format_share(double share, const char *plus)
{
    struct figure figure = {"huge"};
    double percent = fabs(100 * share);
    const char *sign = share < 0 ? "-" : plus;

    if (percent < 0.05)
        strcpy(figure.text, "0%");
    else if (percent < 999.5)
        snprintf(figure.text, sizeof figure.text, "%s%.*f%%", sign, percent < 9.95, percent);
    else if (share < 99998)
        snprintf(figure.text, sizeof figure.text, "x%.0f", share + 1);
    return figure;
}

struct string change_describe(const struct change *change)
{
    const struct shift *shift = &change->shift;
    /* In the direction of the change: a rise of 100% is as large as a fall of 50%. */
    double least = shift->after < shift->before ? shift->noise / (1 + shift->noise) : shift->noise;
    struct string noise = change->verdict == VERDICT_TOO_FEW
                              ? string_format("%" PRIu64 " and %" PRIu64 " spans",
                                              change->before->count, change->after->count)
                              : string_format("noise %s", format_share(least, "").text);

    return string_format("%s: %s %s -> %s, %s (%s)", title_of(change).text, shift->statistic,
                         format_duration(shift->before).text, format_duration(shift->after).text,
                         format_share(growth(shift->before, shift->after), "+").text, noise.text);
}

static void print_growth(struct output *output, const struct change *change, double before,
                         double after)
{
    bool has_growth = change->before && change->after && change->verdict != VERDICT_INCOMPARABLE;

    output_printf(output, " %-6s", has_growth ? format_share(growth(before, after), "+").text : "");
}

static void print_time(struct output *output, const struct change *change, double before,
                       double after)
{
    output_printf(output, " %8s",
                  after != (double)PERCENTILE_UNKNOWN ? format_duration(after).text : "?");
    print_growth(output, change, before, after);
}

static void print_row(struct output *output, const struct change *change, int column,
                      size_t percentiles)
{
    const struct timing *after = change_timing(change);
    const struct timing *before = change->before ? change->before : after;
    struct title title = title_of(change);
    bool has_own_line = title.has_values && title.width > column;

    output_printf(output, "%s%s%*s %8" PRIu64, title.text, has_own_line ? "\n" : "",
                  has_own_line           ? column
                  : title.width < column ? column - title.width
                                         : 0,
                  "", after->count);
    print_growth(output, change, (double)before->count, (double)after->count);
    print_time(output, change, before->mean, after->mean);
    for (size_t i = 0; i < percentiles; i++)
        print_time(output, change, (double)before->shown[i], (double)after->shown[i]);
    output_printf(output, " %9s  %s",
                  change->verdict == VERDICT_INCOMPARABLE
                      ? ""
                      : string_format("%c%s", change->effect <= -0.5 ? '-' : '+',
                                      format_duration(change->effect).text)
                            .text,
                  verdicts[change->verdict]);
    if (change->verdict == VERDICT_NOISE)
        output_printf(output, " (%s: %s)", change->shift.statistic,
                      format_share(change->shift.noise, "").text);
    output_end_record(output, "\n");
}

static void print_table(struct output *output, const struct comparison *comparison)
{
    int column = (int)strlen("name");
    size_t others = 0;

    for (size_t i = 0; i < comparison->count; i++) {
        struct title title = title_of(&comparison->changes[i]);

        column = title_widen(&title, column);
    }
    output_printf(output, "%-*s %8s %15s", column, "name", "count", "mean");
    for (size_t i = 0; i < comparison->percentiles.count; i++)
        output_printf(output, " %15s", format_percentile(comparison->percentiles.list[i]).text);
    output_printf(output, " %16s  verdict\n", "effect");
    for (size_t i = 0; i < comparison->count; i++) {
        const struct change *change = &comparison->changes[i];

        /* With --by, a key can have thousands of values that came only once. */
        if (change->verdict < VERDICT_NEW || !change_timing(change)->values.size ||
            others++ < MAX_OTHER_ROWS)
            print_row(output, change, column, comparison->percentiles.count);
    }
    if (others > MAX_OTHER_ROWS)
        output_printf(output, "... and %zu more values that are neither slower nor faster\n",
                      others - MAX_OTHER_ROWS);
    output_string(output, "\n");
}

/* Whether less than half of the change in its mean is in its self time. */
static bool is_inherited(const struct change *change)
{
    double gain = change->after->mean - change->before->mean;
    double own = change->after->mean_self - change->before->mean_self;

    return gain * change->effect > 0 && own / gain < 0.5;
}

struct string change_describe_finding(const struct change *change)
{
    return string_format("%.4000s%s", change_describe(change).text,
                         is_inherited(change) ? ", mostly in spans inside it" : "");
}

static void print_findings(struct output *output, const struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->count; i++) {
        const struct change *change = &comparison->changes[i];

        if (change->verdict >= VERDICT_NEW)
            continue;
        output_printf(output, "%-7s %s\n", change->effect > 0 ? "Slower:" : "Faster:",
                      change_describe_finding(change).text);
        output_boundary(output);
    }
}

struct string comparison_count_verdicts(const struct comparison *comparison)
{
    struct string text =
        string_format("%s name%s", format_count(comparison->count).text, plural(comparison->count));
    size_t counts[VERDICT_COUNT] = {0};
    const char *separator = ": ";

    for (size_t i = 0; i < comparison->count; i++)
        counts[comparison->changes[i].verdict]++;
    for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        if (!counts[verdict])
            continue;
        string_append(text.text, "%s%s %s", separator, format_count(counts[verdict]).text,
                      verdicts[verdict]);
        separator = ", ";
    }
    string_append(text.text, ".");
    return text;
}

void comparison_print(struct output *output, const struct comparison *comparison)
{
    if (comparison->count == 0)
        return;
    print_table(output, comparison);
    print_findings(output, comparison);
    output_printf(output, "%s\n", comparison_count_verdicts(comparison).text);
}
