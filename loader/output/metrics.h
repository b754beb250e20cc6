/*
 * The metrics file of a live trace. A thread of its own replaces it, so that a slow disk does not
 * hold up the drain.
 */
#pragma once

#include "lib/formats/text/prometheus.h"
#include "loader/os/identity.h"

struct metrics;

/* Says why if it returns NULL. An earlier file stays as it is until the first update. */
struct metrics *metrics_open(const char *path);
struct sink metrics_sink(const struct metrics *metrics);

/* Fills in the tracer's name and its use of the machine. Call it between events. */
void metrics_update(struct metrics *metrics, const struct pipeline *pipeline, uint64_t now,
                    struct tracer_metrics tracer);

/* Waits for the last update, and returns whether that was written. Takes NULL too. */
bool metrics_close(struct metrics *metrics);
