/* Pairs a stream of events into spans, in one pass and in bounded memory. */
#pragma once

#include "lib/model/filter.h"
#include "lib/model/sink.h"
#include "lib/stream/source.h"

struct builder;

/*
 * The builder adds to `totals`, whose start must be set. All three must outlive it.
 * Returns NULL for lack of memory.
 */
struct builder *builder_new(const struct filter *filter, const struct sinks *sinks,
                            struct totals *totals);

void builder_add(struct builder *builder, const struct event *event);
/* For an EVENT_RUN. */
void builder_add_run(struct builder *builder, const struct event *event);

/* Closes what is still open, at the end that `totals` has. */
void builder_end_all(struct builder *builder);

/* An estimate, on the high side, of the bytes that closing all would add to a timeline. */
uint64_t builder_backlog(const struct builder *builder);

/* It calls no sink, and frees every label and call stack. */
void builder_free(struct builder *builder);

/* inspect.c: what a builder holds at this moment. Ask between events, or from a sink's callback. */
/* For a span that a sink is being passed: when the one at a lesser depth, from 1, began. */
uint64_t span_ancestor_begin(const struct span *span, uint32_t depth);

/* With NEEDS_BEGIN_NUMBERS, for such a span: that of its begin event, or 0. */
uint32_t span_begin_number(const struct span *span);

/* How a span stands to others. */
struct lineage {
    struct span_id own; /* its time is 0 for an async span that owns nothing and has no owner */
    /* Of the spans around it that will be drawn, judging by their present names. */
    struct span_id parent; /* its time is 0 if there is none */
    struct span_id root;   /* the span itself if there is none */
    unsigned flows_in, flows_out;
};

/* For a span that a sink is being passed. */
struct lineage span_lineage(const struct span *span);

struct open_span {
    struct text name, group, text;
    const struct argument *key, *arguments; /* each may be NULL */
    uint64_t begin;                         /* as in struct span */
    uint64_t age;                           /* how long it has certainly been open */
    uint64_t idle;                          /* of that, as in struct span */
    bool is_on_stack;
    bool is_idle; /* it waits for work, or else the innermost span of its stack does */
    uint32_t pid, tid;
    uint32_t thread; /* that began it, or 0 if that one is gone */
};

/* Visits the open spans, but for those that a pause or a filter leaves out. A stack's come in
 * order. */
void builder_each_open(const struct builder *builder, uint64_t now,
                       void (*visit)(void *context, const struct open_span *span), void *context);

bool builder_has_thread(const struct builder *builder, uint32_t thread);

/* Whether a wait or sample that ended in this range, or has yet to end, awaits its stack. */
bool builder_awaits_stack(const struct builder *builder, uint64_t since, uint64_t until);

/* All that have been seen so far. */
const struct deadlocks *builder_deadlocks(const struct builder *builder);
/* `copy` starts zeroed, and gets strings of its own, which the second frees. */
void deadlocks_copy(struct deadlocks *copy, const struct deadlocks *deadlocks);
void deadlocks_clear(struct deadlocks *deadlocks);

/* Adds a wait up to `end` for each thread that is still blocked, and whose stack has come. */
void builder_list_blocked(const struct builder *builder, uint64_t end, struct batch *batch);

struct checkpoint_writer {
    void (*write)(void *context, const struct event *event);
    /* Once this is true, at most CHECKPOINT_OVERRUN more events come, and none is a stack. */
    bool (*is_full)(void *context);
    void *context;
};

#define CHECKPOINT_OVERRUN 7

/*
 * Writes the events that would bring a new builder to the same threads, pauses, open spans and
 * scheduler states. Returns false if some had to be left out. Of the callbacks, only a tap may ask.
 */
bool builder_checkpoint(const struct builder *builder, const struct checkpoint_writer *writer);
