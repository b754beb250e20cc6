#include "loader/probes/listing.h"

#include "lib/base/units.h"
#include "loader/probes/diagnostics.h"
#include "loader/probes/operand.h"
#include "loader/symbols/image.h"

#include <stdlib.h>

struct shown {
    char text[PRINTABLE_SIZE(MAX_WORD)];
};

static struct shown show(const char *word)
{
    struct shown shown;

    text_printable(text_of(word), shown.text, sizeof shown.text);
    return shown;
}

static void print_probe(FILE *out, const struct offer *offer, const char *indent)
{
    const char *arguments = offer->arguments;

    fprintf(out, "%s  %s:%s(", indent, show(offer->provider).text, show(offer->name).text);
    for (int i = 0; *arguments && i < MAX_PROBE_ARGUMENTS; i++) {
        struct operand operand = operand_parse(arguments, OWN_MACHINE);

        fprintf(out, "%sarg%d ", i ? ", " : "", i);
        if (operand.mode == OPERAND_NONE)
            fputs("unreadable", out);
        else
            fprintf(out, "%c%d",
                    operand.is_real     ? 'f'
                    : operand.is_signed ? 'i'
                                        : 'u',
                    8 * operand.size);
        arguments = operand_skip(arguments);
    }
    fprintf(out, ")  %zu site%s\n", offer->sites, plural(offer->sites));
}

static void print_spec(FILE *out, const struct offer *begin, const char *end, const char *indent)
{
    char spec[4 * MAX_WORD];
    struct rules rules = {0};
    struct spec_error error;

    snprintf(spec, sizeof spec, "%s:%s,%s", begin->provider, begin->name, end);
    /* It is meant to be pasted into a shell, and the file chose the names. */
    if (!spec[strcspn(spec, "'\"() \t\n\v\f\r")] && rules_add(&rules, text_of(spec), NULL, &error))
        fprintf(out, "%s  pair: --span '%s'\n", indent, spec);
    rules_free(&rules);
}

static void print_pair(FILE *out, const struct usdt_probes *usdt, const struct offer *begin,
                       const char *indent)
{
    static const char *const begins[] = {"start", "begin", "entry", "enter"};
    static const char *const ends[] = {"done",   "end",   "return", "exit", "stop",
                                       "finish", "leave", "commit", "abort"};
    const size_t suffix = strlen("start");
    size_t stem = strlen(begin->name) - suffix;
    char name[2 * MAX_WORD];
    char list[2 * MAX_WORD] = "";
    bool is_begin = false;

    for (size_t i = 0; strlen(begin->name) >= suffix && i < COUNT_OF(begins); i++)
        is_begin |= strcmp(begin->name + stem, begins[i]) == 0;
    for (size_t i = 0; is_begin && i < COUNT_OF(ends); i++) {
        size_t used = strlen(list);

        snprintf(name, sizeof name, "%.*s%s", (int)stem, begin->name, ends[i]);
        if (usdt_offers(usdt, begin->provider, name) && used + strlen(name) + 2 <= sizeof list)
            stpcpy(stpcpy(list + used, used ? "|" : ""), name);
    }
    if (*list)
        print_spec(out, begin, list, indent);
}

static void print_presets(FILE *out, const struct usdt_probes *usdt, const char *indent)
{
    struct site_registry *registry = calloc(1, sizeof *registry);

    if (!registry)
        return;
    registry_add_offers(registry, usdt);
    struct fitting fitting = advise_presets(registry);
    if (*fitting.text)
        fprintf(out, "%s  fits: %s\n", indent, fitting.text);
    registry_free(registry);
    free(registry);
}

void offers_print(FILE *out, const struct usdt_probes *usdt, const char *indent)
{
    for (size_t i = 0; i < usdt->offer_count; i++)
        print_probe(out, &usdt->offers[i], indent);
    for (size_t i = 0; i < usdt->offer_count; i++)
        print_pair(out, usdt, &usdt->offers[i], indent);
    print_presets(out, usdt, indent);
}

void offers_print_briefly(FILE *out, const struct usdt_probes *usdt, const char *indent)
{
    const struct offer *offers = usdt->offers;

    for (size_t first = 0, end = 0; first < usdt->offer_count; first = end) {
        while (end < usdt->offer_count && strcmp(offers[end].provider, offers[first].provider) == 0)
            end++;
        fprintf(out, "%s  %s:*  %zu probe%s\n", indent, show(offers[first].provider).text,
                end - first, plural(end - first));
    }
    print_presets(out, usdt, indent);
}

bool offers_stand_out(const struct usdt_probes *usdt)
{
    static const char *const runtime[] = {"libc", "libm",   "libpthread",
                                          "rtld", "libgcc", "libstdcxx"};

    for (size_t i = 0; i < usdt->offer_count; i++) {
        size_t known = 0;

        while (known < COUNT_OF(runtime) && strcmp(usdt->offers[i].provider, runtime[known]) != 0)
            known++;
        if (known == COUNT_OF(runtime))
            return true;
    }
    return false;
}
