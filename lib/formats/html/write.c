/* One offline page: the fixed text in this folder, followed by the trace's figures as JSON. */
#include "lib/formats/common/json.h"
#include "lib/formats/common/paths.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/html/explanation.h"
#include "lib/formats/text/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define MAX_BINS 48
#define FINEST_BIN 0.016 /* as a logarithm: the widest bucket of a histogram */

extern const unsigned char html_page[];

/* Takes printable text and line feeds. With no '<', nothing can end the element that holds it. */
static void write_quoted(struct output *output, const char *before, struct text text)
{
    output_printf(output, "%s\"", before);
    for (size_t i = 0; i < text.size; i++) {
        if (strchr("<\"\\\n", text.data[i]))
            output_printf(output, "\\u%04x", text.data[i]);
        else
            output_write(output, text.data + i, 1);
    }
    output_string(output, "\"");
}

static void write_text(struct output *output, const char *before, struct text text)
{
    write_quoted(output, before, text_of(printable(text).text));
}

static void write_member(struct output *output, const char *key, uint64_t number)
{
    output_printf(output, ",\"%s\":%" PRIu64, key, number);
}

static void write_title(struct output *output, const char *before, const struct label *label)
{
    output_string(output, before);
    write_text(output, "\"name\":", plain_name(label->name));
    write_text(output, ",\"group\":", label->group);
    output_string(output, label->is_async ? ",\"isAsync\":true" : "");
}

/* The page uses the summary's own words for the counts and for what is missing. */
static void write_prose(struct writer *writer, const struct report *report, const char *key,
                        void (*compose)(struct output *, const struct report *))
{
    struct output prose = {.fd = -1};

    compose(&prose, report);
    writer_fail(writer, prose.error);
    write_quoted(writer->output, string_format(",\n\"%s\":", key).text,
                 (struct text){prose.data, prose.used});
    free(prose.data);
}

struct argument_writer {
    struct output *output;
    size_t count;
};

/* Numbers go as strings, since JavaScript would round a large integer. */
static void write_argument(void *context, const struct argument *argument)
{
    struct argument_writer *list = context;
    struct output *output = list->output;

    write_text(output, list->count++ ? ",[" : "[", argument->key);
    if (argument->value.type == VALUE_STRING) {
        write_text(output, ",", argument->value.string);
    } else {
        const char *quote =
            argument->value.type == VALUE_INT || isfinite(argument->value.real) ? "\"" : "";

        output_printf(output, ",%s", quote);
        json_value(output, argument);
        output_string(output, quote);
    }
    output_string(output, "]");
}

static void write_measurement(struct output *output, enum measurement which, uint64_t value)
{
    if (value || !measurement_types[which].is_usually_zero)
        write_member(output, measurement_types[which].title, value);
}

static void write_slow_span(struct output *output, const struct slow_span *span, bool has_title,
                            uint64_t start)
{
    const struct child *child = &span->biggest_child;

    output_string(output, "{\"arguments\":[");
    timeline_arguments(&(struct span){.arguments = span->arguments, .text = span->text}, NULL,
                       write_argument, &(struct argument_writer){output, 0});
    output_string(output, "]");
    if (has_title)
        write_title(output, ",", span->label);
    write_member(output, "duration", span->duration);
    write_member(output, "self", span->self);
    if (overhead_matters(span->overhead, span->duration))
        write_member(output, "overhead", span->overhead);
    if (span->location.size)
        write_text(output, ",\"location\":", span->location);
    write_member(output, "at", span->begin > start ? span->begin - start : 0);
    write_member(output, "pid", span->pid);
    write_member(output, "tid", span->tid);
    write_member(output, "leftOut", span->left_out);
    EACH_MEASUREMENT (span->measured.known, which)
        write_measurement(output, which, span->measured.values[which]);
    if (child->label) {
        write_title(output, ",\"child\":{", child->label);
        write_member(output, "duration", child->duration);
        output_string(output, "}");
    }
    output_string(output, "}");
}

static void write_incidents(struct output *output, const struct report *report)
{
    output_string(output, ",\"slowest\":[");
    for (size_t i = 0; i < report->incident_count; i++) {
        output_string(output, i ? "," : "");
        write_slow_span(output, report->incidents[i].links[0], true, report->totals->start);
    }
    output_string(output, "]");
}

/* Walks up a histogram. */
struct bucket_cursor {
    const struct histogram *histogram;
    uint32_t at;
    uint64_t passed;
};

/* A bucket that `edge` cuts is shared out by width, or the bins' heights would alternate. */
static uint64_t count_below(struct bucket_cursor *cursor, double edge)
{
    for (; cursor->at < cursor->histogram->used; cursor->at++) {
        struct bucket bucket = histogram_bucket(cursor->histogram, cursor->at);
        double share = (edge - (double)bucket.low) / (double)(bucket.high - bucket.low + 1);

        if (share < 1)
            return cursor->passed + (uint64_t)(fmax(share, 0) * (double)bucket.count + 0.5);
        cursor->passed += bucket.count;
    }
    return cursor->passed;
}

/* The bins are of equal width on a logarithmic scale, from the least duration to the greatest. */
static void write_bins(struct output *output, const struct histogram *durations)
{
    double low = fmax((double)durations->min, 1);
    double range = log(fmax((double)durations->max, 1) / low);
    int bins = (int)fmin(fmax(range / FINEST_BIN, 1), MAX_BINS);
    struct bucket_cursor cursor = {.histogram = durations};
    uint64_t below = 0;

    output_string(output, ",\"bins\":[");
    for (int bin = 1; bin <= bins && durations->count; bin++) {
        uint64_t next =
            bin < bins ? count_below(&cursor, low * exp(range * bin / bins)) : durations->count;

        output_field(output, bin > 1 ? "," : "", next - below);
        below = next;
    }
    output_string(output, "]");
}

static void write_percentile(struct output *output, const char *key, uint64_t time)
{
    if (time == PERCENTILE_UNKNOWN)
        output_printf(output, ",\"%s\":null", key);
    else
        write_member(output, key, time);
}

static void write_row(struct output *output, const struct row *row, const struct filter *filter,
                      bool shows_overhead)
{
    const struct percentiles *asked = &filter->view.percentiles;
    char values[MAX_SPLIT_TITLE];
    const struct histogram *durations = &row->durations;

    write_title(output, "{", row->label);
    if (row->values.size)
        write_text(output, ",\"values\":", split_title(&filter->by, row->values, true, values));
    write_member(output, "count", durations->count);
    write_member(output, "incomplete", row->incomplete);
    write_member(output, "total", row->total);
    write_member(output, "self", row->self);
    if (shows_overhead)
        write_member(output, "overhead", row->overhead);
    if (row->location.size)
        write_text(output, ",\"location\":", row->location);
    output_string(output, row->has_other_locations ? ",\"hasOtherLocations\":true" : "");
    write_member(output, "mean", row_mean(row));
    write_member(output, "min", durations->min);
    write_percentile(output, "p50", row_percentile(row, P50));
    write_percentile(output, "p99", row_percentile(row, P99));
    for (const uint32_t *percentile = asked->list; percentile < asked->list + asked->count;
         percentile++) {
        if (*percentile != P50 && *percentile != P99)
            write_percentile(output, format_percentile(*percentile).text,
                             row_percentile(row, *percentile));
    }
    write_member(output, "max", durations->max);
    EACH_MEASUREMENT (~0U, which) {
        if (row->measured[which].spans)
            write_measurement(output, which, row->measured[which].sum);
    }
    write_bins(output, durations);
}

/* Each is its name, its self time and its children. */
static void write_frames(struct output *output, const struct table *frames)
{
    output_string(output, "[");
    TABLE_EACH (frames, struct path_frame, frame) {
        write_text(output, frame == table_oldest(frames) ? "[" : ",[", path_frame_name(frame));
        output_printf(output, ",%" PRIu64 ",", frame->self);
        write_frames(output, &frame->children);
        output_end_record(output, frame->kind == PATH_FUNCTION ? ",true]" : "]");
    }
    output_string(output, "]");
}

/* Only the spans that are surely the row's slowest. */
static void write_ranking(struct output *output, const struct row *row, bool is_wanted,
                          uint64_t start)
{
    const struct ranking *ranking = is_wanted ? row->ranking : NULL;

    output_string(output, ",\"slowest\":[");
    for (size_t i = 0;
         ranking && i < ranking->count && ranking->spans[i]->duration >= row->unranked_max; i++) {
        output_string(output, i ? "," : "");
        write_slow_span(output, ranking->spans[i], false, start);
    }
    output_string(output, "]");
}

static void on_finish(void *state, const struct report *report)
{
    struct paths *paths = state;
    struct writer *writer = &paths->writer;
    struct output *output = writer->output;
    uint64_t start = report->totals->start;
    struct percentiles percentiles = view_percentiles(&report->filter->view);
    bool shows_overhead = false;

    for (size_t i = 0; i < report->row_count; i++)
        shows_overhead |= row_has_overhead(report, report->rows[i]);
    output_string(output, (const char *)html_page);
    output_string(output, "<script type=\"application/json\" id=\"data\">\n");
    write_text(output, "{\"stopReason\":", text_of(report->stop_reason));
    output_printf(output, ",\"isWhole\":%s", report->is_whole ? "true" : "false");
    write_prose(writer, report, "totals", summary_write_totals);
    write_prose(writer, report, "caveats", summary_write_caveats);
    write_incidents(output, report);
    output_string(output, ",\"percentiles\":[");
    for (size_t i = 0; i < percentiles.count; i++)
        output_printf(output, "%s\"%s\"", i ? "," : "",
                      format_percentile(percentiles.list[i]).text);
    output_string(output, "]");
    output_string(output, ",\n\"rows\":[");
    for (size_t i = 0; i < report->row_count; i++) {
        output_string(output, i ? ",\n" : "\n");
        write_row(output, report->rows[i], report->filter, shows_overhead);
        write_ranking(output, report->rows[i], i < MAX_RANKED_ROWS, start);
        output_end_record(output, "}");
    }
    output_string(output, "],\n\"frames\":");
    paths_finish(paths);
    write_frames(output, &paths->roots);
    output_string(output, "}\n</script>\n</body>\n</html>\n");
}

const struct format html_format = {
    .name = "html",
    .extension = ".html",
    .description = "one offline page: table, latency histograms, flame graph",
    .advice = "open it in a browser",
    .state_size = sizeof(struct paths),
    .ops = {PATHS_OPS, .finish = on_finish, .needs = NEEDS_ROW_RANKINGS},
    .release = paths_release,
    .explain = explanation_write_page,
};
