/* A report as a page's data. */
#include "lib/formats/common/json.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/html/page.h"
#include "lib/formats/text/culprits.h"
#include "lib/formats/text/summary.h"
#include "lib/model/call_stack.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define MAX_BINS 48
#define FINEST_BIN 0.016 /* as a logarithm: the widest bucket of a histogram */
#define MAX_WAIT_SITES 600
#define MAX_SITES_OF_NAME 3
#define MAX_SITE_FRAMES 32
#define MAX_SHOWN_FRAME 160

struct argument_writer {
    struct output *output;
    size_t count;
};

/* Numbers go as strings, since JavaScript would round a large integer. */
static void write_argument(void *context, const struct argument *argument)
{
    struct argument_writer *list = context;
    struct output *output = list->output;

    page_text(output, list->count++ ? ",[" : "[", argument->key);
    if (argument->value.type == VALUE_STRING) {
        page_text(output, ",", argument->value.string);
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
        page_number(output, measurement_types[which].title, value);
}

static void write_slow_span(struct output *output, const struct slow_span *span, bool has_title,
                            const struct report *report, const struct page_extras *extras)
{
    const struct page_timeline *timeline = table_find(&extras->timelines, &span, sizeof(void *));
    const struct child *child = &span->biggest_child;
    uint64_t start = report->totals->start;

    output_string(output, "{\"arguments\":[");
    timeline_arguments(&(struct span){.arguments = span->arguments, .text = span->text}, NULL,
                       write_argument, &(struct argument_writer){output, 0});
    output_string(output, "]");
    if (has_title)
        page_label(output, ",", span->label);
    page_number(output, "duration", span->duration);
    page_number(output, "self", span->self);
    if (overhead_matters(span->overhead, span->duration))
        page_number(output, "overhead", span->overhead);
    if (span->location.size)
        page_text(output, ",\"location\":", span->location);
    page_number(output, "at", span->begin > start ? span->begin - start : 0);
    page_number(output, "pid", span->pid);
    page_number(output, "tid", span->tid);
    page_number(output, "leftOut", span->left_out);
    EACH_MEASUREMENT (span->measured.known, which)
        write_measurement(output, which, span->measured.values[which]);
    if (child->label) {
        page_label(output, ",\"child\":{", child->label);
        page_number(output, "duration", child->duration);
        output_string(output, "}");
    }
    if (timeline && timeline->instance->thread)
        page_timeline(output, timeline->instance);
    output_string(output, "}");
}

static void write_incidents(struct output *output, const struct report *report,
                            const struct page_extras *extras)
{
    output_string(output, ",\"slowest\":[");
    for (size_t i = 0; i < report->incident_count; i++) {
        output_string(output, i ? "," : "");
        write_slow_span(output, report->incidents[i].links[0], true, report, extras);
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
        page_number(output, key, time);
}

static void write_row(struct output *output, const struct row *row, const struct filter *filter,
                      bool shows_overhead)
{
    const struct percentiles *asked = &filter->view.percentiles;
    char values[MAX_SPLIT_TITLE];
    const struct histogram *durations = &row->durations;

    page_label(output, "{", row->label);
    if (row->values.size)
        page_text(output, ",\"values\":", split_title(&filter->by, row->values, true, values));
    page_number(output, "count", durations->count);
    page_number(output, "incomplete", row->incomplete);
    page_number(output, "total", row->total);
    page_number(output, "self", row->self);
    if (shows_overhead)
        page_number(output, "overhead", row->overhead);
    if (row->location.size)
        page_text(output, ",\"location\":", row->location);
    output_string(output, row->has_other_locations ? ",\"hasOtherLocations\":true" : "");
    page_number(output, "mean", row_mean(row));
    page_number(output, "min", durations->min);
    write_percentile(output, "p50", row_percentile(row, P50));
    write_percentile(output, "p99", row_percentile(row, P99));
    for (const uint32_t *percentile = asked->list; percentile < asked->list + asked->count;
         percentile++) {
        if (*percentile != P50 && *percentile != P99)
            write_percentile(output, format_percentile(*percentile).text,
                             row_percentile(row, *percentile));
    }
    page_number(output, "max", durations->max);
    EACH_MEASUREMENT (~0U, which) {
        if (row->measured[which].spans)
            write_measurement(output, which, row->measured[which].sum);
    }
    if (row->measured[MEASUREMENT_CPU].spans)
        page_number(output, "timed", row->measured[MEASUREMENT_CPU].spans);
    write_bins(output, durations);
}

/* Each is its name, its self time, its children, and its kind unless it is a span. */
static void write_frames(struct output *output, const struct table *frames)
{
    output_string(output, "[");
    TABLE_EACH (frames, struct path_frame, frame) {
        page_text(output, frame == table_oldest(frames) ? "[" : ",[", path_frame_name(frame));
        output_printf(output, ",%" PRIu64 ",", frame->self);
        write_frames(output, &frame->children);
        output_end_record(output, frame->kind == PATH_FUNCTION ? ",\"function\"]" : "]");
    }
    output_string(output, "]");
}

size_t page_ranked_count(const struct report *report, size_t index)
{
    const struct row *row = report->rows[index];
    const struct ranking *ranking = index < MAX_RANKED_ROWS ? row->ranking : NULL;
    size_t count = 0;

    /* Only those that are surely the row's slowest. */
    while (ranking && count < ranking->count &&
           ranking->spans[count]->duration >= row->unranked_max)
        count++;
    return count;
}

static void write_rows(struct output *output, const struct report *report,
                       const struct page_extras *extras)
{
    bool shows_overhead = false;

    for (size_t i = 0; i < report->row_count; i++)
        shows_overhead |= row_has_overhead(report, report->rows[i]);
    output_string(output, ",\n\"rows\":[");
    for (size_t i = 0; i < report->row_count; i++) {
        output_string(output, i ? ",\n" : "\n");
        write_row(output, report->rows[i], report->filter, shows_overhead);
        heat_write_map(output, &extras->heat, i);
        output_string(output, ",\"slowest\":[");
        for (size_t rank = 0; rank < page_ranked_count(report, i); rank++) {
            output_string(output, rank ? "," : "");
            write_slow_span(output, report->rows[i]->ranking->spans[rank], false, report, extras);
        }
        output_end_record(output, "]}");
    }
    output_string(output, "]");
}

static int compare_sites(const void *left, const void *right)
{
    const struct wait_site *a = *(void *const *)left, *b = *(void *const *)right;

    return (a->total < b->total) - (a->total > b->total);
}

static void write_wait_site(struct output *output, const struct wait_site *site)
{
    struct text frames = site->stack->frames;
    struct stack_line line;

    page_label(output, "{", site->label);
    page_number(output, "count", site->count);
    page_number(output, "total", site->total);
    page_number(output, "max", site->max);
    page_string(output, ",\"where\":", describe_frames(frames).text);
    page_string(output, ",\"why\":", describe_longest_wait(site).text);
    output_string(output, ",\"stack\":[");
    for (size_t i = 0; i <= MAX_SITE_FRAMES && call_stack_next(&frames, &line); i++)
        page_text(output, i ? "," : "",
                  i == MAX_SITE_FRAMES
                      ? TEXT("...")
                      : text_cut(line.whole, MAX_SHOWN_FRAME, (char[MAX_SHOWN_FRAME]){0}));
    output_end_record(output, "]}");
}

static void write_wait_sites(struct output *output, const struct table *all)
{
    const struct wait_site **sites = calloc(table_count(all) + 1, sizeof(void *));
    size_t count = 0, listed = 0;

    if (!sites) {
        output->error = output->error ?: ENOMEM;
        return;
    }
    TABLE_EACH (all, const struct wait_site, site)
        sites[count++] = site;
    qsort(sites, count, sizeof(void *), compare_sites);
    output_string(output, ",\n\"waits\":[");
    for (size_t i = 0; i < count && listed < MAX_WAIT_SITES; i++) {
        size_t of_name = 0;

        for (size_t before = 0; before < listed; before++)
            of_name += sites[before]->label == sites[i]->label;
        if (of_name == MAX_SITES_OF_NAME)
            continue;
        output_string(output, listed ? "," : "");
        write_wait_site(output, sites[listed++] = sites[i]);
    }
    output_string(output, "]");
    free(sites);
}

static void write_stalls(struct output *output, const struct stall_sites *stalls)
{
    output_string(output, ",\"stalls\":[");
    for (size_t i = 0; i < stalls->count; i++) {
        page_string(output,
                    i ? ",{\"why\":" : "{\"why\":", describe_stall_site(&stalls->list[i]).text);
        page_number(output, "total", stalls->list[i].total);
        output_string(output, "}");
    }
    output_string(output, "]");
}

void page_statistics(struct output *output, const struct report *report,
                     const struct page_extras *extras)
{
    struct percentiles percentiles = view_percentiles(&report->filter->view);

    page_text(output, ",\"stopReason\":", text_of(report->stop_reason));
    output_printf(output, ",\"isWhole\":%s", report->is_whole ? "true" : "false");
    page_prose(output, "totals", report, summary_write_totals);
    page_prose(output, "caveats", report, summary_write_caveats);
    page_prose(output, "deadlocks", report, summary_write_deadlocks);
    output_string(output, ",\"percentiles\":[");
    for (size_t i = 0; i < percentiles.count; i++)
        page_string(output, i ? "," : "", format_percentile(percentiles.list[i]).text);
    output_string(output, "]");
    heat_write_axis(output, &extras->heat);
    write_incidents(output, report, extras);
    write_wait_sites(output, report->all_wait_sites);
    write_stalls(output, &report->stalls);
    write_rows(output, report, extras);
}

void page_frames(struct output *output, struct paths *paths)
{
    paths_finish(paths);
    output_string(output, ",\n\"frames\":");
    write_frames(output, &paths->roots);
}
