/* What `report` and `explain` share: from saved traces to outputs, with progress and messages. */
#pragma once

#include "loader/cli/commands.h"
#include "loader/output/outputs.h"

struct report_job {
    const struct options *options;
    struct identity invoker;
    struct inputs inputs;
    struct outputs outputs;
    struct observer observer;
    unsigned readings; /* so far; only the first one's warnings are shown */

    uint64_t began, next_status;
    struct totals totals;
    struct string unknown_key, unknown_name;
    struct output caveats; /* held until the files are safe */
};

/* Opens and closes the files around `work`, which returns as read_trace() does. Returns the exit
 * status. */
int report_job_run(const struct options *options, int (*work)(struct report_job *job));
/* Takes note of the totals, and of how the trace is not whole. */
struct sink report_job_sink(struct report_job *job);
