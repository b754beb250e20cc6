/* tracebpf diff: what got slower from one saved trace to another. */
#include "lib/formats/html/diff.h"
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/culprits.h"
#include "lib/formats/text/summary.h"
#include "loader/cli/commands.h"
#include "loader/os/system.h"
#include "loader/output/outputs.h"

#include <stdlib.h>
#include <unistd.h>

#define EXIT_REGRESSION 3
#define MAX_NAMED 20

struct side {
    const char *name; /* for messages */
    int fd;
    struct profile profile;
    struct diff_side page; /* open if a page is wanted */
};

struct diff_job {
    const struct options *options;
    struct side sides[2];
    struct identity invoker;
    struct outputs outputs;
    struct comparison comparison;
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
    const struct sink sinks[] = {profile_sink(&side->profile), side->page.sink};
    const struct totals *totals = &side->profile.totals;
    const struct reading reading = {.setup = {filter, sinks, .sink_count = sinks[1].state ? 2 : 1},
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

static struct string describe_obstacle(const struct side sides[2], enum obstacle obstacle)
{
    struct text options[] = {options_of(&sides[0].profile), options_of(&sides[1].profile)};

    if (obstacle == OBSTACLE_OPTIONS)
        return string_format(
            "the traces cannot be compared: %s was made with %.*s, and %s with %.*s, which "
            "changes how long spans seem; make both with the same options",
            sides[0].name, (int)options[0].size, options[0].data, sides[1].name,
            (int)options[1].size, options[1].data);
    return string_format(
        "the traces cannot be compared: %s lacks spans, which may be its longest; record "
        "it again with a larger --buffer-size, or with fewer markers",
        sides[!profile_lacks_spans(&sides[0].profile)].name);
}

static void describe_unknown_options(const struct side sides[2], struct line_visitor visitor)
{
    for (size_t i = 0; i < 2; i++) {
        struct text options = sides[i].profile.options;

        if (options.size && !sides[!i].profile.options.data)
            visitor.visit(visitor.context,
                          string_format("%s was made with %.*s, and %s does not say how it was; "
                                        "check that it was too",
                                        sides[i].name, (int)options.size, options.data,
                                        sides[!i].name)
                              .text);
    }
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

static void describe_hangs(const struct comparison *comparison, struct line_visitor visitor)
{
    for (size_t i = 0, count = 0; i < comparison->count && count < MAX_NAMED; i++) {
        const struct change *change = &comparison->changes[i];

        if (!change->may_hang)
            continue;
        count++;
        visitor.visit(
            visitor.context,
            string_format(
                "%.2000s may have hung: a span with no end was open for %s, and is in no figure; "
                "the longest before took %s",
                title_make(change->after->name, change->after->group, change->after->has_namesake,
                           change->after->values)
                    .text,
                format_time(change->after->longest_open).text,
                format_time(change->before->max).text)
                .text);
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

static void warn(UNUSED void *context, const char *line)
{
    log_warn("%s", line);
}

static int conclude(const struct diff_job *job)
{
    const struct comparison *comparison = &job->comparison;
    bool is_gate = job->options->diff.has_limit;

    if (comparison->obstacle) {
        log_line(is_gate ? LEVEL_ERROR : LEVEL_WARN, "%s",
                 describe_obstacle(job->sides, comparison->obstacle).text);
        return is_gate ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    describe_unknown_options(job->sides, (struct line_visitor){.visit = warn});
    return is_gate ? gate(comparison, job->options->diff.limit_percent) : EXIT_SUCCESS;
}

static void add_notice(void *notices, const char *line)
{
    output_printf(notices, "%s\n", printable(text_of(line)).text);
}

/* Its reader does not see the warnings on standard error. */
static void write_page(const struct diff_job *job, struct output *output)
{
    struct output notices = {.fd = -1};
    struct line_visitor visitor = {add_notice, &notices};

    if (job->comparison.obstacle)
        add_notice(&notices, describe_obstacle(job->sides, job->comparison.obstacle).text);
    else
        describe_unknown_options(job->sides, visitor);
    describe_hangs(&job->comparison, visitor);
    output_write(&notices, "", 1);
    output->error = output->error ?: notices.error;
    if (!notices.error)
        diff_write_page(output, &job->sides[0].page, &job->sides[1].page, &job->comparison,
                        notices.data);
    free(notices.data);
}

static bool write_outputs(struct diff_job *job)
{
    struct outputs *outputs = &job->outputs;
    bool begun = outputs_begin(outputs, &job->invoker);

    for (struct output_file *file = outputs->files; begun && file < outputs->files + outputs->count;
         file++) {
        if (file->destination.format == &html_format)
            write_page(job, &file->output);
        else
            comparison_print(&file->output, &job->comparison);
    }

    bool written = outputs_close(outputs) && begun;
    if (written)
        outputs_list(outputs);
    outputs->count = 0;
    return written;
}

static int compare(struct diff_job *job)
{
    const struct options *options = job->options;
    const struct side *sides = job->sides;
    double limit = options->diff.has_limit ? options->diff.limit_percent / 100 : NO_LIMIT;
    int status = EXIT_FAILURE;

    if (*sides[0].profile.unknown_key.text && *sides[1].profile.unknown_key.text) {
        log_error("%s", sides[1].profile.unknown_key.text);
        return EXIT_FAILURE;
    }
    if (compare_profiles(&job->comparison, &sides[0].profile, &sides[1].profile, limit))
        log_error("out of memory");
    else if (!write_outputs(job))
        status = EXIT_FAILURE;
    else if (!job->comparison.common)
        explain_nothing_in_common(sides, &options->filter);
    else
        status = conclude(job);
    describe_hangs(&job->comparison, (struct line_visitor){.visit = warn});
    free(job->comparison.changes);
    return status;
}

static bool complete_options(struct options *options)
{
    const struct words *traces = &options->traces;
    bool has_stdout = false;

    if (traces->count != 2)
        return log_failure("diff takes two traces; write `tracebpf diff BEFORE AFTER`");
    if (strcmp(traces->words[0], "-") == 0 && strcmp(traces->words[1], "-") == 0)
        return log_failure(
            "only one trace can come from standard input; name a file for the other");
    for (size_t i = 0; i < options->output_count; i++) {
        const struct format *format = options->outputs[i].format;

        if (format != &html_format && format != &summary_format)
            return log_failure("a comparison cannot be written as %s; write -o FILE.html or "
                               "-o FILE.txt",
                               format->name);
        has_stdout |= destination_shares_stdout(&options->outputs[i]);
    }
    options->filter.by.omits_ids = true;
    return has_stdout || option_add_destination(options, "summary:-");
}

static bool open_files(struct diff_job *job)
{
    const struct options *options = job->options;
    bool has_page = false;
    bool ready =
        open_side(&job->sides[0], options->traces.words[0]) &&
        open_side(&job->sides[1], options->traces.words[1]) && identity_of_invoker(&job->invoker) &&
        outputs_open(&job->outputs, options->outputs, options->output_count, &job->invoker);

    for (size_t i = 0; i < options->output_count; i++)
        has_page |= options->outputs[i].format == &html_format;
    for (struct side *side = job->sides; ready && side < job->sides + 2; side++)
        ready =
            outputs_spare(&job->outputs, side->fd) &&
            (!has_page || diff_side_open(&side->page, side->name) || log_failure("out of memory"));
    return ready;
}

static int run_command(struct options *options)
{
    struct diff_job job = {options, {{.fd = -1}, {.fd = -1}}, .outputs.waits = true};
    int status = EXIT_FAILURE;

    if (!complete_options(options))
        return EXIT_USAGE;
    if (open_files(&job) && read_side(&job.sides[0], &options->filter) &&
        read_side(&job.sides[1], &options->filter))
        status = compare(&job);
    outputs_close(&job.outputs);
    identity_free(&job.invoker);
    for (struct side *side = job.sides; side < job.sides + 2; side++) {
        close_fd(&side->fd);
        table_free(&side->profile.timings);
        diff_side_close(&side->page);
    }
    return status;
}

const struct command diff_command = {
    .name = "diff",
    .groups = TAKES_PAIR,
    .run = run_command,
    .usage = "  tracebpf diff [OPTION...] BEFORE AFTER          what got slower, or faster",
};
