/* --why: a live trace that ends with its explanation, which it takes from a capture of itself. */
#include "lib/explain/explain.h"
#include "lib/formats/capture/copy.h"
#include "lib/formats/text/explanation.h"
#include "loader/cli/commands.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"
#include "loader/output/outputs.h"
#include "loader/session/launch.h"
#include "loader/session/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct why {
    const struct options *options;
    const struct destination *named; /* an output that can be read back, or NULL */
    int capture;
    struct capture_copy copy; /* without one */
    unsigned stops;           /* signals to stop, when the trace ended */
    bool has_failed;
};

static const struct destination *find_capture(const struct options *options)
{
    struct stat status;

    for (const struct destination *output = options->outputs;
         output < options->outputs + options->output_count; output++) {
        if (output->format == &capture_format && !destination_is_stdout(output) &&
            (stat(output->path, &status) || S_ISREG(status.st_mode)))
            return output;
    }
    return NULL;
}

/* Through the descriptor, since the name may lead to another file by the end. */
static void start(void *state, const struct live *live)
{
    struct why *why = state;

    if (why->named)
        why->capture =
            open(fd_path(live->outputs->files[why->named - why->options->outputs].created.fd).text,
                 O_RDONLY | O_CLOEXEC);
}

/* The summary has given every warning already. */
static void on_message(UNUSED void *context, enum message_kind kind, const char *text)
{
    if (kind == MESSAGE_ERROR)
        log_error("cannot explain the trace: %s", text);
}

static bool on_progress(void *context, UNUSED double share)
{
    const struct why *why = context;

    return signals_stop_count() == why->stops;
}

static int read_capture(void *context, const struct pipeline_setup *setup)
{
    struct why *why = context;
    const struct observer observer = {on_message, on_progress, why};

    if (!why->named)
        return capture_copy_read(&why->copy, setup, &observer);
    lseek(why->capture, 0, SEEK_SET);
    return read_trace(why->capture, &(struct reading){*setup, .observer = observer});
}

/* Standard output may be a launched command's, or an output's. */
static int choose_stream(const struct options *options)
{
    bool is_taken = options->target.kind == TARGET_COMMAND;

    for (size_t i = 0; i < options->output_count; i++)
        is_taken |= destination_shares_stdout(&options->outputs[i]) &&
                    options->outputs[i].format != &summary_format;
    return is_taken ? STDERR_FILENO : STDOUT_FILENO;
}

static void print_findings(struct why *why, const struct findings *findings)
{
    struct output output;

    if (log_enabled(LEVEL_INFO))
        log_always("%s", "");
    output_init(&output, choose_stream(why->options), false);
    explanation_write(&output, findings);

    int error = output_finish(&output);
    if (error)
        log_error("cannot write the explanation: %s", strerror(-error));
    why->has_failed = error;
}

static void conclude(void *state)
{
    struct why *why = state;
    const struct observer observer = {on_message, on_progress, why};
    struct findings findings;
    int error = why->named ? 0 : capture_copy_finish(&why->copy);

    why->stops = signals_stop_count();
    why->has_failed = true;
    if (error || (why->named && why->capture < 0)) {
        log_error("cannot keep a capture to explain: %s; add -o trace.tbpf, on a disk with space",
                  strerror(error ? -error : EACCES));
        return;
    }
    error = explain(&(struct question){&why->options->filter, .read = read_capture, why, &observer},
                    &findings);
    why->has_failed = error;
    if (error == -ECANCELED)
        log_error("interrupted before the explanation; `tracebpf explain` gives it for a capture");
    else if (!error && findings_are_any(&findings))
        print_findings(why, &findings);
    else if (!error && findings.totals.events)
        log_warn("the trace has no complete span to explain; record for longer");
    findings_free(&findings);
}

int why_run(struct options *options)
{
    const struct percentiles *percentiles = &options->filter.view.percentiles;
    struct why why = {options, find_capture(options), .capture = -1};
    struct mode mode = {&why, .where_delay = WAIT_FOR_ENDS, .start = start, .conclude = conclude};
    bool is_launch = options->target.kind == TARGET_COMMAND;

    if (percentiles->count && percentiles->list[percentiles->count - 1] < MIN_TAIL_PERCENTILE) {
        log_error(LOW_PERCENTILES);
        return EXIT_USAGE;
    }
    options->filter.view.command = NULL;

    int status = is_launch ? EXIT_TRACING_FAILED : EXIT_FAILURE;
    int error = why.named ? 0 : capture_copy_open(&why.copy);
    mode.sink = why.copy.sink;
    if (error)
        log_error(NO_SCRATCH, strerror(-error));
    else
        status = session_run(options, &mode);
    capture_copy_close(&why.copy);
    close_fd(&why.capture);
    return why.has_failed && !is_launch ? EXIT_FAILURE : status;
}
