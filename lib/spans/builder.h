/* Turns a stream of events into spans and statistics, in one pass and in bounded memory. */
#ifndef LIB_SPANS_BUILDER_H
#define LIB_SPANS_BUILDER_H

#include "lib/model/filter.h"
#include "lib/model/sink.h"

struct builder;

/* The filter and the sinks must outlive the builder. Returns NULL for lack of memory. */
struct builder *builder_new(const struct filter *filter, const struct sink *sinks,
                            size_t sink_count, uint64_t start);

/* Each thread's events must come in order, after its EVENT_THREAD. */
void builder_add(struct builder *builder, const struct event *event);

/* Closes what is still open, and gives the sinks their report. Returns 0 or -ENOMEM. */
int builder_finish(struct builder *builder, uint64_t end, const char *stop_reason);

const struct totals *builder_totals(const struct builder *builder);

/* An estimate, on the high side, of the bytes that finishing would add to a timeline. */
uint64_t builder_backlog(const struct builder *builder);

/*
 * Has `reason_to_stop`, unless it is NULL, asked before each event. Once it gives a reason, events
 * are ignored, and the trace finishes at the last one, for that reason.
 */
void builder_limit(struct builder *builder,
                   const char *(*reason_to_stop)(void *context, uint64_t backlog), void *context);
bool builder_stopped(const struct builder *builder);

void builder_free(struct builder *builder);

#endif
