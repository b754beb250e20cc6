/* The summary table for spreadsheets and scripts. */
#include "lib/formats/common/writer.h"

#include <inttypes.h>

static bool looks_like_formula(struct text text)
{
    size_t first = 0;

    while (first < text.size && (text.data[first] == ' ' || text.data[first] == '"'))
        first++;
    return first < text.size && strchr("=+-@\t\n", text.data[first]);
}

/* A spreadsheet that splits on semicolons ignores our quotes, and starts a cell after these. */
static bool may_end_cell(char byte)
{
    return byte == ';' || byte == '\t' || byte == '\n';
}

/* Line breaks and tabs survive inside quotes; other controls are escaped, as on a terminal. */
static void write_cell(struct output *output, struct text text)
{
    bool quoted = false;

    for (size_t i = 0; i < text.size; i++)
        quoted |= strchr("\",;\t\n", text.data[i]) != NULL;
    output_string(output, quoted ? "\"" : "");
    output_string(output, looks_like_formula(text) ? "'" : "");
    for (size_t from = 0, to = 0; to <= text.size; to++) {
        if (to < text.size && text.data[to] != '"' && !may_end_cell(text.data[to]))
            continue;
        struct text run = {text.data + from, to - from};
        output_string(output, printable(run).text);
        if (to < text.size)
            output_write(output, text.data[to] == '"' ? "\"\"" : text.data + to,
                         text.data[to] == '"' ? 2 : 1);
        from = to + 1;
        if (to < text.size && may_end_cell(text.data[to]) &&
            looks_like_formula((struct text){text.data + from, text.size - from}))
            output_string(output, "'");
    }
    output_string(output, quoted ? "\"" : "");
}

/* A cell stays empty where no span of the row has the measurement. */
static void write_measurements(struct output *output, const struct row *row, uint32_t columns)
{
    EACH_MEASUREMENT (columns, which) {
        if (which == MEASUREMENT_UNKNOWN)
            output_printf(output, ",%" PRIu64, row->measured[MEASUREMENT_CPU].spans);
        output_string(output, ",");
        if (row->measured[which].spans)
            output_number(output, row->measured[which].sum);
    }
}

static void write_row(struct output *output, const struct row *row, uint32_t measured)
{
    const struct histogram *durations = &row->durations;

    write_cell(output, row->label->name);
    output_string(output, ",");
    write_cell(output, row->label->group);
    const uint64_t numbers[] = {
        durations->count,
        row->total,
        row->self,
        durations->min,
        row_percentile(row, 50),
        row_percentile(row, 99),
        durations->max,
        row_mean(row),
        row->incomplete,
    };
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        output_string(output, ",");
        if (numbers[i] != PERCENTILE_UNKNOWN)
            output_number(output, numbers[i]);
    }
    write_measurements(output, row, measured);
    output_field(output, row->label->is_async ? ",1," : ",0,", row->overhead);
    output_end_record(output, "\n");
}

static void on_finish(void *state, const struct report *report)
{
    struct output *output = ((struct writer *)state)->output;
    uint32_t measured = report->totals->measured;

    output_string(output, "name,group,count,total_ns,self_ns,min_ns,p50_ns,p99_ns,max_ns,mean_ns,"
                          "incomplete");
    EACH_MEASUREMENT (measured, which)
        output_printf(output, ",%s%s", which == MEASUREMENT_UNKNOWN ? "sched_count," : "",
                      measurement_types[which].key);
    output_string(output, ",async,overhead_ns\n");
    for (size_t i = 0; i < report->row_count; i++)
        write_row(output, report->rows[i], measured);
}

const struct format csv_format = {
    .name = "csv",
    .extension = ".csv",
    .description = "the summary table, in nanoseconds",
    .ops = {.finish = on_finish},
};
