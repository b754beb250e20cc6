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
    char printable[PRINTABLE_SIZE(NAME_MAX_BYTES)];
    bool quoted = false;

    for (size_t i = 0; i < text.size; i++)
        quoted |= strchr("\",;\t\n", text.data[i]) != NULL;
    output_string(output, quoted ? "\"" : "");
    output_string(output, looks_like_formula(text) ? "'" : "");
    for (size_t from = 0, to = 0; to <= text.size; to++) {
        if (to < text.size && text.data[to] != '"' && !may_end_cell(text.data[to]))
            continue;
        struct text run = {text.data + from, to - from};
        output_string(output, text_printable(run, printable, sizeof printable));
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

/* Cells stay empty where no span's times are known. */
static void write_sched(struct output *output, const struct row *row)
{
    const struct sched_times *times = &row->sched;

    if (row->scheduled)
        output_printf(output,
                      ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64,
                      times->cpu, times->runnable, times->blocked, times->switches, row->scheduled,
                      times->unknown);
    else
        output_string(output, ",,,,,0,");
}

static void write_row(struct output *output, const struct row *row, bool has_sched)
{
    const struct histogram *durations = &row->durations;

    write_cell(output, row->name);
    output_string(output, ",");
    write_cell(output, row->group);
    const uint64_t numbers[] = {
        durations->count,
        row->total,
        row->self,
        durations->min,
        row_percentile(row, 50),
        row_percentile(row, 99),
        durations->max,
        durations->count ? row->sum / durations->count : 0,
        row->incomplete,
    };
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        output_string(output, ",");
        if (numbers[i] != PERCENTILE_UNKNOWN)
            output_number(output, numbers[i]);
    }
    if (has_sched)
        write_sched(output, row);
    output_string(output, row->is_async ? ",1\n" : ",0\n");
    output_boundary(output);
}

static void on_finish(void *state, const struct report *report)
{
    static const char *const keys[] = SCHED_KEYS;
    struct output *output = ((struct writer *)state)->output;
    bool has_sched = report->totals->has_sched;

    output_string(output, "name,group,count,total_ns,self_ns,min_ns,p50_ns,p99_ns,max_ns,mean_ns,"
                          "incomplete");
    for (size_t i = 0; has_sched && i < sizeof keys / sizeof keys[0]; i++)
        output_printf(output, ",%s", keys[i]);
    output_string(output, has_sched ? ",sched_count," UNKNOWN_KEY ",async\n" : ",async\n");
    for (size_t i = 0; i < report->row_count; i++)
        write_row(output, report->rows[i], has_sched);
}

const struct format csv_format = {
    .name = "csv",
    .extension = ".csv",
    .description = "the summary table, in nanoseconds",
    .state_size = sizeof(struct writer),
    .ops = {.finish = on_finish},
};
