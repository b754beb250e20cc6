/*
 * All that follows a source, for live tracing and for `report` alike:
 *
 *   events --> --where --> limit --> -p --> taps --> builder --> statistics, other sinks --> report
 */
#pragma once

#include "lib/spans/builder.h"
#include "lib/stats/stats.h"
#include "lib/stream/source.h"

/* The one way in which a trace stops before its source does. */
struct limit {
    /*
     * Optional. Is asked before an event, and returns a reason to stop there, or NULL. `backlog` is
     * as builder_backlog() has it, and `stack_size` that of the event if it is a call stack. It may
     * raise `*allowance`, from 1, to the number of events to pass before it is asked again.
     */
    const char *(*check)(void *context, uint64_t backlog, size_t stack_size, size_t *allowance);
    void *context;
};

/* How long events wait for --where to judge the spans that they are in. */
enum where_delay {
    WAIT_FOR_ENDS,
    WAIT_FOR_RELEASE, /* by pipeline_release(), which keeps their delay even */
    WAIT_FOR_NOTHING,
};

/* The filter and the sinks' states must outlive the pipeline. */
struct pipeline_setup {
    const struct filter *filter;
    const struct sink *sinks; /* at most MAX_SINKS - 3 */
    size_t sink_count;
    struct limit limit;
    enum where_delay where_delay;
    bool needs_only_totals; /* no sink looks at the report's rows, which then are not exact */
};

struct pipeline;

/* Returns NULL for lack of memory. */
struct pipeline *pipeline_new(const struct pipeline_setup *setup, uint64_t start);
/* Takes NULL too. */
void pipeline_free(struct pipeline *pipeline);

/* Once it has stopped, it takes only what says how whole the trace is, and how it was made. */
void pipeline_add(struct pipeline *pipeline, const struct event *event);
/* Clears the batch too. */
void pipeline_add_batch(struct pipeline *pipeline, struct batch *batch);

/* Lets out the events that --where is done with, or with WAIT_FOR_RELEASE those before `time`. */
void pipeline_release(struct pipeline *pipeline, uint64_t time);
/* Lets out all, since no marker will follow. Spans that are still open last until `end`. */
void pipeline_release_all(struct pipeline *pipeline, uint64_t end);
/* How many markers have been added, whether they still wait or not. */
uint64_t pipeline_markers(const struct pipeline *pipeline);
bool pipeline_has_thread(const struct pipeline *pipeline, uint32_t thread);

/* Why it has stopped, or NULL. */
const char *pipeline_stop_reason(const struct pipeline *pipeline);
/* Asks the limit now, for a caller that may have no event to add. */
void pipeline_check_limit(struct pipeline *pipeline);

/*
 * Closes what is still open, and gives the sinks their report. If it has stopped, the trace ends at
 * its last marker, for the limit's reason. Returns 0 or -ENOMEM.
 */
int pipeline_finish(struct pipeline *pipeline, uint64_t end, const char *stop_reason);

/* Adds all of a source's events, and finishes. Returns 0, or the error of its `next`. */
int pipeline_run(struct pipeline *pipeline, struct source *source, const struct observer *observer);
/* The same with a pipeline that lasts only for the call. */
int pipeline_read(const struct pipeline_setup *setup, struct source *source,
                  const struct observer *observer);

const struct totals *pipeline_totals(const struct pipeline *pipeline);
const struct builder *pipeline_builder(const struct pipeline *pipeline);
struct stats *pipeline_stats(const struct pipeline *pipeline);

/* As builder_checkpoint(), with the host and the options first. */
bool pipeline_checkpoint(const struct pipeline *pipeline, const struct checkpoint_writer *writer);
