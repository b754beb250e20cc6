/*
 * OpenTelemetry spans, as an ExportTraceServiceRequest; see docs/otlp.md.
 *
 * Ids are hashes of a span's thread and begin, so a child can name a parent that has yet to end,
 * and a capture gives the ids that the live trace gave.
 */
#include "lib/formats/common/timeline.h"
#include "lib/formats/otlp/state.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define KIND_INTERNAL 1
#define MAX_NOTES_IN_A_ROW 128
#define MAX_NOTE_BYTES (16 * MIB)
#define YEAR_2001 (1000000000 * SECOND) /* no machine has been up this long */

/* An encoded span event. */
struct note {
    struct note *next;
    uint64_t time, dropped;
    uint32_t depth, rank; /* it is the nth in a row at that depth */
    size_t size;
    char data[];
};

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
    otlp_attribute(
        output, field,
        &(struct argument){.key = text_of(key), .value = {VALUE_STRING, .string = value}});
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

void otlp_ids(const struct otlp *otlp, struct output *output, struct span_key span, uint64_t root)
{
    write_id(otlp, output, SPAN_TRACE_ID, (struct span_key){root, span.pid, span.tid});
    write_id(otlp, output, SPAN_ID, span);
}

static void set_anchor(struct otlp *otlp, uint64_t to_wall)
{
    otlp->to_wall = to_wall;
    otlp->seed = XXH3_64bits_withSeed(otlp->host.data, otlp->host.size, otlp->start + to_wall);
    otlp->is_anchored = true;
}

/* A backend would discard or hide a trace from 1970. */
static uint64_t wall_time(struct otlp *otlp, uint64_t time)
{
    struct timespec now;

    if (!otlp->is_anchored) {
        clock_gettime(CLOCK_REALTIME, &now);
        otlp->is_undated = otlp->start < YEAR_2001;
        set_anchor(otlp, otlp->is_undated ? now.tv_sec * SECOND + now.tv_nsec - otlp->start : 0);
    }
    return time + otlp->to_wall;
}

/* OTLP allows no empty key. */
#define KEY(literal)                 \
    {                                \
        literal, sizeof(literal) - 1 \
    }
static const struct reserved_keys span_keys = {
    {KEY(""), KEY("thread.id"), KEY("thread.name"), KEY("tracebpf.group")}, 4};
static const struct reserved_keys note_keys = {{KEY("")}, 1};
#undef KEY

static void write_argument(void *output, const struct argument *argument)
{
    otlp_attribute(output, SPAN_ATTRIBUTES, argument);
}

static void write_note_argument(void *output, const struct argument *argument)
{
    otlp_attribute(output, NOTE_ATTRIBUTES, argument);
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

void otlp_encode(struct otlp *otlp, const struct span *span, const struct lineage *lineage)
{
    const struct otlp_thread *thread = resources_thread(otlp, span->pid, span->tid);
    struct output *output = &otlp->scratch;
    uint64_t begin = wall_time(otlp, span->begin);
    uint64_t own = span->depth ? span->begin : key_by_content(otlp, span);

    output->used = 0;
    otlp_ids(otlp, output, (struct span_key){own, span->pid, span->tid},
             span->depth ? lineage->root : own);
    if (lineage->parent)
        write_id(otlp, output, SPAN_PARENT_ID,
                 (struct span_key){lineage->parent, span->pid, span->tid});
    proto_string(output, SPAN_NAME, span->name.size ? span->name : TEXT("(unnamed)"));
    proto_number(output, SPAN_KIND, KIND_INTERNAL);
    proto_fixed64(output, SPAN_START, begin);
    proto_fixed64(output, SPAN_END, wall_time(otlp, span->end));
    otlp_integer(output, SPAN_ATTRIBUTES, "thread.id", thread ? thread->real_tid : span->tid);
    if (thread && thread->name.size)
        otlp_string(output, SPAN_ATTRIBUTES, "thread.name", text_in(&thread->name));
    if (!text_equal(span->group, TEXT("Default")))
        otlp_string(output, SPAN_ATTRIBUTES, "tracebpf.group", span->group);
    timeline_arguments(span, &span_keys, write_argument, output);
}

static void free_first_note(struct otlp *otlp, struct note **notes)
{
    struct note *note = *notes;

    *notes = note->next;
    otlp->notes_dropped += note->dropped;
    otlp->note_bytes -= sizeof *note + note->size;
    free(note);
}

void otlp_drop_notes(struct otlp *otlp, struct note **notes)
{
    for (; *notes; free_first_note(otlp, notes))
        otlp->notes_dropped++;
}

static void encode_note(struct otlp *otlp, const struct point *point)
{
    struct output *output = &otlp->scratch;

    output->used = 0;
    proto_fixed64(output, NOTE_TIME, wall_time(otlp, point->time));
    proto_string(output, NOTE_NAME, point->name.size ? point->name : TEXT("(unnamed)"));
    keys_visit(point->arguments, &note_keys, write_note_argument, output);
}

static void on_instant(void *state, const struct point *point)
{
    struct otlp *otlp = state;
    struct otlp_thread *thread = resources_thread(otlp, point->pid, point->tid);

    if (!thread || point->depth == 0) {
        /* One that stands in for a flow's span comes back with the flow. */
        otlp->notes_dropped += !text_equal(point->name, TEXT("(flow)"));
        return;
    }
    struct note *last = thread->notes;
    uint32_t rank = last && last->depth == point->depth ? last->rank + 1 : 1;
    if (rank > MAX_NOTES_IN_A_ROW) {
        last->dropped++;
        return;
    }
    encode_note(otlp, point);
    size_t size = sizeof *last + otlp->scratch.used;
    struct note *note = otlp->note_bytes + size <= MAX_NOTE_BYTES ? malloc(size) : NULL;
    if (!note) {
        otlp->notes_dropped++;
        return;
    }
    *note = (struct note){last, point->time, 0, point->depth, rank, otlp->scratch.used};
    memcpy(note->data, otlp->scratch.data, note->size);
    otlp->note_bytes += size;
    thread->notes = note;
}

/* Even a span that is not drawn takes its notes away. */
static void on_measure(void *state, const struct span *span, bool counts)
{
    struct otlp *otlp = state;

    (void)counts;
    otlp_drop_notes(otlp, &otlp->ending);
    if (!otlp->note_bytes || !span->depth)
        return;
    struct otlp_thread *thread = resources_thread(otlp, span->pid, span->tid);
    while (thread && thread->notes && thread->notes->time > span->begin) {
        struct note *note = thread->notes;

        thread->notes = note->next;
        note->next = otlp->ending;
        otlp->ending = note;
    }
}

static void write_notes(struct otlp *otlp)
{
    uint64_t dropped = 0;

    for (; otlp->ending; free_first_note(otlp, &otlp->ending)) {
        proto_bytes(&otlp->scratch, SPAN_EVENTS, otlp->ending->data, otlp->ending->size);
        dropped += otlp->ending->dropped;
    }
    if (dropped)
        proto_number(&otlp->scratch, SPAN_DROPPED_EVENTS,
                     dropped < UINT32_MAX ? dropped : UINT32_MAX);
}

static void on_span(void *state, const struct span *span)
{
    struct otlp *otlp = state;
    struct lineage lineage = span_lineage(span);

    otlp->now = span->end > otlp->now ? span->end : otlp->now;
    otlp_encode(otlp, span, &lineage);
    write_notes(otlp);
    links_add_span(otlp, span, &lineage);
}

static void on_band(void *state, const struct band *band)
{
    struct otlp *otlp = state;
    struct argument storage;
    struct span span = timeline_band(band, &storage);

    span.depth = 0;
    otlp_drop_notes(otlp, &otlp->ending);
    on_span(otlp, &span);
}

static void on_event(void *state, const struct event *event)
{
    struct otlp *otlp = state;

    if (event->kind == EVENT_THREAD) {
        resources_describe(otlp, &event->description);
    } else if (event->kind == EVENT_HOST && !otlp->is_anchored) {
        text_keep(&otlp->host, event->host.name);
        set_anchor(otlp, event->host.wall - event->time);
    }
}

/* A receiver should not wait for a batch to fill. A file does, so that its bytes repeat. */
static void on_flush(void *state)
{
    struct otlp *otlp = state;

    if (otlp->is_flushing)
        return;
    links_release(otlp, false);
    resources_flush(otlp);
}

static void on_start(void *state, uint64_t time)
{
    struct otlp *otlp = state;
    struct output *output = otlp->writer.output;

    otlp->start = otlp->now = time;
    resources_start(otlp);
    output->seal = output->deliver ? on_flush : NULL;
    output->sealer = otlp;
}

static void add_warning(struct writer *writer, uint64_t count, const char *text)
{
    size_t used = strlen(writer->warning);

    snprintf(writer->warning + used, sizeof writer->warning - used, "%s%s%s", used ? "; " : "",
             count ? format_count(count).text : "", text);
}

static void on_finish(void *state, const struct report *report)
{
    struct otlp *otlp = state;
    struct writer *writer = &otlp->writer;

    (void)report;
    links_release(otlp, true);
    resources_flush(otlp);
    otlp_drop_notes(otlp, &otlp->ending);
    if (otlp->bad_attributes)
        add_warning(writer, 0, "ignored OTEL_RESOURCE_ATTRIBUTES: write key=value,key=value");
    if (otlp->is_undated)
        add_warning(writer, 0, "the trace has no wall-clock time, so it is dated now");
    if (otlp->notes_dropped)
        add_warning(writer, otlp->notes_dropped,
                    " of the instants and logs left out: in no span, or too many");
    if (otlp->links_dropped)
        add_warning(writer, otlp->links_dropped, " of the flows left out: too many waited");
}

static void release(void *state)
{
    struct otlp *otlp = state;

    links_free(otlp);
    resources_free(otlp);
    otlp_drop_notes(otlp, &otlp->ending);
    free(otlp->scratch.data);
}

const struct format otlp_format = {
    .name = "otlp",
    .description = "OpenTelemetry spans, to a file or an http(s):// URL",
    .is_timeline = true,
    .is_binary = true,
    .state_size = sizeof(struct otlp),
    .ops = {.start = on_start,
            .event = on_event,
            .measure = on_measure,
            .span = on_span,
            .instant = on_instant,
            .flow = links_add_flow,
            .band = on_band,
            .finish = on_finish},
    .release = release,
};
