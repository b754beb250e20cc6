/* The state of the otlp writer. Each of its files calls only those that are listed before it. */
#pragma once

#include "lib/base/units.h"
#include "lib/formats/common/protobuf.h"
#include "lib/formats/common/writer.h"
#include "lib/formats/otlp/otlp.h"
#include "lib/spans/builder.h"
#include "lib/stream/hosts.h"

/* Field numbers of opentelemetry.proto, version 1. */
enum {
    REQUEST_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTES = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPANS = 2,
    SCOPE_NAME = 1,
    SCOPE_VERSION = 2,
    SPAN_TRACE_ID = 1, /* these two are a link's too */
    SPAN_ID = 2,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START = 7,
    SPAN_END = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_EVENTS = 11,
    SPAN_DROPPED_EVENTS = 12,
    SPAN_LINKS = 13,
    SPAN_EVENT_TIME = 1,
    SPAN_EVENT_NAME = 2,
    SPAN_EVENT_ATTRIBUTES = 3,
    LINK_ATTRIBUTES = 4,
    PAIR_KEY = 1,
    PAIR_VALUE = 2,
    ANY_STRING = 1,
    ANY_INT = 3,
    ANY_DOUBLE = 4,
};

/* What a span's ids are made from. */
struct span_key {
    uint64_t begin;
    uint32_t pid, tid;
};

struct short_text {
    char data[HOSTED_MAX];
    size_t size;
};

/* An encoded span event. */
struct span_event {
    struct span_event *next;
    uint64_t time, dropped;
    uint32_t depth, rank; /* it is the nth in a row at that depth */
    size_t size;
    char data[];
};

struct otlp_thread {
    struct table_node node;
    uint64_t key;
    uint32_t real_tid;
    struct short_text name;
    struct span_event *events; /* span events that wait for their spans to end, the newest first */
};

struct otlp {
    struct writer writer;
    struct output scratch; /* like every buffer but the writer's, it has no file */
    struct pairs attributes;
    struct short_text host;
    uint64_t start, now, seed;
    uint64_t to_wall; /* modulo 2^64 */
    bool is_anchored, is_undated, bad_attributes;
    uint64_t last_content, repeats; /* of spans that a begin does not tell apart */

    struct table threads, processes; /* the least recently used first */
    struct otlp_thread *recent_thread;
    struct otlp_process *recent_process;
    struct otlp_process *batched; /* a list of those that have spans in the batch */
    size_t batch_size;
    uint64_t batch_began;
    bool is_flushing;

    struct table owned;        /* the span events of async and suspended spans, by span */
    struct span_event *ending; /* those of the span that is ending, the oldest first */
    size_t event_bytes;
    uint64_t events_dropped;

    struct table linked, held; /* the ids of spans with flows, and those not yet passed on */
    struct held_span *last_held;
    size_t held_bytes;
    uint64_t links_dropped;
};

static inline struct text text_in(const struct short_text *text)
{
    return (struct text){text->data, text->size};
}

static inline void text_keep(struct short_text *kept, struct text text)
{
    kept->size = earlier(text.size, sizeof kept->data);
    if (kept->size)
        memcpy(kept->data, text.data, kept->size);
}

/* encode.c */
void otlp_attribute(struct output *output, unsigned field, const struct argument *argument);
void otlp_string(struct output *output, unsigned field, const char *key, struct text value);
void otlp_integer(struct output *output, unsigned field, const char *key, uint64_t value);
void otlp_ids(const struct otlp *otlp, struct output *output, struct span_key span,
              struct span_id root);
void otlp_set_anchor(struct otlp *otlp, uint64_t to_wall);
/* These two encode into `scratch`. `thread` may be NULL. */
void otlp_encode(struct otlp *otlp, const struct otlp_thread *thread, const struct span *span,
                 const struct lineage *lineage);
void otlp_encode_event(struct otlp *otlp, const struct point *point);

void resources_describe(struct otlp *otlp, const struct thread_event *event);
/* NULL fails the output. Valid until the next call. */
struct otlp_thread *resources_thread(struct otlp *otlp, uint32_t pid, uint32_t tid);
void resources_set_cgroup(struct otlp *otlp, uint32_t pid, struct text path);
void resources_add_span(struct otlp *otlp, uint32_t pid, const struct output *span);
/* Writes the batch. */
void resources_flush(struct otlp *otlp);
/* Frees a list of span events, and counts those that are left out. */
void resources_free_events(struct otlp *otlp, struct span_event **events, bool were_written);
void resources_free(struct otlp *otlp);

/* links.c: holds a span until the flows into it are known. */
/* Takes the span in `scratch`, and passes it on now or later. */
void links_add_span(struct otlp *otlp, const struct span *span, const struct lineage *lineage);
void links_add_flow(void *state, const struct flow_point *from, const struct flow_point *to);
/* Passes on the spans that have waited long enough, or all. */
void links_release(struct otlp *otlp, bool all);
void links_free(struct otlp *otlp);
