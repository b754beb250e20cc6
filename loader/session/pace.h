/*
 * How long the main loop sleeps, and when it updates the metrics. Both slow down once markers have
 * ceased, since wake-ups are then all that the tracer costs.
 */
#pragma once

#include "loader/session/options.h"

#define POLL_MILLISECONDS 20

/* Starts zeroed, but for the options. */
struct loop_pace {
    const struct options *options;
    uint64_t activity, active_at;
    uint64_t metrics_due, metrics_updated_at;
};

/* `activity` is a count that rises with all that is traced. */
void pace_note(struct loop_pace *pace, uint64_t now, uint64_t activity, bool is_busy);
bool pace_is_idle(const struct loop_pace *pace, uint64_t now);

/* Whether to update them now. */
bool pace_take_metrics(struct loop_pace *pace, uint64_t now);

/* In milliseconds. `end` is the trace's. */
int pace_wait(const struct loop_pace *pace, uint64_t now, uint64_t end);
