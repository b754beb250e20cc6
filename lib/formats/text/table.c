/* The summary's table. On a narrow terminal it leaves out the columns that say least. */
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/summary.h"

#include <inttypes.h>

#define COUNT_WIDTH 10
#define FIGURE_WIDTH 9
#define MIN_NAME_WIDTH 16
#define MAX_TITLE_LINES 4
#define MAX_FIGURES (5 + MAX_PERCENTILES + MEASUREMENT_COUNT)

enum figure_kind {
    FIGURE_TOTAL,
    FIGURE_SELF,
    FIGURE_MEAN,
    FIGURE_PERCENTILE,
    FIGURE_MAX,
    FIGURE_OVERHEAD,
    FIGURE_MEASUREMENT,
};

struct figure_column {
    enum figure_kind kind;
    struct figure title;
    uint32_t which; /* the percentile, or the measurement */
    int worth;      /* the lowest goes first; 0 always stays */
};

struct summary_layout {
    struct figure_column columns[MAX_FIGURES];
    size_t count;
    int name_width;
};

bool row_has_overhead(const struct report *report, const struct row *row)
{
    return overhead_matters(row->overhead, row->total) &&
           row->overhead > row_net_total(report->rows[0]) / 100;
}

static void add_column(struct summary_layout *layout, enum figure_kind kind, const char *title,
                       uint32_t which, int worth)
{
    struct figure_column *column = &layout->columns[layout->count++];

    *column = (struct figure_column){kind, .which = which, .worth = worth};
    string_append(column->title.text, "%s", title);
}

static void list_columns(struct summary_layout *layout, const struct report *report, size_t rows)
{
    struct percentiles percentiles = view_percentiles(&report->filter->view);
    bool are_asked_for = report->filter->view.percentiles.count;
    bool has_overhead = false;

    add_column(layout, FIGURE_TOTAL, "total", 0, 0);
    add_column(layout, FIGURE_SELF, "self", 0, 3);
    add_column(layout, FIGURE_MEAN, "mean", 0, 2);
    for (size_t i = 0; i < percentiles.count; i++)
        add_column(layout, FIGURE_PERCENTILE, format_percentile(percentiles.list[i]).text,
                   percentiles.list[i], i == 0 && !are_asked_for ? 5 : 0);
    add_column(layout, FIGURE_MAX, "max", 0, 6);
    for (size_t i = 0; i < rows; i++)
        has_overhead |= row_has_overhead(report, report->rows[i]);
    if (has_overhead)
        add_column(layout, FIGURE_OVERHEAD, "overhead", 0, 7);
    EACH_MEASUREMENT (report->totals->measured, which) {
        const struct measurement_type *type = &measurement_types[which];

        if (!type->is_usually_zero)
            add_column(layout, FIGURE_MEASUREMENT, type->title, which,
                       type->unit == UNIT_NANOSECONDS ? 8 : 1);
    }
}

static int space_for_names(const struct summary_layout *layout, int width)
{
    return width - COUNT_WIDTH - FIGURE_WIDTH * (int)layout->count;
}

static void fit(struct summary_layout *layout, int width)
{
    int wanted = layout->name_width < MIN_NAME_WIDTH ? layout->name_width : MIN_NAME_WIDTH;

    while (space_for_names(layout, width) < wanted) {
        struct figure_column *least = NULL;

        for (struct figure_column *column = layout->columns;
             column < layout->columns + layout->count; column++)
            least = column->worth && (!least || column->worth <= least->worth) ? column : least;
        if (!least)
            break;
        layout->count--;
        memmove(least, least + 1,
                (size_t)(layout->columns + layout->count - least) * sizeof *least);
    }
    if (layout->name_width > space_for_names(layout, width))
        layout->name_width =
            space_for_names(layout, width) > wanted ? space_for_names(layout, width) : wanted;
}

static struct figure figure_of(const struct row *row, const struct figure_column *column)
{
    const uint64_t times[] = {[FIGURE_TOTAL] = row->total,
                              [FIGURE_SELF] = row->self,
                              [FIGURE_MEAN] = row_mean(row),
                              [FIGURE_MAX] = row->durations.max,
                              [FIGURE_OVERHEAD] = row->overhead};

    if (column->kind == FIGURE_MEASUREMENT) {
        uint64_t sum = row->measured[column->which].sum;

        return !row->measured[column->which].spans                         ? (struct figure){"-"}
               : measurement_types[column->which].unit == UNIT_NANOSECONDS ? format_time(sum)
                                                                           : format_count(sum);
    }
    if (!row->durations.count)
        return (struct figure){"-"};
    return format_known_time(column->kind == FIGURE_PERCENTILE ? row_percentile(row, column->which)
                                                               : times[column->kind]);
}

static void write_remarks(struct output *output, const struct row *row)
{
    uint64_t scheduled = row->measured[MEASUREMENT_CPU].spans;

    if (scheduled && scheduled < row->durations.count)
        output_printf(output, "  (of %" PRIu64 ")", scheduled);
    if (row->measured[MEASUREMENT_UNKNOWN].sum)
        output_printf(output, "  (%s unknown)",
                      format_time(row->measured[MEASUREMENT_UNKNOWN].sum).text);
    if (row->error > row->total / 100)
        output_printf(output, "  (up to %s more)", format_time(row->error).text);
    if (row->incomplete)
        output_printf(output, "  +%" PRIu64 " incomplete", row->incomplete);
    /* Or a hang would hide behind healthy figures. */
    if (row->durations.count && row->longest_open / 2 > row->durations.max && !row->label->is_idle)
        output_printf(output, ", one open for %s", format_time(row->longest_open).text);
}

static void write_row(struct output *output, const struct summary_layout *layout,
                      const struct row *row, const struct split *split)
{
    struct title title = title_of_row(row, split);
    int padding = title.width < layout->name_width ? layout->name_width - title.width : 0;
    bool has_own_line = output->columns && title.width > layout->name_width;

    /* The summary wraps it. Long values often differ only near their ends. */
    plain_cut(title.text, MAX_TITLE_LINES * output->columns);
    output_printf(output, "%s%s%*s %9" PRIu64, title.text, has_own_line ? "\n" : "",
                  has_own_line ? layout->name_width : padding, "", row->durations.count);
    for (size_t i = 0; i < layout->count; i++)
        output_printf(output, " %8s", figure_of(row, &layout->columns[i]).text);
    write_remarks(output, row);
    output_string(output, "\n");
}

void summary_write_table(struct output *output, const struct report *report, size_t max_rows)
{
    const struct split *split = &report->filter->by;
    struct summary_layout layout = {.name_width = (int)strlen("name")};
    size_t shown = earlier(report->row_count, max_rows);

    for (size_t i = 0; i < shown; i++)
        layout.name_width =
            title_widen((struct title[]){title_of_row(report->rows[i], split)}, layout.name_width);
    list_columns(&layout, report, shown);
    if (output->columns)
        fit(&layout, output->columns);
    output_printf(output, "%-*s %9s", layout.name_width, "name", "count");
    for (size_t i = 0; i < layout.count; i++)
        output_printf(output, " %8s", layout.columns[i].title.text);
    output_string(output, "\n");
    for (size_t i = 0; i < shown; i++) {
        write_row(output, &layout, report->rows[i], split);
        if (!output->columns)
            output_boundary(output);
    }
    if (shown < report->row_count)
        output_printf(output, "... and %zu more; -o summary:FILE lists all\n",
                      report->row_count - shown);
}
