/*
 * An indented log of enters, leaves and data lines.
 *
 * Lines are written as they happen, if spans are announced when they begin. Under --min-duration
 * none is, and children arrive before their parents; so lines are held, and come out in time order
 * whenever no thread is in the middle of a top-level span that has some.
 */
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/common/writer.h"

#include <inttypes.h>

#define INDENT 3

enum line_kind {
    LINE_ENTER,
    LINE_LEAVE,
    LINE_DATA,
    LINE_LOST
};

struct line {
    uint64_t number; /* a duration, or how many events were lost */
    uint32_t tid, level;
    uint32_t kind, incomplete;
};

struct held_line {
    struct line line;
    char text[TEXT_MAX_BYTES];
};

struct calltree {
    struct writer writer;

    struct table awaited; /* by id, threads whose top-level span has lines in the sorter */
    bool is_live;         /* a span has been announced */
};

static void write_line(struct output *output, const struct line *line, struct text text)
{
    static const char *const words[] = {
        [LINE_ENTER] = " Enter: ", [LINE_LEAVE] = " Leave: ", [LINE_DATA] = " ", [LINE_LOST] = " "};

    plain_repeat(output, ' ', INDENT * (size_t)line->level);
    output_field(output, "Thread ", line->tid);
    output_string(output, words[line->kind]);
    if (line->kind == LINE_LOST)
        output_printf(output, "Gap: %" PRIu64 " event%s lost", line->number, plural(line->number));
    else
        plain_text(output, "", line->kind == LINE_DATA ? text : plain_name(text), NULL);
    output_string(output, ".");
    if (line->kind == LINE_LEAVE) {
        output_string(output, " (");
        if (line->incomplete)
            output_printf(output, "incomplete: %s", timeline_flag(line->incomplete));
        else
            plain_milliseconds(output, "", line->number);
        output_string(output, ")");
    }
    output_end_record(output, "\n");
}

static void write_held(struct calltree *tree)
{
    struct sorted record;

    while (writer_next_sorted(&tree->writer, &tree->writer.sorter, &record)) {
        const struct held_line *held = record.data;

        write_line(tree->writer.output, &held->line,
                   (struct text){held->text, record.size - sizeof held->line});
    }
}

static void write_held_if_ready(struct calltree *tree)
{
    if (tree->writer.sorter && !table_oldest(&tree->awaited))
        write_held(tree);
}

static void add_line(struct calltree *tree, uint64_t time, struct line line, struct text text)
{
    struct text tid = {(const char *)&line.tid, sizeof line.tid};
    struct held_line held;
    char *end = held.text;

    if (tree->is_live || (!tree->writer.sorter && !line.level)) {
        write_line(tree->writer.output, &line, text);
        return;
    }
    held.line = line;
    text_copy(&end, text);
    writer_sort(&tree->writer, &tree->writer.sorter, (struct sort_key){{time}}, &held,
                end - (char *)&held);
    if (line.level)
        writer_get_named(&tree->writer, &tree->awaited, sizeof(struct table_node), tid);
}

static void add_span_line(struct calltree *tree, const struct span *span, enum line_kind kind)
{
    struct line line = {span->duration, span->tid, span->depth - 1, kind, span->incomplete};

    add_line(tree, kind == LINE_ENTER ? span->begin : span->end, line, span->name);
}

static void on_enter(void *state, const struct span *span)
{
    struct calltree *tree = state;

    write_held(tree);
    tree->is_live = true;
    add_span_line(tree, span, LINE_ENTER);
}

/* An announced span gets its leave line even if its final name is filtered out. */
static void on_measure(void *state, const struct span *span, UNUSED bool counts)
{
    struct calltree *tree = state;
    void *awaited =
        span->depth == 1 ? table_find(&tree->awaited, &span->tid, sizeof span->tid) : NULL;

    if (span->entered)
        add_span_line(tree, span, LINE_LEAVE);
    table_delete(&tree->awaited, awaited);
}

static void on_span(void *state, const struct span *span)
{
    struct calltree *tree = state;

    if (!span->depth || span->entered)
        return;
    /* While all spans are announced, one that was not and spans a gap began inside that gap. */
    if (span->incomplete != NO_BEGIN && !(span->incomplete == ACROSS_GAP && tree->is_live))
        add_span_line(tree, span, LINE_ENTER);
    add_span_line(tree, span, LINE_LEAVE);
    write_held_if_ready(tree);
}

/* A top-level span that is left out frees its lines too, but `span` is not called for it. */
static void on_event(void *state, UNUSED const struct event *event)
{
    write_held_if_ready(state);
}

static void on_instant(void *state, const struct point *point)
{
    struct line line = {.tid = point->tid, .level = point->depth, .kind = LINE_DATA};

    if (point->is_log)
        add_line(state, point->time, line, point->arguments->value.string);
}

static void on_band(void *state, const struct band *band)
{
    struct line line = {.number = band->lost, .tid = band->tid, .kind = LINE_LOST};

    if (band->kind == BAND_GAP)
        add_line(state, band->begin, line, TEXT(""));
}

static void on_finish(void *state, const struct report *report)
{
    struct calltree *tree = state;

    write_held(tree);
    plain_losses(tree->writer.output, report, "");
}

static void release(void *state)
{
    table_free(&((struct calltree *)state)->awaited);
}

const struct format calltree_format = {
    .name = "calltree",
    .description = "an indented log of spans and data lines, written live",
    .is_timeline = true,
    .state_size = sizeof(struct calltree),
    .ops = {.enter = on_enter,
            .measure = on_measure,
            .span = on_span,
            .event = on_event,
            .instant = on_instant,
            .band = on_band,
            .finish = on_finish},
    .release = release,
};
