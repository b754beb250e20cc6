#include "loader/cli/commands.h"

#include "lib/base/array.h"
#include "lib/base/units.h"
#include "loader/attach/selectors.h"
#include "loader/output/dump_files.h"
#include "loader/probes/specs/rules.h"
#include "loader/session/launch.h"
#include "loader/sources/sampler.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define JSON_PREFIX "json:"
#define MIN_BUFFER_SIZE (4 * KIB)
#define MAX_BUFFER_SIZE GIB
#define MAX_SAMPLE_RATE 10000
#define DEFAULT_STACK_THRESHOLD (10 * MILLISECOND)

static bool option_reject(const struct parser *parser, const char *expected)
{
    return log_failure("--%s: '%s' is not %s", parser->option->name, parser->value, expected);
}

bool option_choose_target(struct target *target, enum target_kind kind)
{
    if (target->kind == TARGET_NONE || (target->kind == kind && kind != TARGET_FILE)) {
        target->kind = kind;
        return true;
    }
    return log_failure("more than one target; give one of -p PID[,PID...], -x FILE, -a and -- "
                       "COMMAND, or any mix of --name, --cgroup and --unit");
}

/* The member of struct options that the option's row names. */
static void *member_of(const struct parser *parser)
{
    return (char *)parser->options + parser->option->member;
}

static bool set_flag(struct parser *parser)
{
    return *(bool *)member_of(parser) = true;
}

static bool set_setting(struct parser *parser)
{
    return (*(__u32 *)member_of(parser) = true);
}

static bool set_string(struct parser *parser)
{
    return (*(const char **)member_of(parser) = parser->value) != NULL;
}

bool option_add_word(struct words *list, const char *word)
{
    const char **added = ARRAY_PUSH(list->words, list->count);

    return added && (*added = word);
}

static bool add_word(struct parser *parser)
{
    return option_add_word(member_of(parser), parser->value);
}

static bool set_time(struct parser *parser)
{
    uint64_t *time = member_of(parser);

    *time = 0;
    return strcmp(parser->value, "0") == 0 || parse_time(parser->value, time) ||
           option_reject(parser, "a time; write a number and a unit: 250ns, 10us, 5ms or 1s");
}

/* `parse` is parse_time() or parse_size(). */
static bool set_within(struct parser *parser, bool (*parse)(const char *, uint64_t *),
                       uint64_t least, uint64_t most, const char *expected)
{
    uint64_t *value = member_of(parser);

    return (parse(parser->value, value) && *value >= least && *value <= most) ||
           option_reject(parser, expected);
}

static bool set_duration(struct parser *parser)
{
    return set_within(parser, parse_time, 1, UINT64_MAX,
                      "a time above zero; write a number and a unit: 500ms, 5s, 2m or 1.5h");
}

static bool set_to(struct parser *parser)
{
    return set_time(parser) &&
           (parser->options->filter.until ||
            option_reject(parser, "a time above zero; it counts from the start of the trace"));
}

static bool set_max_size(struct parser *parser)
{
    return set_within(parser, parse_size, 4 * KIB, UINT64_MAX,
                      "a size of at least 4K; write 64K, 500M or 2G");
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

bool option_set_file(struct parser *parser)
{
    parser->options->target.file = parser->value;
    return option_choose_target(&parser->options->target, TARGET_FILE);
}

static bool set_all(struct parser *parser)
{
    return option_choose_target(&parser->options->target, TARGET_ALL);
}

static bool add_selector(struct parser *parser, enum selector_kind kind)
{
    struct target *target = &parser->options->target;

    parser->options->settings.selectors = true;
    target->selectors = target->selectors ?: calloc(1, sizeof *target->selectors);
    return target->selectors && option_choose_target(target, TARGET_SELECTED) &&
           selectors_add(target->selectors, kind, parser->value);
}

static bool add_name(struct parser *parser)
{
    return add_selector(parser, SELECT_NAME);
}

static bool add_cgroup(struct parser *parser)
{
    return add_selector(parser, SELECT_CGROUP);
}

static bool add_unit(struct parser *parser)
{
    return add_selector(parser, SELECT_UNIT);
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
    if (colon && strncmp(spec, JSON_PREFIX, strlen(JSON_PREFIX)) == 0)
        added.format = &json_format;
    if (added.format)
        added.path = colon + 1;
    else if (!colon || spec[strspn(spec, "abcdefghijklmnopqrstuvwxyz")] != ':')
        added.format = guess_format(spec);
    if (!added.format || !*added.path)
        return log_failure("cannot tell the %s of the output '%s'; write FORMAT:FILE, such as "
                           "chrome:trace.out, or use a known extension" SEE_HELP,
                           added.format ? "file" : "format", spec);
    for (size_t i = 0; i < options->output_count; i++) {
        if (strcmp(options->outputs[i].path, added.path) == 0 &&
            (added.format->is_timeline || options->outputs[i].format->is_timeline))
            return log_failure("two outputs go to '%s'; give each its own file",
                               url_shown(added.path).text);
    }
    if (options->output_count == MAX_OUTPUTS)
        return log_failure("too many outputs; give at most %d", MAX_OUTPUTS);
    options->outputs[options->output_count++] = added;
    return true;
}

bool option_add_output(struct parser *parser)
{
    if (strncmp(parser->value, JSON_PREFIX, strlen(JSON_PREFIX)) == 0 &&
        !(parser->groups & TAKES_SPAN))
        return log_failure("the format json is for `tracebpf explain`; for a timeline write "
                           "chrome:FILE, and for a script spans:FILE");
    return option_add_destination(parser->options, parser->value);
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

static bool add_inject(struct parser *parser)
{
    return inject_parse(parser->value, &parser->options->launch.inject);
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

static bool set_fast(struct parser *parser)
{
    parser->options->settings.fast = parser->value ? FAST_FORCED : FAST_ON;
    return !parser->value || strcmp(parser->value, "force") == 0 ||
           option_reject(parser, "a choice; write --fast or --fast=force");
}

static bool set_stacks(struct parser *parser)
{
    uint64_t *threshold = &parser->options->live.stack_threshold;

    *threshold = DEFAULT_STACK_THRESHOLD;
    if (parser->value && !(parse_time(parser->value, threshold) && *threshold))
        return option_reject(parser, "a time above zero; write --stacks=500us or --stacks=50ms");
    parser->options->settings.stacks = true;
    parser->options->settings.sched = true;
    return true;
}

static bool set_profile(struct parser *parser)
{
    uint64_t rate = DEFAULT_SAMPLE_RATE;

    if (parser->value && !(parse_count(parser->value, MAX_SAMPLE_RATE, &rate) && rate))
        return option_reject(parser, "a number of samples a second from 1 to 10000; write "
                                     "--profile=99 or --profile=1999");
    parser->options->settings.sample_period = (__u32)(SECOND / rate);
    parser->options->live.needs_samples = true;
    return true;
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

static bool set_flight(struct parser *parser)
{
    return set_within(parser, parse_time, 1, UINT64_MAX,
                      "a time above zero; write how much to keep: 500ms, 10s or 2m");
}

static bool add_trigger(struct parser *parser)
{
    struct flight_rules *rules = &parser->options->flight;

    if (rules->trigger_count == MAX_TRIGGERS)
        return log_failure(
            "too many triggers; give at most %d, and let a * stand for several names",
            MAX_TRIGGERS);
    const char *problem = trigger_parse(&rules->triggers[rules->trigger_count++], parser->value);
    return !problem || log_failure("--trigger: '%s' %s, as in --trigger 'request>50ms'",
                                   parser->value, problem);
}

static bool set_max_dumps(struct parser *parser)
{
    uint64_t *count = &parser->options->flight.max_dumps;

    return (parse_count(parser->value, UINT32_MAX, count) && *count) ||
           option_reject(parser, "a count above zero; write 1 to stop after the first dump");
}

static bool set_keep(struct parser *parser)
{
    uint64_t *count = &parser->options->keep;

    return (parse_count(parser->value, MAX_KEPT_DUMPS, count) && *count) ||
           option_reject(parser, "a count from 1 to 10000; write --keep 20");
}

static bool set_max_overhead(struct parser *parser)
{
    double *percent = &parser->options->live.max_overhead;
    char *end;

    *percent = strtod(parser->value, &end);
    return strcmp(parser->value, "none") == 0 ||
           (*percent > 0 && *percent <= 100 && (!*end || strcmp(end, "%") == 0)) ||
           option_reject(parser, "a percentage above 0 and up to 100; write 25, 25% or none");
}

static bool set_cooldown(struct parser *parser)
{
    bool valid = set_time(parser);

    parser->options->flight.cooldown += !parser->options->flight.cooldown; /* 0 is the default */
    return valid;
}

static bool set_flight_memory(struct parser *parser)
{
    return set_within(parser, parse_size, MIB, 64 * GIB, "a size from 1M to 64G; write 16M or 1G");
}

static bool set_interval(struct parser *parser)
{
    return set_within(parser, parse_time, 100 * MILLISECOND, UINT64_MAX,
                      "a time of at least 100ms; write 500ms, 5s or 1m");
}

static bool set_sort(struct parser *parser)
{
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        if (strcmp(parser->value, column_names[column]) == 0) {
            parser->options->top.view.sort = column;
            return true;
        }
    }
    return option_reject(parser,
                         "a column; write rate, total, self, p50, p99, max, lost or name. With "
                         "--percentiles, p50 stands for the lowest and p99 for the highest");
}

static bool set_level(struct parser *parser)
{
    parser->level = parser->option->letter == 'q' ? LEVEL_WARN : LEVEL_DEBUG;
    return true;
}

#define TO(member) offsetof(struct options, member)

/* In the order of --help, whose headings are in help.c. */
const struct option_spec option_specs[] = {
    {TAKES_PROCESSES | TAKES_TRACE, 'p', "pid", "PID[,PID...]", add_pids, 0,
     "trace running processes; report: keep only these"},
    {TAKES_RECORDING, 0, "why", NULL, set_flag, TO(live.why),
     "say why the slowest spans were slow, and name the culprit"},
    {TAKES_RECORDING, 'd', "duration", "TIME", set_duration, TO(live.duration),
     "stop after 500ms, 5s, 2m, 1.5h, ..."},
    {TAKES_OUTPUTS | TAKES_PAIR, 'o', "output", "[FORMAT:]FILE", option_add_output, 0,
     "repeatable; - is stdout (trace.json; report: summary:-)"},
    {TAKES_RECORDING, 0, "fast", "[=force]", set_fast, 0,
     "take timestamps in the process, for hot code"},
    {TAKES_RECORDING, 'f', "follow", NULL, set_flag, TO(target.follow), "and their descendants"},
    {TAKES_RECORDING, 0, "unit", "NAME", add_unit, 0, "those of this systemd unit"},
    {TAKES_RECORDING, 0, "name", "GLOB", add_name, 0,
     "trace the processes of this name; repeatable"},
    {TAKES_RECORDING, 0, "cgroup", "PATH", add_cgroup, 0,
     "those in this cgroup or container, or below it"},
    {TAKES_RECORDING, 'x', "file", "FILE", option_set_file, 0,
     "trace every process that maps this file"},
    {TAKES_PROCESSES, 'a', "all", NULL, set_all, 0, "trace every instrumented process"},
    {TAKES_RECORDING, 0, "user", "NAME", set_string, TO(launch.user),
     "whom the command runs as (default: you)"},
    {TAKES_RECORDING, 0, "preset", "NAME", add_preset, 0,
     "postgres, python, python-calls, hotspot, ... or a file"},
    {TAKES_RECORDING, 0, "raw-sql", NULL, set_flag, TO(live.raw_sql),
     "keep the literals and comments in SQL"},
    {TAKES_RECORDING, 0, "span", "SPEC", add_span, 0, "any USDT probes, as PROVIDER:BEGIN,END"},
    {TAKES_RECORDING, 0, "function", "[FILE:]GLOB", add_function, 0,
     "a span for each call of these functions"},
    {TAKES_RECORDING, 0, "max-overhead", "PERCENT|none", set_max_overhead, 0,
     "give up functions that cost a thread more (default: 50)"},
    {TAKES_RECORDING, 0, "inject", "nvtx,itt,amd", add_inject, 0,
     "take the command's vendor markers"},
    {TAKES_RECORDING, 0, "sched", NULL, set_setting, TO(settings.sched),
     "add CPU, runnable and blocked time"},
    {TAKES_RECORDING, 0, "stacks", "[=TIME]", set_stacks, 0,
     "--sched, and what spans wait for this long (10ms)"},
    {TAKES_RECORDING, 0, "profile", "[=HZ]", set_profile, 0,
     "sample what spans run on a CPU (307)"},
    {TAKES_RECORDING, 0, "memory", NULL, set_setting, TO(settings.memory),
     "add peak resident size and page faults"},
    {TAKES_RECORDING, 0, "start-paused", NULL, set_flag, TO(live.start_paused),
     "wait for TRACEBPF_RESUME()"},
    {TAKES_RECORDING, 0, "buffer-size", "SIZE", set_buffer_size, 0,
     "the kernel ring (default: 32M)"},
    {TAKES_OUTPUTS, 0, "max-size", "SIZE", set_max_size, TO(max_size),
     "stop when a timeline is this large"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "by", "KEY[,KEY]", option_add_keys, 0,
     "split rows by an argument, text, thread, process, cgroup, parent"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "where", "'KEY=GLOB'", option_add_condition, 0,
     "keep such spans and all inside; also !=, > and <"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "only", "GLOB", add_word, TO(filter.only),
     "keep only these names or groups"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "exclude", "GLOB", add_word, TO(filter.exclude),
     "leave out these names or groups"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "percentiles", "LIST", option_set_percentiles, 0,
     "the columns, such as 50,99,99.9"},
    {TAKES_OUTPUTS, 0, "slowest", "N", option_set_slowest, 0,
     "how many slow spans to list (5), or to explain"},
    {TAKES_OUTPUTS | TAKES_PAIR, 0, "idle", "GLOB", add_word, TO(filter.idle),
     "these wait for work, which is never slow"},
    {TAKES_OUTPUTS, 0, "min-duration", "TIME", set_time, TO(filter.min_duration),
     "draw no shorter span"},
    {TAKES_OUTPUTS, 0, "depth", "N", set_depth, 0, "draw no deeper span; 1 is the top level"},
    {TAKES_TRACE, 0, "from", "TIME", set_time, TO(filter.from),
     "report: start this far into the trace"},
    {TAKES_TRACE, 0, "to", "TIME", set_to, TO(filter.until),
     "report: stop this far into the trace"},
    {TAKES_TRACE, 0, "offset", "TRACE=TIME", add_word, TO(offsets),
     "report: move a merged trace: b.tbpf=-3ms"},
    {TAKES_PAIR, 0, "fail-above", "PERCENT", set_limit, 0,
     "diff: exit 3 if a span is this much slower"},
    {TAKES_TOP, 0, "sort", "COLUMN", set_sort, 0,
     "top: rate, total, self, p50, p99, max, lost or name"},
    {TAKES_FLIGHT, 0, "flight", "TIME", set_flight, TO(flight.length),
     "keep only the last TIME, and write it on a trigger"},
    {TAKES_FLIGHT, 0, "trigger", "'GLOB>TIME'", add_trigger, 0,
     "dump when such a span lasts longer; or 'GLOB>p99.9'"},
    {TAKES_FLIGHT, 0, "keep", "N", set_keep, 0, "go on for ever, and keep the newest N dumps"},
    {TAKES_FLIGHT, 0, "cooldown", "TIME", set_cooldown, TO(flight.cooldown),
     "least time between dumps (default: up to 5s)"},
    {TAKES_FLIGHT, 0, "max-dumps", "N", set_max_dumps, 0,
     "stop after this many dumps (default: 20)"},
    {TAKES_FLIGHT, 0, "flight-memory", "SIZE", set_flight_memory, TO(flight.memory),
     "for the events that are kept (default: 64M)"},
    {TAKES_RECORDING, 0, "interval", "TIME", set_interval, TO(live.interval),
     "between tables of top, and updates of a .prom (1s)"},
    {0, 'q', "quiet", NULL, set_level, 0, "only warnings, errors and the Tracing line"},
    {0, 'v', "verbose", NULL, set_level, 0, "also say what is attached; show whole stacks"},
    {0, 'h', "help", NULL, set_flag, TO(help), "print this help"},
    {0, 0, "version", NULL, set_flag, TO(version), "print the version"},
    {0},
};

_Static_assert(COUNT_OF(option_specs) <= MAX_OPTIONS, "raise MAX_OPTIONS");
