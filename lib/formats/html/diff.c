#include "lib/formats/html/diff.h"

#include "lib/formats/html/page.h"
#include "lib/formats/text/summary.h"

#include <stdlib.h>

static void on_finish(void *state, const struct report *report)
{
    struct output *output = ((struct writer *)state)->output;

    page_summary(state, report, &(struct page_extras){0});
    output_string(output, "}");
    output_flush(output);
}

static const struct format side_format = {
    .state_size = sizeof(struct page),
    .ops = {.event = page_on_event,
            .measure = page_on_measure,
            .thread_end = paths_on_thread_end,
            .sample_place = paths_on_sample_place,
            .sample = paths_on_sample,
            .finish = on_finish},
    .release = page_release,
};

static void keep_in_memory(void *data, const char *bytes, size_t size)
{
    output_write(data, bytes, size);
}

bool diff_side_open(struct diff_side *side, const char *name)
{
    side->name = name;
    side->output = (struct output){.fd = -1, .deliver = keep_in_memory, .recipient = &side->data};
    side->sink = writer_new(&side_format, &side->output);
    return side->sink.state;
}

void diff_side_close(struct diff_side *side)
{
    writer_free(side->sink.state);
    free(side->output.data);
    free(side->data.data);
}

static void write_side(struct output *output, const char *before, const struct diff_side *side)
{
    output->error = output->error ?: side->output.error ?: side->data.error;
    page_text(output, before, text_of(side->name));
    output_string(output, ",\"trace\":");
    output_write(output, side->data.data, side->data.used);
    output_end_record(output, "}");
}

static void write_change(struct output *output, const struct change *change)
{
    const struct timing *timing = change_timing(change);

    page_name(output, "{", timing->name, timing->group, timing->is_async);
    if (timing->values.size)
        page_text(output, ",\"values\":", timing->values);
    page_string(output, ",\"verdict\":", verdict_name(change->verdict));
    if (change->verdict != VERDICT_INCOMPARABLE)
        output_printf(output, ",\"effect\":%.0f", change->effect);
    if (change->verdict < VERDICT_NEW)
        page_string(output, ",\"finding\":", change_describe_finding(change).text);
    else if (change->verdict == VERDICT_NOISE || change->verdict == VERDICT_TOO_FEW)
        page_string(output, ",\"doubt\":", change_describe(change).text);
    output_end_record(output, "}");
}

void diff_write_page(struct output *output, const struct diff_side *before,
                     const struct diff_side *after, const struct comparison *comparison,
                     const char *notices)
{
    page_begin(output,
               string_format("%.2000s against %.2000s", printable(text_of(after->name)).text,
                             printable(text_of(before->name)).text)
                   .text);
    page_string(output, "{\"notices\":", notices);
    page_string(output, ",\"verdicts\":", comparison_count_verdicts(comparison).text);
    write_side(output, ",\n\"before\":{\"file\":", before);
    write_side(output, ",\n\"after\":{\"file\":", after);
    output_string(output, ",\n\"changes\":[");
    for (size_t i = 0; i < comparison->count; i++) {
        output_string(output, i ? ",\n" : "\n");
        write_change(output, &comparison->changes[i]);
    }
    output_string(output, "]}");
    page_end(output);
}
