/* tracebpf report: makes any output from a saved trace, or from several merged. */
#include "loader/cli/report.h"
#include "lib/base/units.h"
#include "lib/formats/text/summary.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_STATUS (500 * MILLISECOND)
#define STATUS_EVERY (200 * MILLISECOND)

static bool open_outputs(struct report_job *job)
{
    const struct options *options = job->options;

    job->outputs.max_size = options->max_size;
    job->outputs.waits = true;
    bool ready =
        identity_of_invoker(&job->invoker) &&
        outputs_open(&job->outputs, options->outputs, options->output_count, &job->invoker);
    for (size_t i = 0; ready && i < job->inputs.count; i++)
        ready = outputs_spare(&job->outputs, job->inputs.traces[i].fd);
    return ready;
}

static void on_message(void *context, enum message_kind kind, const char *text)
{
    const struct report_job *job = context;
    const struct inputs *inputs = &job->inputs;
    enum log_level level = kind == MESSAGE_ERROR ? LEVEL_ERROR : LEVEL_WARN;

    /* A signal makes a read fail, which is no fault of the trace. */
    if (signals_stop_wanted() || (job->readings > 1 && kind != MESSAGE_ERROR))
        return;
    if (inputs->count == 1)
        log_line(level, "%s: %s", inputs->traces[0].name, text);
    else
        log_line(level, "%s", text);
}

static bool on_begin(void *context)
{
    struct report_job *job = context;

    inputs_list(&job->inputs);
    return !signals_stop_wanted() && outputs_begin(&job->outputs, &job->invoker);
}

static bool on_progress(void *context, double share)
{
    struct report_job *job = context;
    uint64_t now = clock_now();

    if (now >= job->next_status) {
        const char *again = job->readings > 1 ? " again" : "";

        log_status(
            share < 0
                ? string_format("Reading%s: %s", again, format_time(now - job->began).text).text
                : string_format("Reading%s: %.0f%%", again, 100 * share).text);
        job->next_status = now + STATUS_EVERY;
    }
    return !signals_stop_wanted();
}

static void on_finish(void *state, const struct report *report)
{
    struct report_job *job = state;

    log_status(NULL);
    job->totals = *report->totals;
    job->unknown_key = report->unknown_key;
    job->unknown_name = report->unknown_name;
    if (log_enabled(LEVEL_WARN) &&
        (report->filter->view.is_explaining || !outputs_print(&job->outputs, &summary_format)))
        summary_write_caveats(&job->caveats, report);
}

struct sink report_job_sink(struct report_job *job)
{
    static const struct sink_ops ops = {.finish = on_finish};

    return (struct sink){&ops, job};
}

static int read_again(void *context, const struct pipeline_setup *setup)
{
    struct report_job *job = context;
    int fd = job->inputs.traces[0].fd;

    job->readings = 2;
    lseek(fd, 0, SEEK_SET);
    return read_trace(fd, &(struct reading){*setup, .observer = job->observer});
}

static int read_into_outputs(struct report_job *job)
{
    struct outputs *outputs = &job->outputs;
    struct reading reading = {.setup = {&job->options->filter, outputs->sinks,
                                        .sink_count = outputs->count + 1,
                                        .needs_only_totals = true},
                              .observer = job->observer,
                              .begin = on_begin};

    outputs->sinks[outputs->count] = report_job_sink(job);
    for (size_t i = 0; i < outputs->count; i++) {
        const struct format *format = outputs->files[i].destination.format;

        if (format_grows(format))
            reading.setup.limit = quota_limit(outputs);
        reading.setup.needs_only_totals &= format == &chrome_format || format == &perfetto_format ||
                                           format == &spans_format || format == &stats_format;
    }
    /* With a limit, the first reading may stop before the file ends. */
    if (job->inputs.count == 1 && !reading.setup.limit.check &&
        trace_is_capture(job->inputs.traces[0].fd))
        outputs_offer(outputs, (struct rereader){read_again, job});
    return job->inputs.count == 1 ? read_trace(job->inputs.traces[0].fd, &reading)
                                  : merge_traces(job->inputs.traces, job->inputs.count, &reading);
}

static void conclude(struct report_job *job)
{
    const struct totals *totals = &job->totals;

    log_debug("read %s events in %s", format_count(totals->events).text,
              format_time(clock_now() - job->began).text);
    if (job->options->filter.pid_count && totals->processes == 0)
        log_warn("no span is left, since the trace has no such process; check -p, or drop it");
    else if (*job->unknown_key.text)
        log_error("%s", job->unknown_key.text);
    else if (*job->unknown_name.text)
        log_warn("no span is left, since %s", job->unknown_name.text);
    else if (job->options->filter.where.count && totals->spans == 0)
        log_warn(NO_MATCH);
    else if (totals->filtered && totals->spans == 0)
        log_warn("no span is left; check --only, --exclude, --from and --to, and whether the "
                 "program was paused");
    quota_explain(&job->outputs);
    outputs_list(&job->outputs);
}

int report_job_run(const struct options *options, int (*work)(struct report_job *job))
{
    struct report_job job = {.options = options, .observer = {on_message, on_progress, &job}};
    int error = -EINVAL;

    if (!inputs_parse(&job.inputs, options))
        return EXIT_USAGE;
    output_init(&job.caveats, STDERR_FILENO, false);
    if (inputs_open(&job.inputs) && open_outputs(&job)) {
        signals_catch(false);
        job.began = clock_now();
        job.next_status =
            outputs_leave_status_line(&job.outputs) ? job.began + FIRST_STATUS : UINT64_MAX;
        error = work(&job);
    }
    bool interrupted = signals_stop_wanted();
    log_status(NULL);
    bool written = outputs_close(&job.outputs);
    output_finish(&job.caveats);
    signals_end_interrupts();
    inputs_close(&job.inputs);
    identity_free(&job.invoker);
    if (interrupted)
        log_error("interrupted%s", job.outputs.begun ? "; the outputs are incomplete" : "");
    else if (!error)
        conclude(&job);
    return !error && written && !interrupted && !*job.unknown_key.text ? EXIT_SUCCESS
                                                                       : EXIT_FAILURE;
}

static int run_command(struct options *options)
{
    bool lists_slowest = false;

    for (size_t i = 0; i < options->output_count; i++)
        lists_slowest |= options->outputs[i].format == &summary_format ||
                         options->outputs[i].format == &html_format;
    if (options->filter.view.slowest && !lists_slowest)
        log_warn("--slowest changes only the summary and the HTML page here; for a timeline of the "
                 "slowest "
                 "spans, give it to `tracebpf explain`");
    return report_job_run(options, read_into_outputs);
}

const struct command report_command = {
    .name = "report",
    .groups = TAKES_TRACE | TAKES_OUTPUTS,
    .run = run_command,
    .usage =
        "  tracebpf report [OPTION...] TRACE...            summarise, filter, convert or merge",
};
