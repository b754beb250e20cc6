#include "loader/cli/option_table.h"

#include "lib/base/units.h"
#include "loader/cli/flight_options.h"
#include "loader/cli/top_options.h"
#include "loader/output/otlp/url.h"
#include "loader/probes/specs/patterns.h"
#include "loader/probes/specs/presets.h"
#include "loader/session/inject.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MIN_BUFFER_SIZE (4 * KIB)
#define MAX_BUFFER_SIZE GIB
#define DEFAULT_STACK_THRESHOLD (10 * MILLISECOND)
#define MIN_MAX_SIZE (4 * KIB)

bool option_reject(const struct parser *parser, const char *expected)
{
    log_error("--%s: '%s' is not %s", parser->option->name, parser->value, expected);
    return false;
}

bool option_choose_target(struct target *target, enum target_kind kind)
{
    if (target->kind == TARGET_NONE || (target->kind == kind && kind != TARGET_FILE)) {
        target->kind = kind;
        return true;
    }
    log_error("more than one target; give one of -p PID[,PID...], -x FILE, -a and -- COMMAND");
    return false;
}

static bool add_pids(struct parser *parser)
{
    struct target *target = &parser->options->target;
    const char *cursor = parser->value;
    pid_t *pids = reallocarray(target->pids, target->pid_count + strlen(cursor) + 1, sizeof *pids);

    if (!pids)
        return false;
    target->pids = pids;
    do {
        size_t size = strcspn(cursor, ", \n"); /* as from pidof and pgrep */
        char digits[16];
        uint64_t pid;

        snprintf(digits, sizeof digits, "%.*s", (int)size, cursor);
        if (size >= sizeof digits || !parse_count(digits, INT_MAX, &pid) || pid == 0)
            return option_reject(parser, "a PID or a list of PIDs; write -p 1234 or -p 1234,5678");
        pids[target->pid_count++] = (pid_t)pid;
        cursor += size;
    } while (*cursor++);
    return option_choose_target(target, TARGET_PIDS);
}

static bool set_follow(struct parser *parser)
{
    return parser->options->target.follow = true;
}

bool option_set_file(struct parser *parser)
{
    parser->options->target.file = parser->value;
    return option_choose_target(&parser->options->target, TARGET_FILE);
}

static bool set_all(struct parser *parser)
{
    return option_choose_target(&parser->options->target, TARGET_ALL);
}

static const struct format *guess_format(const char *path)
{
    const struct format *format = format_for_path(path);
    const char *name = strrchr(path, '/');

    return format || strpbrk(name ? name : path, ".:") ? format : &chrome_format;
}

bool option_add_destination(struct options *options, const char *spec)
{
    const char *colon = strchr(spec, ':');
    struct destination added = {
        .format = colon ? format_named((struct text){spec, (size_t)(colon - spec)}) : NULL,
        .path = spec};

    if (!url_check_output(spec))
        return false;
    if (added.format)
        added.path = colon + 1;
    else if (!colon || spec[strspn(spec, "abcdefghijklmnopqrstuvwxyz")] != ':')
        added.format = guess_format(spec);
    if (!added.format || !*added.path) {
        log_error("cannot tell the %s of the output '%s'; write FORMAT:FILE, such as "
                  "chrome:trace.out, or use a known extension" SEE_HELP,
                  added.format ? "file" : "format", spec);
        return false;
    }
    for (size_t i = 0; i < options->output_count; i++) {
        if (strcmp(options->outputs[i].path, added.path) == 0 &&
            (added.format->is_timeline || options->outputs[i].format->is_timeline)) {
            log_error("two outputs go to '%s'; give each its own file", url_shown(added.path).text);
            return false;
        }
    }
    if (options->output_count == MAX_OUTPUTS) {
        log_error("too many outputs; give at most %d", MAX_OUTPUTS);
        return false;
    }
    options->outputs[options->output_count++] = added;
    return true;
}

static bool add_output(struct parser *parser)
{
    return option_add_destination(parser->options, parser->value);
}

static bool set_duration(struct parser *parser)
{
    return (parse_time(parser->value, &parser->options->live.duration) &&
            parser->options->live.duration) ||
           option_reject(parser,
                         "a time above zero; write a number and a unit: 500ms, 5s, 2m or 1.5h");
}

static bool set_max_size(struct parser *parser)
{
    uint64_t *size = &parser->options->max_size;

    return (parse_size(parser->value, size) && *size >= MIN_MAX_SIZE) ||
           option_reject(parser, "a size of at least 4K; write 64K, 500M or 2G");
}

/* The kernel wants a power of two, and whole pages. */
static bool set_buffer_size(struct parser *parser)
{
    uint64_t wanted;
    uint64_t size = (uint64_t)sysconf(_SC_PAGESIZE);

    if (!parse_size(parser->value, &wanted) || wanted < MIN_BUFFER_SIZE || wanted > MAX_BUFFER_SIZE)
        return option_reject(parser, "a size from 4K to 1G; write 64K or 32M");
    while (size < wanted)
        size *= 2;
    parser->options->live.buffer_size = size;
    return true;
}

static bool set_user(struct parser *parser)
{
    return (parser->options->launch.user = parser->value) != NULL;
}

static bool add_inject(struct parser *parser)
{
    return inject_parse(parser->value, &parser->options->launch.inject);
}

static bool append(const char ***list, size_t *count, const char *word)
{
    const char **longer = reallocarray(*list, *count + 1, sizeof *longer);

    if (!longer)
        return false;
    longer[(*count)++] = word;
    *list = longer;
    return true;
}

bool option_add_word(struct words *list, const char *word)
{
    return append(&list->words, &list->count, word);
}

static bool add_offset(struct parser *parser)
{
    return option_add_word(&parser->options->offsets, parser->value);
}

static bool add_glob(struct globs *globs, const char *pattern)
{
    return append(&globs->patterns, &globs->count, pattern);
}

static bool add_only(struct parser *parser)
{
    return add_glob(&parser->options->filter.only, parser->value);
}

static bool add_exclude(struct parser *parser)
{
    return add_glob(&parser->options->filter.exclude, parser->value);
}

bool option_take_time(struct parser *parser, uint64_t *time)
{
    *time = 0;
    return strcmp(parser->value, "0") == 0 || parse_time(parser->value, time) ||
           option_reject(parser, "a time; write a number and a unit: 250ns, 10us, 5ms or 1s");
}

static bool set_min_duration(struct parser *parser)
{
    return option_take_time(parser, &parser->options->filter.min_duration);
}

static bool set_from(struct parser *parser)
{
    return option_take_time(parser, &parser->options->filter.from);
}

static bool set_to(struct parser *parser)
{
    uint64_t *until = &parser->options->filter.until;

    return option_take_time(parser, until) &&
           (*until ||
            option_reject(parser, "a time above zero; it counts from the start of the trace"));
}

static bool set_limit(struct parser *parser)
{
    parser->options->diff.has_limit = true;
    return parse_percent(parser->value, &parser->options->diff.limit_percent) ||
           option_reject(parser, "a percentage; write 10% or 2.5%, with the sign");
}

static bool set_depth(struct parser *parser)
{
    uint64_t depth;

    if (!parse_count(parser->value, UINT32_MAX, &depth) || depth == 0)
        return option_reject(parser, "a depth; write 1 for the top level only, or a larger number");
    parser->options->filter.depth = (uint32_t)depth;
    return true;
}

static bool set_start_paused(struct parser *parser)
{
    return parser->options->live.start_paused = true;
}

static bool set_raw_sql(struct parser *parser)
{
    return parser->options->live.raw_sql = true;
}

static bool set_memory(struct parser *parser)
{
    parser->options->settings.memory = true;
    return true;
}

static bool set_fast(struct parser *parser)
{
    parser->options->settings.fast = parser->value ? FAST_FORCED : FAST_ON;
    return !parser->value || strcmp(parser->value, "force") == 0 ||
           option_reject(parser, "a choice; write --fast or --fast=force");
}

static bool set_sched(struct parser *parser)
{
    parser->options->settings.sched = true;
    return true;
}

static bool set_stacks(struct parser *parser)
{
    uint64_t *threshold = &parser->options->live.stack_threshold;

    *threshold = DEFAULT_STACK_THRESHOLD;
    if (parser->value && !(parse_time(parser->value, threshold) && *threshold))
        return option_reject(parser, "a time above zero; write --stacks=500us or --stacks=50ms");
    parser->options->settings.stacks = true;
    return set_sched(parser);
}

static bool add_span(struct parser *parser)
{
    parser->options->settings.usdt = true;
    return specs_add_span(&parser->options->target.rules, parser->value);
}

static bool add_preset(struct parser *parser)
{
    parser->options->settings.usdt = true;
    return specs_add_preset(&parser->options->target.rules, parser->value);
}

static bool add_function(struct parser *parser)
{
    parser->options->settings.usdt = true;
    return patterns_add(&parser->options->target.rules, parser->value);
}

static bool set_level(struct parser *parser)
{
    parser->level = parser->option->letter == 'q' ? LEVEL_WARN : LEVEL_DEBUG;
    return true;
}

static bool set_help(struct parser *parser)
{
    return parser->options->help = true;
}

static bool set_version(struct parser *parser)
{
    return parser->options->version = true;
}

const struct option_spec option_specs[] = {
    {TAKES_PROCESSES | TAKES_TRACE, 'p', "pid", "PID[,PID...]", add_pids,
     "trace running processes; report: keep only these"},
    {TAKES_RECORDING, 'f', "follow", NULL, set_follow, "with -p: and their descendants"},
    {TAKES_RECORDING, 'x', "file", "FILE", option_set_file,
     "trace every process that maps this file"},
    {TAKES_PROCESSES, 'a', "all", NULL, set_all, "trace every instrumented process"},
    {TAKES_OUTPUTS, 'o', "output", "[FORMAT:]FILE", add_output,
     "repeatable; - is stdout (trace.json; report: summary:-)"},
    {TAKES_RECORDING, 'd', "duration", "TIME", set_duration, "stop after 500ms, 5s, 2m, 1.5h, ..."},
    {TAKES_OUTPUTS, 0, "max-size", "SIZE", set_max_size, "stop when a timeline is this large"},
    {TAKES_RECORDING, 0, "user", "NAME", set_user, "whom the command runs as (default: you)"},
    {TAKES_RECORDING, 0, "inject", "nvtx,itt,amd", add_inject, "take the command's vendor markers"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "only", "GLOB", add_only, "keep only these names or groups"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "exclude", "GLOB", add_exclude,
     "leave out these names or groups"},
    {TAKES_OUTPUTS, 0, "min-duration", "TIME", set_min_duration, "draw no shorter span"},
    {TAKES_OUTPUTS, 0, "depth", "N", set_depth, "draw no deeper span; 1 is the top level"},
    {TAKES_TRACE, 0, "from", "TIME", set_from, "report: start this far into the trace"},
    {TAKES_TRACE, 0, "to", "TIME", set_to, "report: stop this far into the trace"},
    {TAKES_PAIR, 0, "fail-above", "PERCENT", set_limit,
     "diff: exit 3 if a span is this much slower"},
    {TAKES_TRACE, 0, "offset", "TRACE=TIME", add_offset,
     "report: move a merged trace: b.tbpf=-3ms"},
    {TAKES_RECORDING, 0, "start-paused", NULL, set_start_paused, "wait for TRACEBPF_RESUME()"},
    {TAKES_RECORDING, 0, "fast", "[=force]", set_fast, "take timestamps in the process"},
    {TAKES_RECORDING, 0, "memory", NULL, set_memory, "add peak resident size and page faults"},
    {TAKES_RECORDING, 0, "sched", NULL, set_sched, "add CPU, runnable and blocked time"},
    {TAKES_RECORDING, 0, "stacks", "[=TIME]", set_stacks,
     "--sched, and where spans block this long (10ms)"},
    {TAKES_RECORDING, 0, "preset", "NAME", add_preset,
     "postgres, python, python-calls, hotspot, ... or a file"},
    {TAKES_RECORDING, 0, "raw-sql", NULL, set_raw_sql, "keep the literals and comments in SQL"},
    {TAKES_RECORDING, 0, "span", "SPEC", add_span, "any USDT probes, as PROVIDER:BEGIN,END"},
    {TAKES_RECORDING, 0, "function", "[FILE:]GLOB", add_function,
     "a span for each call of these functions"},
    {TAKES_RECORDING, 0, "buffer-size", "SIZE", set_buffer_size, "the kernel ring (default: 32M)"},
    {TAKES_FLIGHT, 0, "flight", "TIME", flight_set_length,
     "keep only the last TIME, and write it on a trigger"},
    {TAKES_FLIGHT, 0, "trigger", "'GLOB>TIME'", flight_add_trigger,
     "dump when such a span lasts longer; repeatable"},
    {TAKES_FLIGHT, 0, "cooldown", "TIME", flight_set_cooldown,
     "least time between dumps (default: up to 5s)"},
    {TAKES_FLIGHT, 0, "max-dumps", "N", flight_set_max_dumps,
     "stop after this many dumps (default: 20)"},
    {TAKES_FLIGHT, 0, "flight-memory", "SIZE", flight_set_memory,
     "for the events that are kept (default: 64M)"},
    {TAKES_TOP, 0, "interval", "TIME", top_set_interval,
     "top: what each table covers (default: 1s)"},
    {TAKES_TOP, 0, "sort", "COLUMN", top_set_sort,
     "top: rate, total, self, p50, p99, max, lost or name"},
    {TAKES_TOP, 0, "by", "name|process", top_set_by, "top: what a row stands for"},
    {0, 'q', "quiet", NULL, set_level, "only warnings, errors and the Tracing line"},
    {0, 'v', "verbose", NULL, set_level, "also say what is attached, and how"},
    {0, 'h', "help", NULL, set_help, "print this help"},
    {0, 0, "version", NULL, set_version, "print the version"},
    {0},
};

_Static_assert(COUNT_OF(option_specs) <= MAX_OPTIONS, "raise MAX_OPTIONS");
