/* The summary for people. */
#include "lib/formats/text/summary.h"

#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/common/writer.h"
#include "lib/formats/text/explanation.h"
#include "lib/stream/source.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SHOWN_BLIND 5
#define MAX_SHOWN_LEAKS 5

static void write_blind(struct output *output, const struct report *report)
{
    char file[PRINTABLE_SIZE(TEXT_MAX_BYTES)];
    char reason[PRINTABLE_SIZE(NAME_MAX_BYTES)];
    size_t shown = 0;

    for (; shown < report->blind_listed && shown < MAX_SHOWN_BLIND; shown++) {
        const struct band *band = &report->blind[shown];

        output_printf(output, "Blind for %s", format_time(band->end - band->begin).text);
        if (band->pid)
            output_printf(output, " in pid %" PRIu32, band->pid);
        output_printf(output, ", so markers may be missing: %s%s%s.\n",
                      text_printable(band->file, file, sizeof file), band->file.size ? " " : "",
                      text_printable(band->reason, reason, sizeof reason));
    }
    if (shown < report->totals->blind_count)
        output_printf(output, "... and %" PRIu64 " more blind intervals; see -o stats:FILE.\n",
                      report->totals->blind_count - shown);
}

static void write_count(struct output *output, uint64_t count, const char *noun, const char *rest)
{
    if (count)
        output_printf(output, "%s %s%s %s.\n", format_count(count).text, noun, plural(count), rest);
}

static bool has_unknown_percentile(const struct report *report)
{
    struct percentiles percentiles = view_percentiles(&report->filter->view);

    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];

        for (size_t p = 0; row->cut && row->durations.count && p < percentiles.count; p++) {
            if (row_percentile(row, percentiles.list[p]) == PERCENTILE_UNKNOWN)
                return true;
        }
    }
    return false;
}

static void write_pooled_values(struct output *output, const struct report *report)
{
    size_t exact = 0, split = 0;

    if (!report->pooled_value_limit)
        return;
    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];
        bool is_split = row->values.size && !text_equal(row->values, OTHER_VALUES);

        split += is_split;
        exact += is_split && !row->error;
    }
    output_printf(output,
                  "Too many values for --by: cheap ones are pooled as (other values), where none "
                  "has over %s. Of the %s that have rows, %s are exact.\n",
                  format_time(report->pooled_value_limit).text, format_count(split).text,
                  format_count(exact).text);
}

void summary_write_caveats(struct output *output, const struct report *report)
{
    static const char *const caps[CAP_COUNT] = {
        [CAP_DEPTH] = "at a depth over 250: in the statistics, but not in timelines",
        [CAP_NAMES] = "past the cap on names: rare, cheap names are pooled as (other names)",
        [CAP_OPEN_SPANS] = "dropped by the cap on open spans; look for begins without ends",
        [CAP_ARGUMENTS] = "dropped by the cap on a span's arguments",
        [CAP_FLOWS] = "dropped by the cap on waiting flows",
        [CAP_THREADS] = "dropped by the cap on threads",
        [CAP_VALUES] = "dropped for a counter that is not finite, or an unknown kind of marker",
        [CAP_IMPORT] = "skipped in the file that was read, or kept out of it in whole or part",
    };
    const struct totals *totals = report->totals;

    if (!report->is_whole)
        output_string(output, "The trace is not whole.\n");
    if (text_equal(text_of(report->stop_reason), TEXT(STOP_INCOMPLETE)))
        output_string(output, "It has no completion record, so its end may be missing.\n");
    write_count(output, totals->lost, "event", "lost; no span is paired across a gap");
    if (!totals->lost)
        write_count(output, totals->gaps, "gap", "in which markers may be missing");
    if (has_unknown_percentile(report))
        output_string(output, "A percentile is ? where the spans that were cut could change it.\n");
    write_count(output, totals->switches_lost, "scheduler record", "lost; raise --buffer-size");
    write_count(output, totals->unscheduled, "span",
                "without CPU, runnable and blocked time, which could not be known");
    write_count(output, totals->stacks_lost, "stack", "lost; give --stacks a longer time");
    write_count(output, totals->samples_lost, "sample", "lost; give --profile a lower rate");
    write_blind(output, report);
    for (int cap = 0; cap < CAP_COUNT; cap++)
        write_count(output, totals->capped_by[cap], cap == CAP_ARGUMENTS ? "argument" : "event",
                    caps[cap]);
    write_count(output, totals->stray_arguments, "argument",
                "fired with no span open, and dropped");
    write_count(output, totals->doubtful_arguments, "argument",
                "dropped, as the coroutine could not be told; fire arguments in its own body");
    write_count(output, totals->stray_ends, "scope end",
                "ignored, as a goto jumped past the begin; put the scope in a block of its own");
    write_count(output, totals->matched_late, "span",
                "met --where too late to keep all that was inside; report on a capture instead");
    write_pooled_values(output, report);
    if (totals->recursion_capped)
        output_string(output, "Too many threads and names: totals may count recursion twice.\n");
}

static void write_leaks(struct output *output, const struct report *report)
{
    size_t count = 0;

    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];

        if (row->leaked_at.size && count++ < MAX_SHOWN_LEAKS)
            output_printf(output, "The end was skipped for %s span%s of %s, begun at %s.\n",
                          format_count(row->leaked).text, plural(row->leaked),
                          title_of_row(row, &report->filter->by).text,
                          printable(row->leaked_at).text);
    }
    if (count > MAX_SHOWN_LEAKS)
        output_printf(output, "... and for spans of %zu more names.\n", count - MAX_SHOWN_LEAKS);
}

static void write_overhead(struct output *output, const struct report *report)
{
    for (size_t i = 0; i < report->row_count; i++) {
        if (row_has_overhead(report, report->rows[i])) {
            output_string(output, "Overhead is what tracing added to a total, by estimate. It is "
                                  "left out of self, and of the ranking.\n");
            return;
        }
    }
}

static void write_unfired(struct output *output, const struct report *report)
{
    const struct unfired_event *unfired = &report->unfired;
    char list[PRINTABLE_SIZE(TEXT_MAX_BYTES)];

    if (!unfired->list.size)
        return;
    output_printf(output, "Never fired%s: %s", report->totals->lost ? ", or lost" : "",
                  text_printable(unfired->list, list, sizeof list));
    if (unfired->unlisted)
        output_printf(output, ", and %" PRIu64 " more", unfired->unlisted);
    output_string(output, ".\n");
}

static void write_snapshots(struct output *output, const struct report *report)
{
    const struct snapshots *first = &report->snapshots;
    char reason[PRINTABLE_SIZE(TEXT_MAX_BYTES)];

    if (!first->count)
        return;
    uint64_t start = report->totals->start;
    output_printf(output, "Snapshot at %s in pid %" PRIu32 ", tid %" PRIu32 ": %s",
                  format_time(first->time > start ? first->time - start : 0).text, first->pid,
                  first->tid, text_printable(first->reason, reason, sizeof reason));
    if (first->count > 1)
        output_printf(output, "; and %s more", format_count(first->count - 1).text);
    output_string(output, ".\n");
}

void summary_write_deaths(struct output *output, const struct report *report, bool only_signals)
{
    const struct deaths *deaths = &report->deaths;
    char name[PRINTABLE_SIZE(TASK_NAME_MAX)];

    for (size_t i = 0; i < deaths->listed_count; i++) {
        const struct death *death = &deaths->listed[i];

        if (only_signals && !WIFSIGNALED(death->wait_status))
            continue;
        output_printf(output, "Process %" PRIu32, death->pid);
        if (death->name.size)
            output_printf(output, " (%s)",
                          text_printable(task_name_text(&death->name), name, sizeof name));
        output_printf(output, " %s at %s.\n", wait_status_describe(death->wait_status).text,
                      format_time(death->time - report->totals->start).text);
    }
    if (!only_signals && deaths->count > deaths->listed_count)
        output_printf(output, "... and %s more failed or were killed.\n",
                      format_count(deaths->count - deaths->listed_count).text);
}

void summary_write_totals(struct output *output, const struct report *report)
{
    const struct totals *totals = report->totals;

    output_printf(output, "%s span%s from %s event%s in %s, %s process%s, %s thread%s.\n",
                  format_count(totals->spans).text, plural(totals->spans),
                  format_count(totals->events).text, plural(totals->events),
                  format_time(totals->end - totals->start).text,
                  format_count(totals->processes).text, totals->processes == 1 ? "" : "es",
                  format_count(totals->threads).text, plural(totals->threads));
    write_count(output, totals->incomplete, "span",
                "incomplete: flagged in timelines, and not in the durations above");
    write_leaks(output, report);
    write_overhead(output, report);
    write_count(output, totals->filtered, "event", "left out by filters or a pause");
    write_count(output, totals->truncated, "string",
                "truncated: names show 255 bytes, and text holds 1023");
    write_snapshots(output, report);
    write_unfired(output, report);
    summary_write_deaths(output, report, false);
    summary_write_deadlocks(output, report);
    summary_write_caveats(output, report);
}

void summary_write(struct output *output, const struct report *report, size_t max_rows)
{
    struct output unwrapped = {.fd = -1, .columns = output->columns};
    struct output *body = output->columns ? &unwrapped : output;

    if (report->row_count) {
        summary_write_table(body, report, max_rows);
        summary_write_waits(body, report);
        summary_write_stalls(body, report);
        summary_write_slowest(body, report);
        output_string(body, "\n");
    }
    summary_write_totals(body, report);
    if (unwrapped.data)
        plain_wrap(output, (struct text){unwrapped.data, unwrapped.used});
    free(unwrapped.data);
    output->error = output->error ? output->error : unwrapped.error;
    summary_write_next(output, report);
}

static void on_finish(void *state, const struct report *report)
{
    struct output *output = ((struct writer *)state)->output;

    summary_write(output, report, output->columns ? SUMMARY_ROWS : SIZE_MAX);
}

const struct format summary_format = {
    .name = "summary",
    .extension = ".txt",
    .description = "count, total, self time and percentiles for each name",
    .ops = {.finish = on_finish},
    .explain = explanation_write,
};
