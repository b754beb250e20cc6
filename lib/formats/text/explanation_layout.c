/* Lays an explanation out in columns, within a terminal's width. */
#include "lib/formats/common/plain.h"
#include "lib/formats/text/explanation.h"

#define MAX_PLACE_COLUMN 56
#define MIN_STATE_COLUMN 40
#define MIN_STATE_SHARE 0.6 /* of the terminal's width */

/* The text is made twice. The first time only measures each table. */
struct text_layout {
    struct output *output; /* NULL the first time */
    int widths[MAX_SLOWEST * 8 + 16];
    size_t table;
    int last_indent; /* of the row that a note belongs to */
};

static void write_sentence(void *context, const char *text)
{
    const struct text_layout *layout = context;

    if (layout->output)
        plain_wrap(layout->output, text_of(string_format("%.4500s\n", text).text));
}

static void write_heading(void *context, const char *text)
{
    struct text_layout *layout = context;

    if (layout->output && layout->table)
        output_end_record(layout->output, "\n");
    layout->table++;
    write_sentence(layout, text);
}

/* Further lines are indented as far as `line` reaches. */
static void write_wrapped(struct output *output, struct string *line, const char *text)
{
    int margin = text_width(line->text);

    for (bool is_fresh = true; *text; is_fresh = false) {
        size_t size = strspn(text, " ");

        size += strcspn(text + size, " ");

        struct string word = string_format("%.*s", (int)size, text);
        if (!is_fresh && output->columns &&
            text_width(line->text) + text_width(word.text) > output->columns) {
            plain_cut(line->text, output->columns);
            output_printf(output, "%s\n", line->text);
            *line = string_format("%*s", margin, "");
        }
        string_append(line->text, "%s", word.text);
        text += size;
    }
    plain_cut(line->text, output->columns);
    output_printf(output, "%s\n", line->text);
}

static void write_row(void *context, const struct explained_row *row)
{
    struct text_layout *layout = context;
    int *width = &layout->widths[layout->table % COUNT_OF(layout->widths)];
    int indent = 2 * (int)row->depth, own_width = indent + text_width(row->place.text);

    if (!layout->output) {
        *width = *row->state.text && own_width > *width && own_width <= MAX_PLACE_COLUMN ? own_width
                                                                                         : *width;
        return;
    }

    int columns = layout->output->columns;
    layout->last_indent = row->is_note ? layout->last_indent : indent;
    struct string line = string_format("%*s%9s  %*s", row->is_step ? 10 : 0, row->start.text,
                                       row->time.text, indent, "");
    int start = text_width(line.text) - indent;
    int padding = *width || own_width ? 2 + (*width > own_width ? *width - own_width : 0) : 0;
    string_append(line.text, "%s", row->place.text);
    padding += row->is_note ? 2 : 0;

    /* Where little of a terminal is left for the state, it gets a line of its own. */
    int left = columns - text_width(line.text) - padding + (row->is_note ? 2 : 0);
    bool is_narrow = columns && (left < MIN_STATE_COLUMN || left < MIN_STATE_SHARE * columns);
    if (is_narrow && *row->state.text && (row->is_note || text_width(row->state.text) > left)) {
        plain_cut(line.text, columns);
        if (*row->place.text)
            output_printf(layout->output, "%s\n", line.text);
        if (*row->place.text || row->is_note)
            line = string_format("%*s", start + layout->last_indent, "");
        padding = row->is_note ? 4 : *row->place.text ? 2 : 0;
    }
    if (*row->state.text)
        string_append(line.text, "%*s", padding, "");
    write_wrapped(layout->output, &line, row->state.text);
}

void explanation_write(struct output *output, const struct findings *findings)
{
    struct text_layout layout = {0};
    struct explanation_writer writer = {write_heading, write_sentence, write_row, &layout};

    explanation_emit(findings, &writer);
    layout.output = output;
    layout.table = 0;
    explanation_emit(findings, &writer);
}
