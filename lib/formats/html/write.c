/* The page of one trace. At the end it reads the trace again, to explain it and for heat maps. */
#include "lib/base/array.h"
#include "lib/base/disk.h"
#include "lib/formats/capture/copy.h"
#include "lib/formats/html/page.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_COPY GIB
#define COPY_SHARE 4 /* it takes at most this part of its disk's free space */
#define FROM_CAPTURE "record with -o trace.tbpf, and make the page with `tracebpf report`"

struct trace_page {
    struct page page;
    struct capture_copy copy; /* open unless the writer has another way to read the trace again */
    int copy_error;
    struct sink heat;      /* which joins the first of those readings */
    struct string failure; /* why the page has no explanation, or empty */
};

#define COPY_CALL(trace, callback, ...) \
    if ((trace)->copy.sink.state)       \
    (trace)->copy.sink.ops->callback((trace)->copy.sink.state, __VA_ARGS__)

static void on_start(void *state, uint64_t time)
{
    struct trace_page *trace = state;

    if (trace->page.paths.writer.again.read)
        return;
    trace->copy_error = capture_copy_open(&trace->copy);
    if (!trace->copy_error)
        trace->copy.limit = earlier(MAX_COPY, disk_of(trace->copy.fd).free / COPY_SHARE + 1);
    COPY_CALL(trace, start, time);
}

static void on_event(void *state, const struct event *event)
{
    struct trace_page *trace = state;

    page_on_event(state, event);
    COPY_CALL(trace, event, event);
    /* A part of the trace would explain nothing, so its space is given back at once. */
    if (trace->copy.output.error && trace->copy.sink.state) {
        trace->copy_error = -trace->copy.output.error;
        capture_copy_close(&trace->copy);
    }
}

static void on_thread_end(void *state, uint32_t thread)
{
    paths_on_thread_end(state, thread);
    COPY_CALL((struct trace_page *)state, thread_end, thread);
}

static void on_message(void *context, enum message_kind kind, const char *text)
{
    if (kind == MESSAGE_ERROR)
        ((struct trace_page *)context)->failure = printable(text_of(text));
}

static bool on_progress(void *context, double share)
{
    return observer_progress(&((struct writer *)context)->observer, share);
}

static int read_again(void *context, const struct pipeline_setup *asked)
{
    struct trace_page *trace = context;
    const struct rereader *again = &trace->page.paths.writer.again;
    struct pipeline_setup setup = *asked;
    struct sink sinks[MAX_SINKS];

    setup.sinks = memcpy(sinks, asked->sinks, asked->sink_count * sizeof *sinks);
    if (trace->heat.state)
        sinks[setup.sink_count++] = trace->heat;
    trace->heat.state = NULL;
    return again->read ? again->read(again->context, &setup)
                       : capture_copy_read(&trace->copy, &setup,
                                           &(struct observer){on_message, on_progress, trace});
}

static bool seek(struct question *question, const struct slow_span *span)
{
    const struct slow_span **place =
        array_push(&question->sought, &question->sought_count, sizeof(void *));

    if (place)
        *place = span;
    return place;
}

/* The slowest span of every row goes before the second slowest of any. */
static bool seek_slowest(struct question *question, const struct report *report)
{
    bool has_memory = true, has_more = true;

    for (size_t i = 0; i < report->incident_count; i++)
        has_memory &= seek(question, report->incidents[i].links[0]);
    for (size_t rank = 0; has_more; rank++) {
        has_more = false;
        for (size_t row = 0; row < earlier(report->row_count, MAX_RANKED_ROWS); row++) {
            if (rank >= page_ranked_count(report, row))
                continue;
            has_memory &= seek(question, report->rows[row]->ranking->spans[rank]);
            has_more = true;
        }
    }
    return has_memory;
}

static int find_extras(struct trace_page *trace, const struct report *report,
                       const struct filter *filter, struct page_extras *extras)
{
    const struct observer observer = {on_message, on_progress, trace};
    struct question question = {filter, filter->view.span, .read = read_again,
                                trace,  &observer,         .wants_pictures = true};

    trace->heat = heat_sink(&extras->heat, report);

    int error = trace->heat.state && seek_slowest(&question, report)
                    ? explain(&question, &extras->findings)
                    : -ENOMEM;
    for (size_t i = 0; !error && i < extras->findings.sought_count; i++) {
        struct page_timeline *timeline = table_add_new(&extras->timelines, sizeof *timeline,
                                                       &question.sought[i], sizeof(void *));

        if (timeline)
            timeline->instance = &extras->findings.sought[i];
    }
    free((void *)question.sought);
    return error;
}

static void note_failure(struct trace_page *trace, int error)
{
    struct writer *writer = &trace->page.paths.writer;

    if (trace->copy_error == -EFBIG)
        trace->failure = string_format("a copy of the trace would take over %s; " FROM_CAPTURE,
                                       format_size(trace->copy.limit).text);
    else if (trace->copy_error)
        trace->failure =
            string_format("a temporary file failed: %s; set TMPDIR to a folder with room",
                          strerror(-trace->copy_error));
    else if (error == -ECANCELED)
        trace->failure = string_format("tracebpf was interrupted");
    else if (!*trace->failure.text)
        trace->failure = string_format("%s", strerror(-error));
    snprintf(writer->warning, sizeof writer->warning, "the page has no explanation, since %.200s",
             trace->failure.text);
    page_string(writer->output, ",\"failure\":", trace->failure.text);
}

static void on_finish(void *state, const struct report *report)
{
    struct trace_page *trace = state;
    struct output *output = trace->page.paths.writer.output;
    struct string date = origin_date(&trace->page.origin, report);
    struct filter filter = *report->filter;
    struct page_extras extras = {0};

    /* In other commands it only says how many spans to list. */
    filter.view.slowest = filter.view.is_explaining ? filter.view.slowest : 0;
    COPY_CALL(trace, finish, report);
    if (trace->copy.sink.state)
        trace->copy_error = capture_copy_finish(&trace->copy);

    int error = trace->copy_error ?: find_extras(trace, report, &filter, &extras);
    capture_copy_close(&trace->copy);
    page_begin(output, string_format("%.4200s%s%.100s", origin_title(&trace->page.origin).text,
                                     *date.text ? ", " : "", date.text)
                           .text);
    page_summary(&trace->page, report, &extras);
    if (error)
        note_failure(trace, error);
    else
        page_explanations(output, &extras.findings);
    output_string(output, "}");
    page_end(output);
    heat_free(&extras.heat);
    findings_free(&extras.findings);
    table_free(&extras.timelines);
}

static void release(void *state)
{
    capture_copy_close(&((struct trace_page *)state)->copy);
    page_release(state);
}

const struct format html_format = {
    .name = "html",
    .extension = ".html",
    .description = "one offline page: the explanation, heat maps, flame graphs",
    .advice = "open it in a browser",
    .rereads = true,
    .state_size = sizeof(struct trace_page),
    .ops = {.start = on_start,
            .event = on_event,
            .measure = page_on_measure,
            .thread_end = on_thread_end,
            .sample_place = paths_on_sample_place,
            .sample = paths_on_sample,
            .finish = on_finish,
            .needs = NEEDS_ROW_RANKINGS},
    .release = release,
};
