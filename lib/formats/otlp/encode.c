/*
 * Encodes spans, their events and attributes. Ids are hashes of a span's thread and begin, so a
 * child can name a parent that has yet to end, and a capture gives the ids that the live trace
 * gave.
 */
#include "lib/formats/common/timeline.h"
#include "lib/formats/otlp/state.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define KIND_INTERNAL 1
#define YEAR_2001 (1000000000 * SECOND) /* no machine has been up this long */

void otlp_attribute(struct output *output, unsigned field, const struct argument *argument)
{
    size_t pair = proto_open(output, field);

    proto_string(output, PAIR_KEY, argument->key);
    size_t value = proto_open(output, PAIR_VALUE);
    if (argument->value.type == VALUE_STRING)
        proto_string(output, ANY_STRING, argument->value.string);
    else if (argument->value.type == VALUE_DOUBLE)
        proto_double(output, ANY_DOUBLE, argument->value.real);
    else
        proto_number(output, ANY_INT, (uint64_t)argument->value.integer);
    proto_close(output, value);
    proto_close(output, pair);
}

void otlp_string(struct output *output, unsigned field, const char *key, struct text value)
{
    struct argument argument = string_argument(text_of(key), value);

    otlp_attribute(output, field, &argument);
}

void otlp_integer(struct output *output, unsigned field, const char *key, uint64_t value)
{
    otlp_attribute(output, field,
                   &(struct argument){.key = text_of(key), .value.integer = (int64_t)value});
}

/* A trace's id takes both halves, and a span's the first. Neither may be all zeros. */
static void write_id(const struct otlp *otlp, struct output *output, unsigned field,
                     struct span_key span)
{
    const uint64_t key[] = {htole64(span.begin), htole64((uint64_t)span.pid << 32 | span.tid)};
    XXH128_hash_t hash = XXH3_128bits_withSeed(key, sizeof key, otlp->seed);
    const uint64_t id[] = {htole64(hash.high64 + !hash.high64), htole64(hash.low64)};

    proto_bytes(output, field, id, field == SPAN_TRACE_ID ? sizeof id : sizeof id[0]);
}

void otlp_ids(const struct otlp *otlp, struct output *output, struct span_key span,
              struct span_id root)
{
    write_id(otlp, output, SPAN_TRACE_ID, (struct span_key){root.time, span.pid, root.tid});
    write_id(otlp, output, SPAN_ID, span);
}

void otlp_set_anchor(struct otlp *otlp, uint64_t to_wall)
{
    otlp->to_wall = to_wall;
    otlp->seed = XXH3_64bits_withSeed(otlp->host.data, otlp->host.size, otlp->start + to_wall);
    otlp->is_anchored = true;
}

/* A backend would discard or hide a trace from 1970. */
static uint64_t wall_time(struct otlp *otlp, uint64_t time)
{
    if (!otlp->is_anchored) {
        otlp->is_undated = otlp->start < YEAR_2001;
        otlp_set_anchor(otlp, otlp->is_undated ? clock_read(CLOCK_REALTIME) - otlp->start : 0);
    }
    return time + otlp->to_wall;
}

/* OTLP allows no empty key. */
static const struct reserved_keys span_keys = {
    {TEXT(""), TEXT("thread.id"), TEXT("thread.name"), TEXT("tracebpf.group")}, 4};
static const struct reserved_keys event_keys = {{TEXT("")}, 1};

static void write_argument(void *output, const struct argument *argument)
{
    otlp_attribute(output, SPAN_ATTRIBUTES, argument);
}

static void write_event_argument(void *output, const struct argument *argument)
{
    otlp_attribute(output, SPAN_EVENT_ATTRIBUTES, argument);
}

static uint64_t mix_text(uint64_t hash, struct text text)
{
    return XXH3_64bits_withSeed(text.data, text.size, hash);
}

static uint64_t mix_number(uint64_t hash, uint64_t number)
{
    return XXH3_64bits_withSeed(&(uint64_t){htole64(number)}, sizeof number, hash);
}

static void mix_argument(void *context, const struct argument *argument)
{
    uint64_t *hash = context;

    *hash = argument->value.type == VALUE_STRING
                ? mix_text(*hash, argument->value.string)
                : mix_number(*hash, (uint64_t)argument->value.integer);
}

/*
 * Async spans and bands may begin together. Their keys lie above any time, and do not depend on
 * what else the filters keep. Equal ones end together, and so come in a row.
 */
static uint64_t key_by_content(struct otlp *otlp, const struct span *span)
{
    uint64_t hash = mix_text(mix_number(span->begin, span->end), span->name);

    timeline_arguments(span, NULL, mix_argument, &hash);
    otlp->repeats = hash == otlp->last_content ? otlp->repeats + 1 : 0;
    otlp->last_content = hash;
    return (hash + otlp->repeats) | UINT64_C(1) << 63;
}

void otlp_encode(struct otlp *otlp, const struct otlp_thread *thread, const struct span *span,
                 const struct lineage *lineage)
{
    struct output *output = &otlp->scratch;
    uint64_t begin = wall_time(otlp, span->begin);
    struct span_id own = lineage->own.time
                             ? lineage->own
                             : (struct span_id){key_by_content(otlp, span), .tid = span->tid};

    output->used = 0;
    otlp_ids(otlp, output, (struct span_key){own.time, span->pid, own.tid},
             lineage->own.time ? lineage->root : own);
    if (lineage->parent.time)
        write_id(otlp, output, SPAN_PARENT_ID,
                 (struct span_key){lineage->parent.time, span->pid, lineage->parent.tid});
    proto_string(output, SPAN_NAME, span->name.size ? span->name : TEXT("(unnamed)"));
    proto_number(output, SPAN_KIND, KIND_INTERNAL);
    proto_fixed64(output, SPAN_START, begin);
    proto_fixed64(output, SPAN_END, wall_time(otlp, span->end));
    otlp_integer(output, SPAN_ATTRIBUTES, "thread.id", thread ? thread->real_tid : span->tid);
    if (thread && thread->name.size)
        otlp_string(output, SPAN_ATTRIBUTES, "thread.name", text_in(&thread->name));
    if (!text_equal(span->group, DEFAULT_GROUP))
        otlp_string(output, SPAN_ATTRIBUTES, "tracebpf.group", span->group);
    timeline_arguments(span, &span_keys, write_argument, output);
}

void otlp_encode_event(struct otlp *otlp, const struct point *point)
{
    struct output *output = &otlp->scratch;

    output->used = 0;
    proto_fixed64(output, SPAN_EVENT_TIME, wall_time(otlp, point->time));
    proto_string(output, SPAN_EVENT_NAME, point->name.size ? point->name : TEXT("(unnamed)"));
    timeline_point_arguments(point, &event_keys, write_event_argument, output);
}
