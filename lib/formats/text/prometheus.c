/*
 * This keeps series of its own. The rows of the statistics will not do: one may be pooled at any
 * time, so that its count would go back, and their buckets do not end at round durations. A series
 * here stays for good, and spans that come past a cap go into one that stands for the rest.
 */
#include "lib/formats/text/prometheus.h"

#include "lib/formats/common/plain.h"

#include <ctype.h>
#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_NAMES 1000
#define MAX_SPLIT_SERIES 1000
#define MAX_SPLITS_A_NAME 250
#define MAX_LABEL_BYTES (256 * KIB)
#define CACHE_BITS 12

/* clang-format off */
static const uint64_t bounds[] = {
    1000, 2500, 5000, 10000, 25000, 50000, 100000, 250000, 500000,
    1000000, 2500000, 5000000, 10000000, 25000000, 50000000, 100000000, 250000000, 500000000,
    1000000000, 2500000000, 5000000000, 10000000000, 25000000000, 50000000000, 100000000000};
/* clang-format on */

/* Its key is its labels as they are written, so no two look the same in the file. */
struct span_series {
    struct table_node node;
    uint64_t buckets[COUNT_OF(bounds) + 1];
    uint64_t count, incomplete;
    unsigned __int128 sum; /* 64 bits are only a month of 7,000 spans that are always open */
    uint64_t overhead;
    /* These are only for a series that has no label but its name and group. */
    bool is_name;
    uint32_t splits;
    uint64_t open, oldest;
};

struct prometheus {
    struct writer writer;
    struct table series;
    size_t names, splits, label_bytes;
    uint64_t pooled; /* spans */
    struct output labels;
    struct {
        uint64_t hash;
        struct span_series *series;
        bool is_pooled;
    } cache[1 << CACHE_BITS];
    struct text tracer; /* during a write: its label, or empty */
};

static const char *escape(UNUSED struct text text, UNUSED size_t at, uint32_t character)
{
    return character == '\n'   ? "\\n"
           : character == '"'  ? "\\\""
           : character == '\\' ? "\\\\"
                               : NULL;
}

/* Other controls and invalid bytes become the text \xNN, whose backslash needs escaping too. */
static void add_label(struct output *labels, const char *name, struct text value)
{
    output_printf(labels, "%s%s=\"", labels->used ? "," : "", name);
    for (size_t size; value.size; value = (struct text){value.data + size, value.size - size}) {
        uint32_t character = 0;

        size = text_decode(value, &character);

        bool is_plain = size && (character == '\n' || !text_is_control(character));
        struct text one = {value.data, size = size ?: 1};
        plain_text(labels, "", is_plain ? one : text_of(printable(one).text), escape);
    }
    output_string(labels, "\"");
}

static struct string plain_label_name(struct text key)
{
    static const char *const taken[] = {"name",     "group", "tracer",  "le",
                                        "quantile", "job",   "instance"};
    struct string name = string_format("%.*s", (int)key.size, key.data);
    bool needs_prefix = !isalpha((unsigned char)*name.text);

    for (char *at = name.text; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '_';
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        needs_prefix |= strcmp(name.text, taken[i]) == 0;
    return string_format("%s%.300s", needs_prefix ? "arg_" : "", name.text);
}

/* NOLINTNEXTLINE(misc-no-recursion): for the few keys before it */
static struct string label_name(const struct split *split, size_t index)
{
    struct string name = plain_label_name(split->keys[index].name);

    for (size_t other = 0; other < index;) {
        if (strcmp(name.text, label_name(split, other++).text) == 0) {
            string_append(name.text, "_%zu", index + 1);
            other = 0;
        }
    }
    return name;
}

/* Of the labels so far. Returns NULL if there is none, and it may not or cannot be added. */
static struct span_series *get_series(struct prometheus *prometheus, bool may_add, size_t *count)
{
    const struct output *labels = &prometheus->labels;
    struct span_series *series = table_find(&prometheus->series, labels->data, labels->used);

    writer_fail(&prometheus->writer, labels->error);
    if (series || !may_add || labels->error)
        return series;
    prometheus->label_bytes += labels->used;
    ++*count;
    return writer_get_named(&prometheus->writer, &prometheus->series, sizeof *series,
                            (struct text){labels->data, labels->used});
}

static void start_labels(struct prometheus *prometheus, struct text name, struct text group)
{
    prometheus->labels.used = 0;
    add_label(&prometheus->labels, "name", plain_name(name));
    add_label(&prometheus->labels, "group", group);
}

static struct span_series *series_of_name(struct prometheus *prometheus, struct text name,
                                          struct text group, bool *is_pooled)
{
    start_labels(prometheus, name, group);

    struct span_series *series =
        get_series(prometheus, prometheus->names < MAX_NAMES, &prometheus->names);
    *is_pooled = !series;
    if (!series) {
        start_labels(prometheus, TEXT("(other names)"), OWN_GROUP);
        series = get_series(prometheus, true, &prometheus->names);
    }
    if (series)
        series->is_name = true;
    return series;
}

/* To Prometheus, an empty label is the same as none. */
static void add_values(struct prometheus *prometheus, const struct split *split, struct text values)
{
    for (size_t i = 0; i < split->count; i++) {
        struct text value = split_value(values, i);

        if (value.size)
            add_label(&prometheus->labels, label_name(split, i).text,
                      text_shorten(value, (char[NAME_MAX_BYTES]){0}));
    }
}

NOINLINE static struct span_series *series_of(struct prometheus *prometheus,
                                              const struct span *span, struct text values,
                                              bool *is_pooled)
{
    struct span_series *whole = series_of_name(prometheus, span->name, span->group, is_pooled);
    size_t name_size = prometheus->labels.used, splits = prometheus->splits;

    if (!whole || *is_pooled || !values.size)
        return whole;
    add_values(prometheus, span->split, values);

    struct span_series *series =
        get_series(prometheus,
                   splits < MAX_SPLIT_SERIES && whole->splits < MAX_SPLITS_A_NAME &&
                       prometheus->label_bytes < MAX_LABEL_BYTES,
                   &prometheus->splits);
    whole->splits += prometheus->splits - splits;
    *is_pooled = !series;
    if (series)
        return series;
    prometheus->labels.used = name_size;
    add_values(prometheus, span->split, OTHER_VALUES);
    return get_series(prometheus, true, &(size_t){0});
}

static void add_span(struct span_series *series, const struct span *span)
{
    size_t bucket = 0;

    if (span->incomplete) {
        series->incomplete++;
        return;
    }
    while (bucket < COUNT_OF(bounds) && span->duration > bounds[bucket])
        bucket++;
    series->buckets[bucket]++;
    series->count++;
    series->sum += span->duration;
    series->overhead += span->overhead;
}

/* The ids of threads and processes would make a new series at each restart. */
static struct text values_without_ids(const struct span *span, char buffer[MAX_SPLIT_BYTES])
{
    struct split split = *span->split;

    split.omits_ids = true;
    return split_values(&split, span, buffer);
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct prometheus *prometheus = state;
    char buffer[MAX_SPLIT_BYTES];

    if (!counts)
        return;

    struct text values = span->values.size ? values_without_ids(span, buffer) : span->values;
    uint64_t hash = values.size ? XXH3_64bits_withSeed(values.data, values.size, span->label->hash)
                                : span->label->hash;
    __typeof__(*prometheus->cache) *cached = &prometheus->cache[cache_index(hash, CACHE_BITS)];
    if (!cached->series || cached->hash != hash) {
        cached->hash = hash;
        cached->series = series_of(prometheus, span, values, &cached->is_pooled);
    }
    if (cached->series)
        add_span(cached->series, span);
    prometheus->pooled += cached->is_pooled;
}

static void count_open(void *context, const struct open_span *span)
{
    struct span_series *series = series_of_name(context, span->name, span->group, &(bool){0});

    if (!series)
        return;
    series->open++;
    series->oldest = later(series->oldest, span->age);
}

/* Exactly, and with no zeros at the end. */
static void write_seconds(struct output *output, unsigned __int128 ns)
{
    uint64_t fraction = (uint64_t)(ns % SECOND);
    int digits = 9;

    output_number(output, (uint64_t)(ns / SECOND));
    for (; fraction && fraction % 10 == 0; digits--)
        fraction /= 10;
    if (fraction)
        output_printf(output, ".%0*" PRIu64, digits, fraction);
}

static void write_family(struct output *output, const char *name, const char *type,
                         const char *help)
{
    output_printf(output, "# HELP tracebpf_%s %s\n# TYPE tracebpf_%s %s\n", name, help, name, type);
}

/* Leaves the braces open, for a further label. */
static void start_sample(const struct prometheus *prometheus, const char *name,
                         const struct span_series *series)
{
    struct output *output = prometheus->writer.output;

    output_string(output, "tracebpf_");
    output_string(output, name);
    output_string(output, "{");
    output_write(output, table_key(series).data, table_key(series).size);
    output_string(output, prometheus->tracer.size ? "," : "");
    output_write(output, prometheus->tracer.data, prometheus->tracer.size);
}

/* By the format's convention, a metric's name has its unit. Times are passed in nanoseconds. */
static void end_sample(struct output *output, const char *name, unsigned __int128 value)
{
    if (strstr(name, "_seconds") && !strstr(name, "_count"))
        write_seconds(output, value);
    else
        output_number(output, (uint64_t)value);
    output_string(output, "\n");
}

static void write_sample(const struct prometheus *prometheus, const char *name,
                         const struct span_series *series, unsigned __int128 value)
{
    start_sample(prometheus, name, series);
    output_string(prometheus->writer.output, "} ");
    end_sample(prometheus->writer.output, name, value);
}

static void write_histogram(const struct prometheus *prometheus, const struct span_series *series)
{
    struct output *output = prometheus->writer.output;
    uint64_t count = 0;

    for (size_t i = 0; i < COUNT_OF(series->buckets); i++) {
        start_sample(prometheus, "span_duration_seconds_bucket", series);
        output_string(output, ",le=\"");
        if (i < COUNT_OF(bounds))
            write_seconds(output, bounds[i]);
        else
            output_string(output, "+Inf");
        output_field(output, "\"} ", count += series->buckets[i]);
        output_string(output, "\n");
    }
    write_sample(prometheus, "span_duration_seconds_sum", series, series->sum);
    write_sample(prometheus, "span_duration_seconds_count", series, series->count);
}

#define WRITE_EACH(prometheus, name, type, help, condition, member)            \
    do {                                                                       \
        write_family((prometheus)->writer.output, name, type, help);           \
        TABLE_EACH (&(prometheus)->series, const struct span_series, series) { \
            if (condition)                                                     \
                write_sample(prometheus, name, series, series->member);        \
        }                                                                      \
    } while (0)

static void write_spans(const struct prometheus *prometheus)
{
    write_family(prometheus->writer.output, "span_duration_seconds", "histogram",
                 "How long complete spans took.");
    TABLE_EACH (&prometheus->series, const struct span_series, series) {
        if (series->count)
            write_histogram(prometheus, series);
    }
    WRITE_EACH(prometheus, "span_overhead_seconds_total", "counter",
               "The estimated part of those spans' time that markers cost.", series->count,
               overhead);
    WRITE_EACH(prometheus, "spans_incomplete_total", "counter",
               "Spans whose begin or end was not seen.", series->count || series->incomplete,
               incomplete);
}

static void write_single(const struct prometheus *prometheus, const char *name, const char *help,
                         uint64_t value)
{
    struct output *output = prometheus->writer.output;
    struct text tracer = prometheus->tracer;

    write_family(output, name, strstr(name, "_total") ? "counter" : "gauge", help);
    output_printf(output, "tracebpf_%s%s%.*s%s ", name, tracer.size ? "{" : "", (int)tracer.size,
                  tracer.data, tracer.size ? "}" : "");
    end_sample(output, name, value);
}

static void write_totals(const struct prometheus *prometheus, const struct totals *totals,
                         uint64_t lost)
{
    write_single(prometheus, "spans_pooled_total",
                 "Spans counted under (other names) or (other values).", prometheus->pooled);
    write_single(prometheus, "events_total", "Markers recorded.", totals->events);
    write_single(prometheus, "events_lost_total", "Markers lost.", later(lost, totals->lost));
    write_single(prometheus, "events_capped_total", "Markers recorded, but past a cap.",
                 totals->capped);
    write_single(prometheus, "blind_intervals_total",
                 "Stretches in which markers may have been missed.", totals->blind_count);
    write_single(prometheus, "sched_records_lost_total", "Scheduler records lost.",
                 totals->switches_lost);
    write_single(prometheus, "stacks_lost_total", "Stacks of waits and CPU samples lost.",
                 totals->stacks_lost + totals->samples_lost);
}

static void write_tracer(const struct prometheus *prometheus, const struct tracer_metrics *tracer)
{
    write_single(prometheus, "target_processes", "Processes being traced.", tracer->processes);
    write_single(prometheus, "tracer_cpu_seconds_total", "The tracer's own CPU time.",
                 tracer->cpu_time);
    write_single(prometheus, "tracer_memory_bytes",
                 "The tracer's own resident memory, without its rings.", tracer->memory);
    write_single(prometheus, "tracer_start_time_seconds", "When tracing began, since 1970.",
                 tracer->started);
    if (!tracer->dumps)
        return;
    write_single(prometheus, "dumps_total", "Dumps written.", tracer->dumps->written);
    write_single(prometheus, "dumps_failed_total", "Dumps that could not be written whole.",
                 tracer->dumps->failed);
    write_single(prometheus, "triggers_skipped_total", "Triggers that made no dump.",
                 tracer->dumps->skipped_triggers);
}

void prometheus_write(void *state, const struct pipeline *pipeline, uint64_t now,
                      const struct tracer_metrics *tracer)
{
    struct prometheus *prometheus = state;

    TABLE_EACH (&prometheus->series, struct span_series, series)
        series->open = series->oldest = 0;
    builder_each_open(pipeline_builder(pipeline), now, count_open, prometheus);
    prometheus->labels.used = 0;
    add_label(&prometheus->labels, "tracer", tracer->name);
    writer_fail(&prometheus->writer, prometheus->labels.error);
    if (prometheus->labels.error)
        return;
    prometheus->tracer = (struct text){prometheus->labels.data, prometheus->labels.used};
    write_spans(prometheus);
    WRITE_EACH(prometheus, "open_spans", "gauge", "Spans that have begun and not ended.",
               series->is_name, open);
    WRITE_EACH(prometheus, "oldest_open_span_seconds", "gauge", "The age of the oldest of those.",
               series->is_name, oldest);
    write_totals(prometheus, pipeline_totals(pipeline), tracer->lost);
    write_tracer(prometheus, tracer);
}

static void on_finish(void *state, const struct report *report)
{
    struct prometheus *prometheus = state;

    prometheus->tracer = TEXT("");
    write_spans(prometheus);
    write_totals(prometheus, report->totals, 0);
}

static void release(void *state)
{
    struct prometheus *prometheus = state;

    table_free(&prometheus->series);
    free(prometheus->labels.data);
}

const struct format prometheus_format = {
    .name = "prometheus",
    .extension = ".prom",
    .description = "histograms and losses for node_exporter, replaced every --interval",
    .is_public = true,
    .state_size = sizeof(struct prometheus),
    .ops = {.measure = on_measure, .finish = on_finish},
    .release = release,
};

struct sink prometheus_live_sink(struct output *output)
{
    static const struct sink_ops ops = {.measure = on_measure};

    return (struct sink){&ops, writer_new(&prometheus_format, output).state};
}
