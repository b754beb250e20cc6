/* tracebpf diff: what got slower from one saved trace to another. */
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/summary.h"
#include "loader/cli/commands.h"
#include "loader/os/system.h"

#include <stdlib.h>
#include <unistd.h>

#define EXIT_REGRESSION 3
#define MAX_NAMED 20

struct side {
    const char *name; /* for messages */
    int fd;
    struct profile profile;
};

static bool open_side(struct side *side, const char *path)
{
    side->name = trace_title(path);
    side->fd = trace_open_path(path);
    return side->fd >= 0;
}

static void on_message(void *context, enum message_kind kind, const char *text)
{
    const struct side *side = context;

    log_line(kind == MESSAGE_ERROR ? LEVEL_ERROR : LEVEL_WARN, "%s: %s", side->name, text);
}

static bool read_side(struct side *side, const struct filter *filter)
{
    const struct sink sink = profile_sink(&side->profile);
    const struct totals *totals = &side->profile.totals;
    const struct reading reading = {.setup = {filter, &sink, .sink_count = 1},
                                    .observer = {.message = on_message, .context = side}};

    if (read_trace(side->fd, &reading))
        return false;
    if (side->profile.pools_values)
        log_warn("%s has too many values for --by, so its cheap ones are pooled", side->name);
    if (!side->profile.is_whole)
        log_warn("%s is not whole (%s event%s lost, %s past a cap, %s blind interval%s), so counts "
                 "and times may mislead; `tracebpf report` says more",
                 side->name, format_count(totals->lost).text, plural(totals->lost),
                 format_count(totals->capped).text, format_count(totals->blind_count).text,
                 plural(totals->blind_count));
    return true;
}

static struct text options_of(const struct profile *profile)
{
    if (!profile->options.data)
        return totals_have_sched(&profile->totals) ? TEXT("--sched") : TEXT("no --sched");
    return profile->options.size ? profile->options : TEXT("the defaults");
}

static void explain_obstacle(const struct side sides[2], enum obstacle obstacle,
                             enum log_level level)
{
    struct text options[] = {options_of(&sides[0].profile), options_of(&sides[1].profile)};

    if (obstacle == OBSTACLE_OPTIONS)
        log_line(level,
                 "the traces cannot be compared: %s was made with %.*s, and %s with %.*s, which "
                 "changes how long spans seem; make both with the same options",
                 sides[0].name, (int)options[0].size, options[0].data, sides[1].name,
                 (int)options[1].size, options[1].data);
    else
        log_line(level,
                 "the traces cannot be compared: %s lacks spans, which may be its longest; record "
                 "it again with a larger --buffer-size, or with fewer markers",
                 sides[!profile_lacks_spans(&sides[0].profile)].name);
}

static void warn_of_unknown_options(const struct side sides[2])
{
    for (size_t i = 0; i < 2; i++) {
        struct text options = sides[i].profile.options;

        if (options.size && !sides[!i].profile.options.data)
            log_warn("%s was made with %.*s, and %s does not say how it was; check that it was too",
                     sides[i].name, (int)options.size, options.data, sides[!i].name);
    }
}

static bool print(const struct comparison *comparison)
{
    struct output output;

    output_init(&output, STDOUT_FILENO, false);
    comparison_print(&output, comparison);

    int error = output_finish(&output);
    return !error || log_failure("cannot write standard output: %s", strerror(-error));
}

static void explain_nothing_in_common(const struct side sides[2], const struct filter *filter)
{
    const struct side *empty = table_count(&sides[0].profile.timings) ? &sides[1] : &sides[0];
    const char *remedy = filter->where.count ? "check --where"
                         : filter->only.count || filter->exclude.count
                             ? "check --only and --exclude"
                         : filter->by.count ? "check --by"
                                            : "compare two runs of the same program";

    if (table_count(&empty->profile.timings))
        log_error("%s and %s have nothing in common: no span has the same name and group in both; "
                  "%s",
                  sides[0].name, sides[1].name, remedy);
    else
        log_error("the traces have nothing in common: %s has no complete span to compare; %s",
                  empty->name, remedy);
}

static void name_suspects(const struct comparison *comparison, bool failed, double percent)
{
    enum log_level level = failed ? LEVEL_ERROR : LEVEL_WARN;
    size_t count = 0;

    for (size_t i = 0; i < comparison->count; i++) {
        const struct change *change = &comparison->changes[i];

        if (!(failed ? change->fails : change->in_doubt) || count++ >= MAX_NAMED)
            continue;
        if (failed)
            log_line(level, "over %g%% slower: %s", percent, change_describe(change).text);
        else
            log_line(level, "cannot tell from noise: %s; record more spans",
                     change_describe(change).text);
    }
    if (count > MAX_NAMED)
        log_line(level, "and so for %s more", format_count(count - MAX_NAMED).text);
}

static void warn_of_hangs(const struct comparison *comparison)
{
    for (size_t i = 0, count = 0; i < comparison->count && count < MAX_NAMED; i++) {
        const struct change *change = &comparison->changes[i];

        if (!change->may_hang)
            continue;
        count++;
        log_warn("%s may have hung: a span with no end was open for %s, and is in no figure; "
                 "the longest before took %s",
                 title_make(change->after->name, change->after->group, change->after->has_namesake,
                            change->after->values)
                     .text,
                 format_time(change->after->longest_open).text,
                 format_time(change->before->max).text);
    }
}

static int gate(const struct comparison *comparison, double percent)
{
    if (!comparison->judged) {
        log_error("too few spans to tell noise from change: no name has %d in each trace; repeat "
                  "the work while recording",
                  MIN_JUDGED);
        return EXIT_FAILURE;
    }
    name_suspects(comparison, false, percent);
    name_suspects(comparison, true, percent);
    if (comparison->failed)
        return EXIT_REGRESSION;
    log_info("Passed%s: of %s name%s judged, none is shown to be over %g%% slower.",
             comparison->in_doubt ? ", with doubts" : "", format_count(comparison->judged).text,
             plural(comparison->judged), percent);
    return EXIT_SUCCESS;
}

static int conclude(const struct side sides[2], const struct comparison *comparison,
                    const struct options *options)
{
    bool is_gate = options->diff.has_limit;

    if (comparison->obstacle) {
        explain_obstacle(sides, comparison->obstacle, is_gate ? LEVEL_ERROR : LEVEL_WARN);
        return is_gate ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    warn_of_unknown_options(sides);
    return is_gate ? gate(comparison, options->diff.limit_percent) : EXIT_SUCCESS;
}

static int compare(const struct side sides[2], const struct options *options)
{
    double limit = options->diff.has_limit ? options->diff.limit_percent / 100 : NO_LIMIT;
    struct comparison comparison;
    int status = EXIT_FAILURE;

    if (*sides[0].profile.unknown_key.text && *sides[1].profile.unknown_key.text) {
        log_error("%s", sides[1].profile.unknown_key.text);
        return EXIT_FAILURE;
    }
    if (compare_profiles(&comparison, &sides[0].profile, &sides[1].profile, limit))
        log_error("out of memory");
    else if (!print(&comparison))
        status = EXIT_FAILURE;
    else if (!comparison.common)
        explain_nothing_in_common(sides, &options->filter);
    else
        status = conclude(sides, &comparison, options);
    warn_of_hangs(&comparison);
    free(comparison.changes);
    return status;
}

static bool check_usage(const struct words *traces)
{
    if (traces->count != 2)
        return log_failure("diff takes two traces; write `tracebpf diff BEFORE AFTER`");
    return strcmp(traces->words[0], "-") != 0 || strcmp(traces->words[1], "-") != 0 ||
           log_failure("only one trace can come from standard input; name a file for the other");
}

static int run_command(struct options *options)
{
    struct side sides[2] = {{.fd = -1}, {.fd = -1}};
    int status = EXIT_FAILURE;

    if (!check_usage(&options->traces))
        return EXIT_USAGE;
    options->filter.by.omits_ids = true;
    if (open_side(&sides[0], options->traces.words[0]) &&
        open_side(&sides[1], options->traces.words[1]) && read_side(&sides[0], &options->filter) &&
        read_side(&sides[1], &options->filter))
        status = compare(sides, options);
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        close_fd(&sides[i].fd);
        table_free(&sides[i].profile.timings);
    }
    return status;
}

const struct command diff_command = {
    .name = "diff",
    .groups = TAKES_PAIR,
    .run = run_command,
    .usage = "  tracebpf diff [OPTION...] BEFORE AFTER          what got slower, or faster",
};
