/* The summary table for spreadsheets and scripts. */
#include "lib/formats/common/writer.h"

#include <ctype.h>
#include <inttypes.h>

static bool looks_like_formula(struct text text)
{
    size_t first = 0;

    while (first < text.size && (text.data[first] == ' ' || text.data[first] == '"'))
        first++;
    return first < text.size && strchr("=+-@\t\n", text.data[first]);
}

/* A negative one is no formula. */
static bool is_number(struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit((unsigned char)text.data[i]) && text.data[i] != (i ? '.' : '-'))
            return false;
    }
    return text.size > 1;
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

/* Those that --percentiles adds to the two that are always there. */
static struct percentiles further_percentiles(const struct view *view)
{
    struct percentiles further = {0};

    for (size_t i = 0; i < view->percentiles.count; i++) {
        if (view->percentiles.list[i] != P50 && view->percentiles.list[i] != P99)
            further.list[further.count++] = view->percentiles.list[i];
    }
    return further;
}

static void write_asked_for(struct output *output, const struct row *row,
                            const struct filter *filter)
{
    struct percentiles further = further_percentiles(&filter->view);

    for (size_t i = 0; i < further.count; i++) {
        output_string(output, ",");
        if (row_percentile(row, further.list[i]) != PERCENTILE_UNKNOWN)
            output_number(output, row_percentile(row, further.list[i]));
    }
    if (filter->by.count)
        output_field(output, ",", row->error);
    for (size_t i = 0; i < filter->by.count; i++) {
        struct text value = split_value(row->values, i);

        output_string(output, ",");
        if (is_number(value))
            output_write(output, value.data, value.size);
        else if (value.data)
            write_cell(output, value);
    }
}

static void write_row(struct output *output, const struct row *row, const struct report *report)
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
        row_percentile(row, P50),
        row_percentile(row, P99),
        durations->max,
        row_mean(row),
        row->incomplete,
    };
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        output_string(output, ",");
        if (numbers[i] != PERCENTILE_UNKNOWN)
            output_number(output, numbers[i]);
    }
    write_measurements(output, row, report->totals->measured);
    output_field(output, row->label->is_async ? ",1," : ",0,", row->overhead);
    write_asked_for(output, row, report->filter);
    output_end_record(output, "\n");
}

/* `columns` has a comma at each end. */
static void write_key(struct output *output, struct text key, const char *columns)
{
    struct string cell = string_format(",%.*s,", (int)key.size, key.data);

    output_string(output, strstr(columns, cell.text) ? ",user_" : ",");
    write_cell(output, key);
}

static void on_finish(void *state, const struct report *report)
{
    struct output *output = ((struct writer *)state)->output;
    const struct split *split = &report->filter->by;
    struct percentiles further = further_percentiles(&report->filter->view);
    struct string columns = {",name,group,count,total_ns,self_ns,min_ns,p50_ns,p99_ns,max_ns,"
                             "mean_ns,incomplete,"};

    EACH_MEASUREMENT (report->totals->measured, which)
        string_append(columns.text, "%s%s,", which == MEASUREMENT_UNKNOWN ? "sched_count," : "",
                      measurement_types[which].key);
    string_append(columns.text, "async,overhead_ns,");
    for (size_t i = 0; i < further.count; i++)
        string_append(columns.text, "%s_ns,", format_percentile(further.list[i]).text);
    string_append(columns.text, "%s", split->count ? "error_ns," : "");
    output_write(output, columns.text + 1, strlen(columns.text) - 2);
    for (size_t i = 0; i < split->count; i++)
        write_key(output, split->keys[i].name, columns.text);
    output_string(output, "\n");
    for (size_t i = 0; i < report->row_count; i++)
        write_row(output, report->rows[i], report);
}

const struct format csv_format = {
    .name = "csv",
    .extension = ".csv",
    .description = "the summary table, in nanoseconds",
    .ops = {.finish = on_finish},
};
