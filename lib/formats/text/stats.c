/* One JSON object that tells a script whether the trace is whole. */
#include "lib/formats/common/json.h"
#include "lib/formats/common/writer.h"
#include "lib/formats/text/culprits.h"

#include <inttypes.h>
#include <sys/wait.h>

static void write_blind_intervals(struct output *output, const struct report *report)
{
    output_string(output, ",\n  \"blind_intervals\": [");
    for (size_t i = 0; i < report->blind_listed; i++) {
        const struct band *band = &report->blind[i];

        output_printf(output,
                      "%s\n    {\"pid\": %" PRIu32 ", \"start_ns\": %" PRIu64
                      ", \"duration_ns\": %" PRIu64 ", \"file\": ",
                      i ? "," : "", band->pid, band->begin - report->totals->start,
                      band->end - band->begin);
        json_string(output, "", band->file);
        json_string(output, ", \"reason\": ", band->reason);
        output_string(output, "}");
    }
    output_string(output, report->blind_listed ? "\n  ]" : "]");
}

static void write_deaths(struct output *output, const struct report *report)
{
    output_string(output, ",\n  \"deaths\": [");
    for (size_t i = 0; i < report->deaths.listed_count; i++) {
        const struct death *death = &report->deaths.listed[i];
        int status = death->wait_status;

        output_printf(output, "%s{\"pid\": %" PRIu32 ", \"time_ns\": %" PRIu64 ", \"%s\": %d}",
                      i ? ", " : "", death->pid, death->time - report->totals->start,
                      WIFSIGNALED(status) ? "signal" : "status",
                      WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    }
    output_string(output, "]");
}

static void write_sched(struct output *output, const struct totals *totals)
{
    output_printf(output,
                  ",\n  \"sched\": {\"records_lost\": %" PRIu64 ", \"spans_without\": %" PRIu64
                  ", \"waits\": %" PRIu64 ", \"stacks_lost\": %" PRIu64 "}",
                  totals->switches_lost, totals->unscheduled, totals->waits, totals->stacks_lost);
}

static void on_finish(void *state, const struct report *report)
{
    struct output *output = ((struct writer *)state)->output;

    output_string(output, "{\n  ");
    json_totals(output, report, "\n  ");
    if (report->options.data)
        json_string(output, ",\n  \"options\": ", report->options);
    if (totals_have_sched(report->totals)) {
        write_sched(output, report->totals);
        json_stalls(output, ",\n  ", &report->stalls);
        json_deadlocks(output, ",\n  ", report->deadlocks, report->totals->start);
    }
    if (report->totals->samples || report->totals->samples_lost)
        output_printf(output, ",\n  \"profile\": {\"samples\": %" PRIu64 ", \"lost\": %" PRIu64 "}",
                      report->totals->samples, report->totals->samples_lost);
    write_blind_intervals(output, report);
    write_deaths(output, report);
    output_string(output, "\n}\n");
}

const struct format stats_format = {
    .name = "stats",
    .description = "counts of events, losses and limits, as JSON",
    .ops = {.finish = on_finish},
};
