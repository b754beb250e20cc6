
#include "lib/base/units.h"
#include "loader/probes/operand.h"
#include "loader/probes/registry.h"
#include "loader/symbols/image.h"

#include <stdlib.h>

static void print_probe(FILE *out, const struct usdt_probe *probe, const char *indent)
{
    const char *arguments = probe->arguments;

    fprintf(out, "%s  %s:%s(", indent, printable(text_of(probe->provider)).text,
            printable(text_of(probe->name)).text);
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
    fprintf(out, ")  %zu site%s\n", probe->sites, plural(probe->sites));
}

static void print_spec(FILE *out, const struct usdt_probe *begin, const char *end,
                       const char *indent)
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

static void print_pair(FILE *out, const struct usdt_probes *usdt, const struct usdt_probe *begin,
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
        if (usdt_has_probe(usdt, begin->provider, name) && used + strlen(name) + 2 <= sizeof list)
            stpcpy(stpcpy(list + used, used ? "|" : ""), name);
    }
    if (*list)
        print_spec(out, begin, list, indent);
}

void listing_print_presets(FILE *out, const struct usdt_probes *usdt, const char *indent)
{
    struct site_registry *registry = calloc(1, sizeof *registry);

    if (!registry)
        return;
    registry_add_probes(registry, usdt);
    struct string fitting = find_fitting_presets(registry);
    if (*fitting.text)
        fprintf(out, "%s  fits: %s\n", indent, fitting.text);
    registry_free(registry);
    free(registry);
}

void listing_print(FILE *out, const struct usdt_probes *usdt, const char *indent)
{
    for (size_t i = 0; i < usdt->probe_count; i++)
        print_probe(out, &usdt->probes[i], indent);
    for (size_t i = 0; i < usdt->probe_count; i++)
        print_pair(out, usdt, &usdt->probes[i], indent);
}

void listing_print_briefly(FILE *out, const struct usdt_probes *usdt, const char *indent)
{
    const struct usdt_probe *probes = usdt->probes;

    for (size_t first = 0, end = 0; first < usdt->probe_count; first = end) {
        while (end < usdt->probe_count && strcmp(probes[end].provider, probes[first].provider) == 0)
            end++;
        fprintf(out, "%s  %s:*  %zu probe%s\n", indent,
                printable(text_of(probes[first].provider)).text, end - first, plural(end - first));
    }
}

bool listing_stands_out(const struct usdt_probes *usdt)
{
    static const char *const runtime[] = {"libc", "libm",   "libpthread",
                                          "rtld", "libgcc", "libstdcxx"};

    for (size_t i = 0; i < usdt->probe_count; i++) {
        size_t known = 0;

        while (known < COUNT_OF(runtime) && strcmp(usdt->probes[i].provider, runtime[known]) != 0)
            known++;
        if (known == COUNT_OF(runtime))
            return true;
    }
    return false;
}
