/* Walks the command line, and checks it as a whole. */
#include "lib/base/nearest.h"
#include "lib/base/units.h"
#include "loader/attach/selectors.h"
#include "loader/cli/commands.h"
#include "loader/sources/sampler.h"

#include <ctype.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#define FARTHEST_TYPO 8 /* two edits, as nearest.c weighs them */
#define TO_LAUNCH "to launch it, write `tracebpf -- %s`" SEE_HELP
#define DEFAULT_MAX_OVERHEAD 50
#define DEFAULT_BUFFER_SIZE (32 * MIB)
#define DEFAULT_COOLDOWN (5 * SECOND)
#define DEFAULT_INTERVAL SECOND
#define DEFAULT_MAX_DUMPS 20
#define DEFAULT_FLIGHT_MEMORY (64 * MIB)
#define DEFAULT_CAPTURE "trace.tbpf"
#define WHY_STACK_THRESHOLD MILLISECOND
#define FIRST_LONG_CODE 256

/* As in `--stacks 5ms`: getopt takes an optional value only after an '='. */
static bool is_split_value(const char *word, const char *previous)
{
    return ((strcmp(previous, "--stacks") == 0 || strcmp(previous, "--profile") == 0) &&
            isdigit((unsigned char)*word)) ||
           (strcmp(previous, "--fast") == 0 && strcmp(word, "force") == 0);
}

/* For a plain word on the command line of a recording. `previous` is the word before it. */
static void hint_at_word(const char *word, const char *previous, const char *subcommands)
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

/* `word` is --NAME or --NAME=VALUE if `letter` is 0. `groups` holds the subcommand's TAKES_ bits.
 */
static void hint_at_option(const char *word, int letter, unsigned groups)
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
        if (!letter && option_applies(spec, groups))
            nearest_add(&nearest, spec->name);
    }
    if (known && option_applies(known, groups))
        log_error("%s takes no value" SEE_HELP, name);
    else if (known)
        log_error("unknown option %s here; it belongs to another subcommand" SEE_HELP, name);
    else if (nearest.names[0] && nearest.distances[0] <= FARTHEST_TYPO)
        log_error("unknown option %s; the nearest is --%s" SEE_HELP, name, nearest.names[0]);
    else
        log_error("unknown option %s" SEE_HELP, name);
}

static int code_of(const struct option_spec *spec)
{
    return spec->letter ? spec->letter : FIRST_LONG_CODE + (int)(spec - option_specs);
}

/* A leading '-' makes getopt hand over plain words in order, and ':' keeps it silent. */
static void describe_for_getopt(unsigned groups, char *letters, struct option *longs)
{
    letters = stpcpy(letters, "-:");
    for (const struct option_spec *spec = option_specs; spec->name; spec++) {
        if (!option_applies(spec, groups))
            continue;
        *longs++ = (struct option){spec->name, option_has_arg(spec), NULL, code_of(spec)};
        if (spec->letter)
            *letters++ = spec->letter;
        if (spec->letter && spec->value_name)
            *letters++ = ':';
    }
    *letters = 0;
}

static bool take_word(struct parser *parser, char **words, unsigned groups)
{
    const char *word = *words;

    parser->value = word;
    if (groups & (TAKES_TRACE | TAKES_PAIR))
        return option_add_word(&parser->options->traces, word);
    if (groups & TAKES_FILE)
        return option_set_file(parser);
    if (groups & TAKES_RECORDING)
        hint_at_word(word, words[-1], parser->subcommands);
    else
        log_error("unexpected word '%s'" SEE_HELP, word);
    return false;
}

static bool take_option(struct parser *parser, int code, const char *word, unsigned groups)
{
    for (const struct option_spec *spec = option_specs; spec->name; spec++) {
        if (code_of(spec) == code) {
            parser->option = spec;
            parser->value = optarg;
            return spec->apply(parser);
        }
    }
    if (code == ':')
        log_error("%s needs a value" SEE_HELP, word);
    else
        hint_at_option(word, strncmp(word, "--", 2) == 0 ? 0 : optopt, groups);
    return false;
}

static bool add_default_output(struct options *options)
{
    const char *chosen = getenv("TRACEBPF_OUTPUT");
    bool added = option_add_output(
        &(struct parser){options, .value = chosen && *chosen ? chosen : DEFAULT_OUTPUT});

    if (added && options->live.why && options->outputs[0].format != &capture_format)
        added = option_add_destination(options, DEFAULT_CAPTURE);
    for (size_t i = 0; i < options->output_count; i++)
        options->outputs[i].is_default = true;
    return added;
}

/* Options that are given beside it keep their values. */
static void complete_why(struct options *options)
{
    struct settings *settings = &options->settings;

    settings->sched = settings->stacks = true;
    settings->sample_period = settings->sample_period ?: (__u32)(SECOND / DEFAULT_SAMPLE_RATE);
    options->live.stack_threshold = options->live.stack_threshold ?: WHY_STACK_THRESHOLD;
}

/* Checks the options of the flight recorder as a whole, and fills in their defaults. */
static bool complete_flight(struct options *options)
{
    struct flight_rules *rules = &options->flight;
    const char *stray = rules->trigger_count ? "--trigger"
                        : rules->cooldown    ? "--cooldown"
                        : rules->max_dumps   ? "--max-dumps"
                        : rules->memory      ? "--flight-memory"
                        : options->keep      ? "--keep"
                                             : NULL;

    if (!rules->length && stray)
        return log_failure("%s applies only to the flight recorder; add --flight 10s, or drop it",
                           stray);
    rules->cooldown = rules->cooldown ? rules->cooldown : earlier(rules->length, DEFAULT_COOLDOWN);
    rules->max_dumps = rules->max_dumps ?: options->keep ? UINT64_MAX : DEFAULT_MAX_DUMPS;
    rules->memory = rules->memory ? rules->memory : DEFAULT_FLIGHT_MEMORY;
    return true;
}

/* Takes the Prometheus file out of the outputs. One that is a stream is written at the end. */
static bool complete_metrics(struct options *options, unsigned groups)
{
    size_t kept = 0;

    for (size_t i = 0; i < options->output_count; i++) {
        const struct destination *output = &options->outputs[i];

        if (output->format != &prometheus_format || destination_is_stream(output) ||
            path_is_gzip(output->path))
            options->outputs[kept++] = *output;
        else if (options->metrics)
            return log_failure("two Prometheus files; give one, since they would be the same");
        else
            options->metrics = output->path;
    }
    options->output_count = kept;
    if (options->live.interval && !options->metrics && !(groups & TAKES_TOP))
        return log_failure(
            "--interval applies only to top and to metrics; add -o FILE.prom, or drop it");
    options->live.has_default_interval = !options->live.interval;
    options->live.interval = options->live.interval ?: DEFAULT_INTERVAL;
    return true;
}

static bool complete_outputs(struct options *options, unsigned groups)
{
    if (!options->output_count && !(groups & TAKES_TOP) && !add_default_output(options))
        return false;
    if (!complete_metrics(options, groups))
        return false;
    return options->output_count || !options->flight.length ||
           option_add_destination(options, options->live.why ? DEFAULT_CAPTURE : DEFAULT_OUTPUT);
}

static bool complete_recording(struct options *options, char **command, bool has_dashes,
                               unsigned groups)
{
    const char *problem = NULL;

    options->target.command = command;
    if (options->live.why)
        complete_why(options);
    if (*command && !option_choose_target(&options->target, TARGET_COMMAND))
        return false;
    if (options->target.kind == TARGET_NONE)
        problem = has_dashes ? "no command after --; write `tracebpf -- COMMAND [ARG...]`"
                             : "nothing to trace; give -p PID, --name GLOB, --unit NAME, -x FILE, "
                               "-a or -- COMMAND" SEE_HELP;
    else if (options->launch.user && options->target.kind != TARGET_COMMAND)
        problem = "--user applies only to a launched command; add `-- COMMAND`, or drop it";
    else if (options->settings.fast && options->settings.memory)
        problem = "--memory cannot work with --fast, since only the kernel can read those figures "
                  "at a marker; drop one of them";
    else if (options->launch.inject && options->target.kind != TARGET_COMMAND)
        problem = "--inject applies only to a launched command; to attach later, start the program "
                  "with the variables in docs/reference/inject.md, and drop it";
    return problem ? log_failure("%s", problem)
                   : complete_outputs(options, groups) && complete_flight(options);
}

static bool complete_report(struct options *options, unsigned groups)
{
    struct filter *filter = &options->filter;
    const char *problem = NULL;

    filter->pids = options->target.pids;
    filter->pid_count = options->target.pid_count;
    if (!options->traces.count && groups & TAKES_SPAN)
        problem = "no trace to explain; write `tracebpf explain TRACE [SPAN]`";
    else if (!options->traces.count)
        problem = "no trace to report on; write `tracebpf report TRACE`, or - for standard input";
    else if (filter->until && filter->until <= filter->from)
        problem = "--to is not after --from; both count from the start of the trace";
    return problem ? log_failure("%s", problem)
                   : (options->output_count || option_add_destination(options, "summary:-"));
}

bool options_parse(struct options *options, int argc, char **argv, unsigned groups,
                   const char *subcommands)
{
    struct parser parser = {
        .options = options, .level = LEVEL_INFO, .groups = groups, .subcommands = subcommands};
    struct option longs[MAX_OPTIONS + 1] = {0};
    char letters[2 * MAX_OPTIONS + 3];
    bool valid = true;

    *options = (struct options){.live.buffer_size = DEFAULT_BUFFER_SIZE,
                                .live.max_overhead = DEFAULT_MAX_OVERHEAD,
                                .top.view.sort = COLUMN_TOTAL};
    describe_for_getopt(groups, letters, longs);
    optind = 0;
    /* `at` is the word that getopt reads, which it does not move past in the middle of -abc. */
    for (int at = 1, code; valid && (code = getopt_long(argc, argv, letters, longs, NULL)) != -1;
         at = optind)
        valid = code == 1 ? take_word(&parser, argv + at, groups)
                          : take_option(&parser, code, argv[at], groups);
    if (!valid || !log_set_level(parser.level))
        return false;
    if (options->help || options->version)
        return true;
    options->filter.view.has_whole_stacks = log_enabled(LEVEL_DEBUG);
    if (groups & TAKES_RECORDING)
        valid =
            complete_recording(options, argv + optind, strcmp(argv[argc - 1], "--") == 0, groups);
    for (; valid && optind < argc && !(groups & TAKES_RECORDING); optind++)
        valid = take_word(&parser, argv + optind, groups);
    valid = valid && (!(groups & TAKES_TRACE) || complete_report(options, groups));
    options_suggest_explain(options);
    return valid;
}

void options_free(struct options *options)
{
    free(options->target.pids);
    selectors_free(options->target.selectors);
    free(options->traces.words);
    free(options->offsets.words);
    free(options->filter.only.words);
    free(options->filter.idle.words);
    free(options->filter.exclude.words);
}
