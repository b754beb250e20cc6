/* The parts of the summary that say why spans were slow. */
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/culprits.h"
#include "lib/formats/text/summary.h"
#include "lib/model/call_stack.h"

#include <inttypes.h>

#define INDENT "           "
#define MAX_SHOWN_FRAME 160
#define MIN_CHILD_SHARE 10 /* a child with under a tenth of the time explains nothing */

/* Such as "cpu 1.2 ms, runnable 0 ns, blocked 3.4 ms, 1 context switch": times, and then counts. */
static void write_measurements(struct output *output, const struct label *whose,
                               const struct measurements *measured)
{
    const char *separator = "";

    if (measured->known)
        output_printf(output, INDENT "%s%s", whose ? title_of_label(whose).text : "",
                      whose ? ": " : "");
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

/* The arguments go on a line of their own if a terminal would cut too much of them. */
static void write_line(struct output *output, struct string line, const char *separator,
                       const struct slow_span *span)
{
    struct string arguments = plain_arguments(span->text, span->arguments, span->left_out);

    if (*arguments.text && output->columns &&
        text_width(line.text) + text_width(arguments.text) + 2 > output->columns) {
        plain_cut(arguments.text, output->columns - (int)strlen(INDENT));
        separator = "\n" INDENT;
    }
    output_printf(output, "%s%s%s\n", line.text, *arguments.text ? separator : "", arguments.text);
}

static struct string describe_link(const struct slow_span *span, const struct slow_span *outer,
                                   int level)
{
    struct string line =
        string_format("%9s  %*s%s%s", format_time(slow_busy_time(span)).text, 2 * level, "",
                      span->skips_levels ? "... " : "", title_of_label(span->label).text);

    if (span->idle)
        string_append(line.text, " (and %s idle)", format_time(span->idle).text);
    if (outer && outer->pid != span->pid)
        string_append(line.text, " in pid %" PRIu32 ", tid %" PRIu32, span->pid, span->tid);
    else if (outer && outer->tid != span->tid)
        string_append(line.text, " in tid %" PRIu32, span->tid);
    return line;
}

static void write_incident(struct output *output, const struct incident *incident, uint64_t start)
{
    const struct slow_span *head = incident->links[0];
    const struct slow_span *last = incident->links[incident->count - 1];
    const struct slow_span *telling = head; /* the innermost that has half of the time */
    const struct child *child = &last->biggest_child;
    struct string line = describe_link(head, NULL, 0);

    string_append(line.text, ", at %s in pid %" PRIu32 ", tid %" PRIu32,
                  format_time(later(head->begin, start) - start).text, head->pid, head->tid);
    write_line(output, line, ": ", head);
    for (size_t i = 1; i < incident->count; i++) {
        const struct slow_span *link = incident->links[i];

        write_line(output, describe_link(link, incident->links[i - 1], (int)i), ": ", link);
        if (slow_busy_time(link) >= slow_busy_time(head) / 2 || !telling->measured.known)
            telling = link;
    }
    bool shows_child = child->label && !child->label->is_idle &&
                       child->duration <= slow_busy_time(last) &&
                       child->duration >= slow_busy_time(last) / MIN_CHILD_SHARE;
    if (shows_child)
        output_printf(output, "%9s  %*s%s\n", format_time(child->duration).text,
                      2 * (int)incident->count, "", title_of_label(child->label).text);
    if (overhead_matters(head->overhead, head->duration))
        output_printf(output, INDENT "overhead: %s\n", format_time(head->overhead).text);
    write_measurements(output, telling == last && !shows_child ? NULL : telling->label,
                       &telling->measured);
}

void summary_write_slowest(struct output *output, const struct report *report)
{
    if (report->incident_count)
        output_string(output, "\nSlowest spans:\n");
    for (size_t i = 0; i < report->incident_count; i++)
        write_incident(output, &report->incidents[i], report->totals->start);
}

static struct string shown_frame(struct text frame)
{
    return printable(text_cut(frame, MAX_SHOWN_FRAME, (char[MAX_SHOWN_FRAME]){0}));
}

void summary_write_waits(struct output *output, const struct report *report)
{
    if (report->wait_site_count)
        output_string(output, "\nWhere spans blocked longest:\n");
    for (size_t i = 0; i < report->wait_site_count; i++) {
        const struct wait_site *site = report->wait_sites[i];
        struct text frames = site->stack->frames;

        output_printf(output, "%9s  %s, in %s wait%s of at most %s\n",
                      format_time(site->total).text, title_of_label(site->label).text,
                      format_count(site->count).text, plural(site->count),
                      format_time(site->max).text);
        if (!report->filter->view.has_whole_stacks)
            output_printf(output, INDENT "%s\n", describe_frames(frames).text);
        for (struct stack_line line;
             report->filter->view.has_whole_stacks && call_stack_next(&frames, &line);)
            output_printf(output, INDENT "%s\n", shown_frame(line.whole).text);
        if (*describe_longest_wait(site).text)
            output_printf(output, INDENT "%s\n", describe_longest_wait(site).text);
    }
}

void summary_write_stalls(struct output *output, const struct report *report)
{
    if (report->stalls.count)
        output_string(output, "\nWhy threads had no CPU, for 1 ms or longer:\n");
    for (const struct stall_site *site = report->stalls.list;
         site < report->stalls.list + report->stalls.count; site++)
        output_printf(output, "%9s  %s\n", format_time(site->total).text,
                      describe_stall_site(site).text);
}

static void write_deadlock_line(void *output, const char *line)
{
    output_printf(output, "%s\n", line);
}

void summary_write_deadlocks(struct output *output, const struct report *report)
{
    if (report->deadlocks)
        describe_deadlocks(report->deadlocks, report->totals->start, 0,
                           report->filter->view.has_whole_stacks,
                           (struct line_visitor){write_deadlock_line, output});
}

static uint64_t count_of_label(const struct report *report, const struct label *label)
{
    uint64_t count = 0;

    for (size_t i = 0; i < report->row_count; i++)
        count += report->rows[i]->label == label ? report->rows[i]->durations.count : 0;
    return count;
}

/* The outermost span of the slowest incident that has enough others to be compared with. */
static const struct slow_span *find_explainable(const struct report *report)
{
    for (size_t i = 0; i < report->incident_count; i++) {
        for (size_t link = 0; link < report->incidents[i].count; link++) {
            const struct label *label = report->incidents[i].links[link]->label;

            if (count_of_label(report, label) >= MIN_COMPARED)
                return report->incidents[i].links[link];
        }
    }
    return NULL;
}

void summary_write_next(struct output *output, const struct report *report)
{
    const char *command = report->filter->view.command;
    const struct slow_span *common = find_explainable(report);

    if (!report->incident_count || !command)
        return;

    struct text name = (common ? common : report->incidents[0].links[0])->label->name;
    bool is_option = name.size && name.data[0] == '-';
    output_printf(output, "Next: %s%s%s %s%s\n", command,
                  !common && is_option ? " --slowest 1" : "", is_option ? " --" : "",
                  plain_shell_word(name).text, common || is_option ? "" : " --slowest 1");
}
