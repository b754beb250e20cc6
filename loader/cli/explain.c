/* tracebpf explain: says why the slowest instances of a span were slow. */
#include "lib/explain/explain.h"
#include "lib/formats/capture/copy.h"
#include "lib/formats/text/summary.h"
#include "loader/cli/report.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"

#include <errno.h>
#include <unistd.h>

#define MERGE_FIRST "to explain several traces, merge them first: tracebpf report A B -o all.tbpf"

/* A pipe cannot be read twice, and JSON is slow to, so the first reading makes a capture of them.
 */
struct rereading {
    struct report_job *job;
    struct capture_copy copy;
};

static int read_first(struct rereading *rereading, const struct pipeline_setup *setup)
{
    struct report_job *job = rereading->job;
    int fd = job->inputs.traces[0].fd;
    struct sink sinks[] = {setup->sinks[0], report_job_sink(job), {0}};
    struct reading reading = {{setup->filter, sinks, .sink_count = 2}, .observer = job->observer};

    if (trace_is_capture(fd))
        return read_trace(fd, &reading);

    int copy_error = capture_copy_open(&rereading->copy), error = 0;
    if (!copy_error) {
        sinks[reading.setup.sink_count++] = rereading->copy.sink;
        error = read_trace(fd, &reading);
        copy_error = capture_copy_finish(&rereading->copy);
    }
    if (!error && copy_error)
        log_error(NO_SCRATCH, strerror(-copy_error));
    return error ?: copy_error;
}

static int read_whole_trace(void *context, const struct pipeline_setup *setup)
{
    struct rereading *rereading = context;
    struct report_job *job = rereading->job;
    int fd = job->inputs.traces[0].fd;

    if (!job->readings++)
        return read_first(rereading, setup);
    if (rereading->copy.sink.state)
        return capture_copy_read(&rereading->copy, setup, &job->observer);
    lseek(fd, 0, SEEK_SET);
    return read_trace(fd, &(struct reading){*setup, .observer = job->observer});
}

static bool takes_chosen(const struct format *format)
{
    return !format->explain && !format->rereads;
}

static bool has_timeline(const struct options *options)
{
    for (size_t i = 0; i < options->output_count; i++) {
        if (takes_chosen(options->outputs[i].format))
            return true;
    }
    return false;
}

/* A page explains the trace by itself, beside the statistics of all of it. */
static int write_pages(struct rereading *rereading)
{
    struct outputs *outputs = &rereading->job->outputs;
    struct sink sinks[MAX_OUTPUTS];
    struct pipeline_setup setup = {&rereading->job->options->filter, .sinks = sinks};

    outputs_offer(outputs, (struct rereader){read_whole_trace, rereading});
    for (size_t i = 0; i < outputs->count; i++) {
        if (outputs->files[i].destination.format->rereads)
            sinks[setup.sink_count++] = outputs->sinks[i];
    }
    return setup.sink_count ? read_whole_trace(rereading, &setup) : 0;
}

static int write_timelines(struct rereading *rereading, const struct findings *findings)
{
    const struct filter *asked = findings->filter;
    struct outputs *outputs = &rereading->job->outputs;
    struct filter filter = *asked;
    struct sink sinks[MAX_OUTPUTS];
    struct pipeline_setup setup = {&filter, sinks, .limit = quota_limit(outputs)};

    filter.only.count = filter.where.count = 0;
    filter.chosen = &findings->chosen;
    filter.from = findings->from;
    filter.until = findings->until;
    for (size_t i = 0; i < outputs->count; i++) {
        if (takes_chosen(outputs->files[i].destination.format))
            sinks[setup.sink_count++] = outputs->sinks[i];
    }
    if (findings->has_unchosen)
        log_warn("the timeline lacks some spans of those instances, since they are so many; "
                 "lower --slowest");
    return read_whole_trace(rereading, &setup);
}

static void say_why_nothing(const struct options *options, const struct findings *findings)
{
    const char *span = options->filter.view.span;

    if (*findings->problem.text && span && access(span, R_OK) == 0 && format_for_path(span))
        log_error("'%s' is a file, and no span; " MERGE_FIRST, span);
    else if (*findings->problem.text)
        log_error("%s", findings->problem.text);
    else if (options->filter.where.count)
        log_error("%s", NO_MATCH);
    else if (findings->totals.filtered)
        log_error("no span is left to explain; check --only, --exclude, --from and --to");
    else
        log_error("the trace has no complete span to explain%s",
                  options->filter.pid_count ? " in that process; check -p" : "; record for longer");
}

static int write_findings(struct rereading *rereading, const struct findings *findings)
{
    struct report_job *job = rereading->job;
    struct outputs *outputs = &job->outputs;

    log_status(NULL);
    if (!findings_are_any(findings) || (!findings->count && job->options->filter.view.span)) {
        say_why_nothing(job->options, findings);
        return -ENOENT;
    }
    if (signals_stop_wanted() || !outputs_begin(outputs, &job->invoker))
        return -ECANCELED;
    for (struct output_file *file = outputs->files; file < outputs->files + outputs->count;
         file++) {
        if (file->destination.format->explain)
            file->destination.format->explain(&file->output, findings);
    }

    int error = write_pages(rereading);
    if (error || !has_timeline(job->options) || !findings->count)
        return error;
    return write_timelines(rereading, findings);
}

static int explain_trace(struct report_job *job)
{
    struct rereading rereading = {.job = job};
    struct question question = {&job->options->filter,
                                job->options->filter.view.span,
                                has_timeline(job->options),
                                read_whole_trace,
                                &rereading,
                                .observer = &job->observer};
    struct findings findings;
    int error = explain(&question, &findings);

    error = error ?: write_findings(&rereading, &findings);
    /* The report's own count has only the complete spans that match. */
    job->totals.spans = later(job->totals.spans, findings.count);
    findings_free(&findings);
    capture_copy_close(&rereading.copy);
    return error;
}

static bool complete_options(struct options *options)
{
    const struct percentiles *percentiles = &options->filter.view.percentiles;
    bool has_stdout = false;

    options->filter.view.is_explaining = true;
    if (options->traces.count > 2)
        return log_failure(
            "too many words; write `tracebpf explain TRACE [SPAN]`, with a name that "
            "has spaces in quotes. Or " MERGE_FIRST);
    if (options->traces.count == 2)
        options->filter.view.span = options->traces.words[--options->traces.count];
    if (percentiles->count && percentiles->list[percentiles->count - 1] < MIN_TAIL_PERCENTILE)
        return log_failure(LOW_PERCENTILES);
    for (size_t i = 0; i < options->output_count; i++) {
        if (options->outputs[i].format == &capture_format)
            return log_failure("a capture always has every event; for the slowest instances alone, "
                               "write a .json or .pftrace timeline");
        has_stdout |= destination_shares_stdout(&options->outputs[i]);
    }
    return has_stdout || option_add_destination(options, "summary:-");
}

static int run_command(struct options *options)
{
    return complete_options(options) ? report_job_run(options, explain_trace) : EXIT_USAGE;
}

const struct command explain_command = {
    .name = "explain",
    .groups = TAKES_TRACE | TAKES_OUTPUTS | TAKES_SPAN,
    .run = run_command,
    .usage =
        "  tracebpf explain [OPTION...] TRACE [SPAN]       say why the slowest spans were slow",
};
