/* The Prometheus text format, which a live trace writes again and again. */
#pragma once

#include "lib/formats/common/writer.h"
#include "lib/pipeline/pipeline.h"

struct dump_counts {
    uint64_t written, failed;
    uint64_t skipped_triggers;
};

/* What only a live tracer knows. */
struct tracer_metrics {
    struct text name; /* a label of every series, since two files may not hold the same series */
    uint64_t lost;    /* by the kernel's count, which is ahead of the pipeline's */
    uint64_t processes;
    uint64_t started;                /* in nanoseconds since 1970 */
    uint64_t cpu_time, memory;       /* its own */
    const struct dump_counts *dumps; /* NULL without a flight recorder */
};

/* A sink for prometheus_write(), which writes nothing by itself. Free it with writer_free(). */
struct sink prometheus_live_sink(struct output *output);

/* Adds the metrics so far to the sink's output, without flushing it. Call it between events. */
void prometheus_write(void *state, const struct pipeline *pipeline, uint64_t now,
                      const struct tracer_metrics *tracer);
