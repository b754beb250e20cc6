#include "loader/cli/hints.h"

#include "loader/cli/option_table.h"
#include "loader/probes/specs/nearest.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

#define FARTHEST_TYPO 8 /* two edits, as nearest.c weighs them */
#define TO_LAUNCH "to launch it, write `tracebpf -- %s`" SEE_HELP

static bool is_split_value(const char *word, const char *previous)
{
    return (strcmp(previous, "--stacks") == 0 && isdigit((unsigned char)*word)) ||
           (strcmp(previous, "--fast") == 0 && strcmp(word, "force") == 0);
}

void hint_at_word(const char *word, const char *previous, const char *subcommands)
{
    if (is_split_value(word, previous))
        log_error("unexpected word '%s'; write %s=%s", word, previous, word);
    else if (*word && !word[strspn(word, "0123456789")])
        log_error("unexpected word '%s'; if it is a PID, write -p %s, or -p PID,%s for several",
                  word, word, word);
    else if (fnmatch("*.@(tbpf|json)?(.gz)", word, FNM_EXTMATCH) == 0)
        log_error("unexpected word '%s'; read it with `tracebpf report %s`, or write it with -o %s",
                  word, word, word);
    else if (format_named(text_of(word)))
        log_error("unexpected word '%s'; for that format, add -o %s:FILE to a recording or to "
                  "`tracebpf report TRACE`",
                  word, word);
    else if (strchr(word, '/'))
        log_error("unexpected word '%s'; " TO_LAUNCH, word, word);
    else
        log_error("unexpected word '%s'; the subcommands, which come first, are %s; " TO_LAUNCH,
                  word, subcommands, word);
}

void hint_at_option(const char *word, int letter, unsigned takes)
{
    const struct option_spec *known = NULL;
    char name[64];
    struct nearest nearest = {.wanted = name + 2};

    if (letter)
        snprintf(name, sizeof name, "-%c", letter);
    else
        snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (const struct option_spec *spec = option_specs; spec->name; spec++) {
        if (letter ? spec->letter == letter : strcmp(spec->name, nearest.wanted) == 0)
            known = spec;
        if (!letter && option_applies(spec, takes))
            nearest_offer(&nearest, spec->name);
    }
    if (known && option_applies(known, takes))
        log_error("%s takes no value" SEE_HELP, name);
    else if (known)
        log_error("unknown option %s here; it belongs to another subcommand" SEE_HELP, name);
    else if (nearest.names[0] && nearest.distances[0] <= FARTHEST_TYPO)
        log_error("unknown option %s; the nearest is --%s" SEE_HELP, name, nearest.names[0]);
    else
        log_error("unknown option %s" SEE_HELP, name);
}
