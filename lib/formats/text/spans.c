/* JSON Lines with an object for each span, for jq, DuckDB and the like. */
#include "lib/formats/common/json.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/common/writer.h"
#include "lib/spans/builder.h"

struct span_lines {
    struct writer writer;
    uint64_t start;
    size_t arguments; /* of the span that is being written, so far */
};

static void write_argument(void *state, const struct argument *argument)
{
    struct span_lines *lines = state;

    json_string(lines->writer.output, lines->arguments++ ? "," : "", argument->key);
    output_string(lines->writer.output, ":");
    json_value(lines->writer.output, argument);
}

static void on_span(void *state, const struct span *span)
{
    struct span_lines *lines = state;
    struct output *output = lines->writer.output;
    uint64_t parent = span_lineage(span).parent.serial;

    json_string(output, "{\"name\":", span->name);
    json_string(output, ",\"group\":", span->group);
    output_field(output, ",\"pid\":", span->pid);
    output_field(output, ",\"tid\":", span->tid);
    output_field(output, ",\"start_ns\":", later(span->begin, lines->start) - lines->start);
    output_field(output, ",\"duration_ns\":", span->duration);
    output_field(output, ",\"self_ns\":", span->self);
    output_field(output, ",\"id\":", span->serial);
    if (parent)
        output_field(output, ",\"parent\":", parent);
    else
        output_string(output, ",\"parent\":null");
    output_string(output, ",\"args\":{");
    lines->arguments = 0;
    if (span->key || span->arguments || span->text.size)
        timeline_arguments(
            &(struct span){.key = span->key, .arguments = span->arguments, .text = span->text},
            NULL, write_argument, lines);
    output_string(output, span->key ? "},\"async\":true" : "},\"async\":false");
    if (span->process && span->process->cgroup.size)
        json_string(output, ",\"cgroup\":", span->process->cgroup);
    output_field(output, ",\"overhead_ns\":", span->overhead);
    EACH_MEASUREMENT (measurements_known(span->measured), which) {
        json_string(output, ",", text_of(measurement_types[which].key));
        output_field(output, ":", span->measured->values[which]);
    }
    if (span->incomplete)
        json_string(output, ",\"incomplete\":", text_of(timeline_flag(span->incomplete)));
    output_end_record(output, "}\n");
}

static void on_start(void *state, uint64_t time)
{
    ((struct span_lines *)state)->start = time;
}

const struct format spans_format = {
    .name = "spans",
    .extension = ".jsonl",
    .description = "JSON Lines, an object for each span, for jq or DuckDB",
    .is_timeline = true,
    .state_size = sizeof(struct span_lines),
    .ops = {.start = on_start, .span = on_span},
};
