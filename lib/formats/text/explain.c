#include "lib/formats/text/explain.h"

#include "lib/base/units.h"
#include "lib/formats/text/summary.h"

#include <inttypes.h>

#define INDENT "           "
#define MAX_SHOWN_ARGUMENTS 8
#define MAX_SHOWN_STRING 80
#define MAX_SHOWN_FRAME 160

static void write_cut(struct output *output, struct text text, size_t limit)
{
    char cut[MAX_SHOWN_FRAME];
    char printable[PRINTABLE_SIZE(MAX_SHOWN_FRAME)];

    text = text.size > limit ? text_cut(text, limit, cut) : text;
    output_string(output, text_printable(text, printable, sizeof printable));
}

static void write_argument(struct output *output, const struct argument *argument, bool is_first)
{
    output_string(output, is_first ? INDENT : ", ");
    write_cut(output, argument->key, MAX_SHOWN_STRING);
    if (argument->type == VALUE_INT) {
        output_printf(output, "=%" PRId64, argument->integer);
    } else if (argument->type == VALUE_DOUBLE) {
        output_printf(output, "=%g", argument->real);
    } else {
        output_string(output, "=\"");
        write_cut(output, argument->string, MAX_SHOWN_STRING);
        output_string(output, "\"");
    }
}

static void write_arguments(struct output *output, const struct slow_span *span)
{
    struct argument text = {
        .next = span->arguments, .type = VALUE_STRING, .key = TEXT("text"), .string = span->text};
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

static void write_slow_span(struct output *output, const struct slow_span *span, uint64_t start)
{
    const struct child *child = &span->biggest_child;
    const struct sched_times *times = &span->sched;

    output_printf(output, "%9s  %s, at %s in pid %" PRIu32 ", tid %" PRIu32 "\n",
                  format_time(span->duration).text, summary_title(span->row).text,
                  format_time(span->begin > start ? span->begin - start : 0).text, span->pid,
                  span->tid);
    write_arguments(output, span);
    if (child->row)
        output_printf(output, INDENT "biggest child: %s, %s\n", summary_title(child->row).text,
                      format_time(child->duration).text);
    if (span->has_sched)
        output_printf(output, INDENT "cpu %s, runnable %s, blocked %s, %s%s%s context switch%s\n",
                      format_time(times->cpu).text, format_time(times->runnable).text,
                      format_time(times->blocked).text,
                      times->unknown ? format_time(times->unknown).text : "",
                      times->unknown ? " unknown, " : "", format_count(times->switches).text,
                      times->switches == 1 ? "" : "es");
}

void explain_slowest(struct output *output, const struct report *report)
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

        output_string(output, INDENT);
        write_cut(output, (struct text){line, size}, MAX_SHOWN_FRAME);
        output_string(output, "\n");
        line += size + (stop != NULL);
    }
}

void explain_waits(struct output *output, const struct report *report)
{
    if (report->wait_site_count)
        output_string(output, "\nWhere spans blocked longest:\n");
    for (size_t i = 0; i < report->wait_site_count; i++) {
        const struct wait_site *site = report->wait_sites[i];

        output_printf(output, "%9s  %s, in %s wait%s of at most %s\n",
                      format_time(site->total).text, summary_title(site->row).text,
                      format_count(site->count).text, plural(site->count),
                      format_time(site->max).text);
        write_frames(output, site->stack);
    }
}
