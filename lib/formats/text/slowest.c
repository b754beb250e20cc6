/* The parts of the summary that say why spans were slow. */
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/summary.h"

#include <inttypes.h>

#define INDENT "           "
#define MAX_SHOWN_ARGUMENTS 8
#define MAX_SHOWN_STRING 80
#define MAX_SHOWN_FRAME 160

static struct string shown(struct text text, size_t limit)
{
    return printable(text_cut(text, limit, (char[MAX_SHOWN_FRAME]){0}));
}

static void write_argument(struct output *output, const struct argument *argument, bool is_first)
{
    output_printf(output, "%s%s", is_first ? INDENT : ", ",
                  shown(argument->key, MAX_SHOWN_STRING).text);
    if (argument->value.type == VALUE_INT)
        output_printf(output, "=%" PRId64, argument->value.integer);
    else if (argument->value.type == VALUE_DOUBLE)
        output_printf(output, "=%g", argument->value.real);
    else
        output_printf(output, "=\"%s\"", shown(argument->value.string, MAX_SHOWN_STRING).text);
}

static void write_arguments(struct output *output, const struct slow_span *span)
{
    struct argument text = {span->arguments, TEXT("text"), {VALUE_STRING, .string = span->text}};
    size_t count = 0;

    for (const struct argument *argument = span->text.size ? &text : text.next; argument;
         argument = argument->next, count++) {
        if (count < MAX_SHOWN_ARGUMENTS)
            write_argument(output, argument, count == 0);
    }
    size_t more = span->left_out + (count > MAX_SHOWN_ARGUMENTS ? count - MAX_SHOWN_ARGUMENTS : 0);
    if (count && more)
        output_printf(output, ", and %zu more", more);
    if (count)
        output_string(output, "\n");
}

/* Such as "cpu 1.2 ms, runnable 0 ns, blocked 3.4 ms, 1 context switch": times, and then counts. */
static void write_measurements(struct output *output, const struct measurements *measured)
{
    const char *separator = INDENT;

    for (int wants_counts = 0; wants_counts < 2; wants_counts++) {
        EACH_MEASUREMENT (measured->known, which) {
            const struct measurement_type *type = &measurement_types[which];
            uint64_t value = measured->values[which];

            if ((type->unit == UNIT_COUNT) != wants_counts || (type->is_usually_zero && !value))
                continue;
            if (wants_counts)
                output_printf(output, "%s%s %s", separator, format_count(value).text,
                              value == 1 ? type->singular : type->plural);
            else if (type->is_usually_zero)
                output_printf(output, "%s%s %s", separator, format_time(value).text, type->title);
            else
                output_printf(output, "%s%s %s", separator, type->title, format_time(value).text);
            separator = ", ";
        }
    }
    output_string(output, measured->known ? "\n" : "");
}

static void write_slow_span(struct output *output, const struct slow_span *span, uint64_t start)
{
    const struct child *child = &span->biggest_child;

    output_printf(output, "%9s  %s, at %s in pid %" PRIu32 ", tid %" PRIu32 "\n",
                  format_time(span->duration).text, title_of_label(span->label).text,
                  format_time(span->begin > start ? span->begin - start : 0).text, span->pid,
                  span->tid);
    write_arguments(output, span);
    if (child->label)
        output_printf(output, INDENT "biggest child: %s, %s\n", title_of_label(child->label).text,
                      format_time(child->duration).text);
    if (overhead_matters(span->overhead, span->duration))
        output_printf(output, INDENT "overhead: %s\n", format_time(span->overhead).text);
    write_measurements(output, &span->measured);
}

void summary_write_slowest(struct output *output, const struct report *report)
{
    if (report->slowest_count)
        output_string(output, "\nSlowest spans:\n");
    for (size_t i = 0; i < report->slowest_count; i++)
        write_slow_span(output, &report->slowest[i], report->totals->start);
}

static void write_frames(struct output *output, struct text stack)
{
    for (const char *line = stack.data, *end = line + stack.size; line < end;) {
        const char *stop = memchr(line, '\n', (size_t)(end - line));
        size_t size = (size_t)((stop ? stop : end) - line);

        output_printf(output, INDENT "%s\n",
                      shown((struct text){line, size}, MAX_SHOWN_FRAME).text);
        line += size + (stop != NULL);
    }
}

void summary_write_waits(struct output *output, const struct report *report)
{
    if (report->wait_site_count)
        output_string(output, "\nWhere spans blocked longest:\n");
    for (size_t i = 0; i < report->wait_site_count; i++) {
        const struct wait_site *site = report->wait_sites[i];

        output_printf(output, "%9s  %s, in %s wait%s of at most %s\n",
                      format_time(site->total).text, title_of_label(site->label).text,
                      format_count(site->count).text, plural(site->count),
                      format_time(site->max).text);
        write_frames(output, site->stack->frames);
    }
}
