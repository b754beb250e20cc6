/* --help. The shells' completions read it, so its lines of usage and options keep their form. */
#include "loader/cli/commands.h"

#include <stdio.h>

static const char introduction[] =
    "Traces the spans of running programs, and says why the slow ones were slow.\n"
    "\n"
    "To start:\n"
    "    sudo tracebpf --why -p PID -d 10s         name what slowed the slowest requests\n"
    "    tracebpf report trace.tbpf -o page.html   make a page of that, to send to someone\n"
    "    sudo tracebpf top -p PID                  see what is slow or stuck right now\n"
    "    tracebpf list -p PID                      see what a program lets you trace\n";

/* Each covers the rows of option_specs from the one that it names. */
static const struct {
    const char *first_option, *text;
} headings[] = {
    {"pid", "Common options"},
    {"follow", "Targets"},
    {"preset", "Programs without our markers"},
    {"sched", "What to record"},
    {"by", "Asking a trace"},
    {"flight", "Leaving it on"},
    {"quiet", "Messages"},
};

static void print_option(const struct option_spec *spec)
{
    struct string form =
        string_format("--%s%s%s", spec->name, option_has_arg(spec) == required_argument ? " " : "",
                      spec->value_name ?: "");

    printf("  %c%c%c %-23s %s\n", spec->letter ? '-' : ' ', spec->letter ?: ' ',
           spec->letter ? ',' : ' ', form.text, spec->help);
}

static void print_options(unsigned groups)
{
    const char *heading = NULL; /* that has yet to be printed */
    size_t next = 0;

    for (const struct option_spec *spec = option_specs; spec->name; spec++) {
        if (next < COUNT_OF(headings) && strcmp(spec->name, headings[next].first_option) == 0)
            heading = headings[next++].text;
        if (!option_applies(spec, groups))
            continue;
        if (heading)
            printf("\n%s:\n", heading);
        heading = NULL;
        print_option(spec);
    }
}

/* NULL if the subcommand has no use for it. */
static const char *describe_format(const struct format *format, const struct command *command)
{
    if (command == &diff_command)
        return format == &summary_format || format == &html_format ? "the comparison" : NULL;
    if (command != &explain_command || format == &json_format)
        return format->description;
    if (format->explain || format->rereads)
        return "the explanation";
    return format == &chrome_format || format == &perfetto_format || format == &spans_format
               ? "the slowest instances alone"
               : NULL;
}

static void print_format(const struct format *format, const struct command *command)
{
    const char *description = describe_format(format, command);

    if (description)
        printf("  %-10s %-15s %s\n", format->name, format->extension ?: "", description);
}

void help_print(const struct command *command, const struct command *const *all, size_t count)
{
    if (!command->name)
        puts(introduction);
    puts("Usage:");
    for (size_t i = 0; i < count; i++) {
        if (!command->name || all[i] == command)
            puts(all[i]->usage);
    }
    print_options(command->name ? command->groups : ~0U);
    if (!(command->groups & (TAKES_OUTPUTS | TAKES_PAIR)))
        return;
    puts("\nFormats, chosen by prefix or extension; add .gz to compress:");
    if (command == &explain_command)
        print_format(&json_format, command);
    for (const struct format *const *format = formats; *format; format++)
        print_format(*format, command);
}
