/*
 * A section for each top-level span (a run), with a row for each span inside it (an op). Spans are
 * sorted twice: by thread, which puts each op after its run, and then by the begin of that run.
 */
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/common/writer.h"

#include <inttypes.h>

#define RUN_HEADING                                                                         \
    "| latency(us) | rss_min(kb) | rss_max(kb) | page_reclaims_min | page_reclaims_max |\n" \
    "| ----------- | ------- | ------- | ----------------- | ----------------- |\n"
#define OP_HEADING                                                                \
    "\n## Op\n"                                                                   \
    "| Op name | backend | latency(us) | latency(%) | rss_min(kb) | rss_max(kb) " \
    "| page_reclaims_min | page_reclaims_max |\n"                                 \
    "| ------- | ------- | ----------- | ----------- | ------- | ------- "        \
    "| ----------------- | ----------------- |\n"

#define NO_RUN UINT64_MAX /* sorts last */

/* Of a section and of a row, without their strings. */
#define RUN_BYTES 520
#define OP_BYTES 80

struct markdown_row {
    uint64_t end, duration;
    uint64_t rss[2], faults[2]; /* at the begin and the end */
    bool has_memory[2];
    bool is_run;
    uint8_t incomplete;
    uint16_t name_size, group_size;
    char strings[2 * NAME_MAX_BYTES];
};

static void on_span(void *state, const struct span *span)
{
    struct writer *writer = state;
    const struct measurements *memory[] = {span->read_at_begin, span->read_at_end};

    if (!span->depth)
        return;
    struct markdown_row row = {.end = span->end,
                               .duration = span->duration,
                               .is_run = span->depth == 1,
                               .incomplete = span->incomplete,
                               .name_size = span->name.size,
                               .group_size = span->group.size};
    char *end = row.strings;

    for (size_t i = 0; i < COUNT_OF(memory); i++) {
        row.has_memory[i] = measurements_have(memory[i], MEASUREMENT_MAX_RSS);
        row.rss[i] = row.has_memory[i] ? memory[i]->values[MEASUREMENT_MAX_RSS] : 0;
        row.faults[i] = row.has_memory[i] ? memory[i]->values[MEASUREMENT_MINOR_FAULTS] : 0;
    }
    writer->output->deferred +=
        (row.is_run ? RUN_BYTES : OP_BYTES) + 2 * (span->name.size + span->group.size);
    text_copy(&end, span->name);
    text_copy(&end, span->group);
    writer_sort(writer, &writer->sorter, (struct sort_key){{span->thread, span->begin}}, &row,
                end - (char *)&row);
}

static void sort_by_run(struct writer *writer)
{
    struct sorted record;
    uint64_t run_thread = 0, run_begin = 0, run_end = 0;

    while (writer_next_sorted(writer, &writer->sorter, &record)) {
        const struct markdown_row *row = record.data;
        uint64_t thread = record.key.word[0], begin = record.key.word[1];

        if (row->is_run) {
            run_thread = thread;
            run_begin = begin;
            run_end = row->end;
        }
        struct sort_key key = {{run_begin, thread, begin}};
        if (thread != run_thread || begin > run_end)
            key = (struct sort_key){{NO_RUN, begin}};
        writer_sort(writer, &writer->second_sorter, key, record.data, record.size);
    }
}

static bool is_word(struct text text, size_t at)
{
    if (at >= text.size)
        return false;
    char lower = text.data[at] | 0x20;
    return (lower >= 'a' && lower <= 'z') || (text.data[at] >= '0' && text.data[at] <= '9');
}

/* Entities for what ends a cell or opens a tag, so that even a naive reader is safe. */
static const char *hide_markup(struct text text, size_t at, uint32_t character)
{
    static const char *const escapes[] = {
        ['&'] = "&amp;",  ['<'] = "&lt;", ['>'] = "&gt;", ['|'] = "&#124;",
        ['\\'] = "&#92;", ['`'] = "\\`",  ['*'] = "\\*",  ['_'] = "\\_",
        ['['] = "\\[",    [']'] = "\\]",  ['~'] = "\\~",  [':'] = "\\:",
    };

    if (character == '_' && at && is_word(text, at - 1) && is_word(text, at + 1))
        return NULL;
    if (character == ':' && (at + 1 == text.size || text.data[at + 1] != '/'))
        return NULL; /* Only a URL's colon makes a link. */
    return character < COUNT_OF(escapes) ? escapes[character] : NULL;
}

static void write_name(struct output *output, const char *prefix, const char *name, size_t size)
{
    plain_text(output, prefix, plain_name((struct text){name, size}), hide_markup);
}

static void write_latency(struct output *output, const struct markdown_row *row)
{
    output_string(output, "| ");
    if (row->incomplete)
        output_printf(output, "incomplete (%s)", timeline_flag(row->incomplete));
    else
        output_number(output, row->duration / MICROSECOND);
}

static void write_memory(struct output *output, const struct markdown_row *row)
{
    const uint64_t values[] = {row->rss[0], row->rss[1], row->faults[0], row->faults[1]};

    for (size_t i = 0; i < COUNT_OF(values); i++) {
        output_string(output, " | ");
        if (row->has_memory[i % 2])
            output_number(output, values[i]);
        else
            output_string(output, "-");
    }
    output_string(output, " |\n");
}

static void write_run(struct output *output, const struct markdown_row *run, uint64_t number)
{
    write_name(output, number ? "\n# " : "# ", run->strings, run->name_size);
    output_printf(output, ", run %" PRIu64 "\n" RUN_HEADING, number);
    write_latency(output, run);
    write_memory(output, run);
    output_string(output, OP_HEADING);
}

/* `whole` is the length of the op's run, or 0 if that is unknown. */
static void write_op(struct output *output, const struct markdown_row *op, uint64_t whole)
{
    write_name(output, "| ", op->strings, op->name_size);
    write_name(output, " | ", op->strings + op->name_size, op->group_size);
    output_string(output, " ");
    write_latency(output, op);
    if (whole && !op->incomplete)
        output_printf(output, " | %f", 100 * (double)op->duration / (double)whole);
    else
        output_string(output, " | -");
    write_memory(output, op);
}

static void on_finish(void *state, const struct report *report)
{
    struct writer *writer = state;
    struct output *output = writer->output;
    struct sorted record;
    uint64_t runs = 0, whole = 0;
    bool past_runs = false;

    sort_by_run(writer);
    while (writer_next_sorted(writer, &writer->second_sorter, &record)) {
        const struct markdown_row *row = record.data;

        if (record.key.word[0] == NO_RUN && !past_runs) {
            output_printf(output, "%s# Ops whose run was left out\n%s", runs ? "\n" : "",
                          OP_HEADING);
            past_runs = true;
            whole = 0;
        }
        if (row->is_run) {
            write_run(output, row, runs++);
            whole = row->incomplete ? 0 : row->duration;
        } else {
            write_op(output, row, whole);
        }
        output_boundary(output);
    }
    plain_losses(output, report, "\n");
}

const struct format markdown_format = {
    .name = "markdown",
    .extension = ".md",
    .description = "a table for each top-level span, of the spans inside it",
    .is_deferred = true,
    .ops = {.span = on_span, .finish = on_finish},
};
