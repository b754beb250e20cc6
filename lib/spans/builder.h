/* Pairs a stream of events into spans, in one pass and in bounded memory. */
#ifndef LIB_SPANS_BUILDER_H
#define LIB_SPANS_BUILDER_H

#include "lib/model/filter.h"
#include "lib/model/sink.h"

struct builder;

/*
 * The builder adds to `totals`, whose start must be set. All three must outlive it.
 * Returns NULL for lack of memory.
 */
struct builder *builder_new(const struct filter *filter, const struct sinks *sinks,
                            struct totals *totals);

void builder_add(struct builder *builder, const struct event *event);

/* Closes what is still open, at the end that `totals` has. */
void builder_end_all(struct builder *builder);

/* An estimate, on the high side, of the bytes that closing all would add to a timeline. */
uint64_t builder_backlog(const struct builder *builder);

/* It calls no sink, and frees every label and call stack. */
void builder_free(struct builder *builder);

#endif
