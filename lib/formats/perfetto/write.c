/* Perfetto's protobuf: track events that its importer reads just as it does our Chrome JSON. */
#include "lib/base/units.h"
#include "lib/base/version.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/perfetto/state.h"

#include <math.h>

enum {
    PACKET_BUNDLE = 5,
    PACKET_EVENT = 11,
    PACKET_CLOCK = 58,
    BUNDLE_METADATA = 2,
    METADATA_NAME = 1,
    METADATA_STRING = 2,
    METADATA_INT = 4,
    TRACK_EVENT_CATEGORY = 3,
    TRACK_EVENT_ANNOTATION = 4,
    TRACK_EVENT_LEGACY = 6,
    TRACK_EVENT_TYPE = 9,
    TRACK_EVENT_NAME = 10,
    TRACK_EVENT_TRACK = 11,
    TRACK_EVENT_INT = 30,
    TRACK_EVENT_DOUBLE = 44,
    ANNOTATION_KEY = 1,
    ANNOTATION_INT = 4,
    ANNOTATION_DOUBLE = 5,
    ANNOTATION_STRING = 6,
    LEGACY_PHASE = 2,
    LEGACY_ID = 6,
    LEGACY_BIND_TO_ENCLOSING = 12,

    DEFAULT_CLOCK = 6,
};

enum track_event_type {
    TYPE_LEGACY,
    TYPE_BEGIN,
    TYPE_END,
    TYPE_INSTANT,
    TYPE_COUNTER
};

struct perfetto {
    struct packets packets;
    struct tracks tracks;
    uint64_t origin, last_flow;
    size_t event; /* where the open one starts */
};

static struct output *open_event(struct perfetto *file, enum track_event_type type, uint64_t track,
                                 uint64_t time)
{
    struct output *output =
        packet_open(&file->packets, time > file->origin ? time - file->origin : 0);

    file->event = proto_open(output, PACKET_EVENT);
    proto_number(output, TRACK_EVENT_TRACK, track);
    if (type != TYPE_LEGACY)
        proto_number(output, TRACK_EVENT_TYPE, type);
    return output;
}

static void close_event(struct perfetto *file)
{
    proto_close(file->packets.writer.output, file->event);
    packet_close(&file->packets);
}

static void write_label(struct perfetto *file, struct text name, struct text group)
{
    struct packets *packets = &file->packets;
    struct output *output = packets->writer.output;

    proto_number(output, TRACK_EVENT_CATEGORY, packet_intern(packets, INTERNED_CATEGORY, group));
    proto_number(output, TRACK_EVENT_NAME, packet_intern(packets, INTERNED_NAME, name));
}

static void write_argument(void *state, const struct argument *argument)
{
    struct packets *packets = state;
    struct output *output = packets->writer.output;
    size_t start = proto_open(output, TRACK_EVENT_ANNOTATION);

    proto_number(output, ANNOTATION_KEY, packet_intern(packets, INTERNED_KEY, argument->key));
    if (argument->value.type == VALUE_STRING)
        proto_string(output, ANNOTATION_STRING, argument->value.string);
    else if (argument->value.type == VALUE_INT)
        proto_number(output, ANNOTATION_INT, argument->value.integer);
    else if (isfinite(argument->value.real))
        proto_double(output, ANNOTATION_DOUBLE, argument->value.real);
    else /* As in the JSON; SQL would show a NaN as no value at all. */
        proto_string(output, ANNOTATION_STRING,
                     text_of(isnan(argument->value.real) ? "NaN"
                             : argument->value.real > 0  ? "Infinity"
                                                         : "-Infinity"));
    proto_close(output, start);
}

/* The importer sorts by time, so a span can be written whole, after its children. */
static void on_span(void *state, const struct span *span)
{
    struct perfetto *file = state;
    uint64_t track = span->depth ? tracks_thread(&file->tracks, span->pid, span->tid)
                                 : tracks_async(&file->tracks, span);
    char title[MAX_SLICE_TITLE];

    open_event(file, TYPE_BEGIN, track, span->begin);
    write_label(file, timeline_title(span, title), span->group);
    timeline_arguments(span, NULL, write_argument, &file->packets);
    close_event(file);
    open_event(file, TYPE_END, track, span->end);
    close_event(file);
}

static void on_instant(void *state, const struct point *point)
{
    struct perfetto *file = state;

    open_event(file, TYPE_INSTANT, tracks_thread(&file->tracks, point->pid, point->tid),
               point->time);
    write_label(file, point->name, point->group);
    timeline_point_arguments(point, NULL, write_argument, &file->packets);
    close_event(file);
}

static void on_counter(void *state, const struct point *point)
{
    struct perfetto *file = state;
    struct output *output =
        open_event(file, TYPE_COUNTER, tracks_counter(&file->tracks, point), point->time);

    if (point->arguments->value.type == VALUE_DOUBLE)
        proto_double(output, TRACK_EVENT_DOUBLE, point->arguments->value.real);
    else
        proto_number(output, TRACK_EVENT_INT, point->arguments->value.integer);
    close_event(file);
}

static void write_flow_event(struct perfetto *file, char phase, const struct flow_point *at,
                             uint64_t time)
{
    struct output *output =
        open_event(file, TYPE_LEGACY, tracks_thread(&file->tracks, at->pid, at->tid), time);

    write_label(file, at->is_release ? RELEASE_NAME : TEXT("flow"), OWN_GROUP);
    size_t start = proto_open(output, TRACK_EVENT_LEGACY);
    proto_number(output, LEGACY_PHASE, phase);
    proto_number(output, LEGACY_ID, file->last_flow);
    proto_number(output, LEGACY_BIND_TO_ENCLOSING, phase == 'f');
    proto_close(output, start);
    close_event(file);
}

/* `flow_ids` would have to be on slices that are already written; these events bind by time. */
static void on_flow(void *state, const struct flow_point *from, const struct flow_point *to)
{
    struct perfetto *file = state;
    struct arrow arrow = timeline_arrow(from, to);

    if (arrow.needs_anchor)
        on_instant(file, &arrow.anchor);
    file->last_flow++;
    write_flow_event(file, 's', from, arrow.start);
    write_flow_event(file, 'f', to, arrow.finish);
}

/* Perfetto would carry the last state across a hole, so a span says where there is one. */
static void on_thread_state(void *state, const struct thread_state *stretch)
{
    struct perfetto *file = state;

    if (stretch->activity != ACTIVITY_UNKNOWN) {
        ftrace_write(&file->tracks, stretch, file->origin);
        return;
    }
    struct argument tid = {.key = TEXT("tid"), .value.integer = stretch->tid};
    struct span span = timeline_thread_state(stretch);
    span.arguments = &tid;
    on_span(state, &span);
}

/* Perfetto's own thread states take no arguments, so long stalls get a track. */
static void on_stall(void *state, const struct stall *stall)
{
    struct argument tid = integer_argument(TEXT("tid"), stall->tid), cause[STALL_ARGUMENTS];

    if (stall->time >= LONG_STALL && stall->kind != STALL_STOLEN)
        on_span(state, &(struct span){TEXT("(no CPU)"), OWN_GROUP,
                                      .arguments = timeline_stall(stall, &tid, cause),
                                      .begin = stall->begin, .end = stall->end, .pid = stall->pid,
                                      .tid = stall->tid});
}

static void on_sample(void *state, const struct sample *sample)
{
    struct perfetto *file = state;

    if (sample->is_in_span && sample->frames.size)
        samples_write(&file->tracks, sample, later(sample->time, file->origin) - file->origin);
}

static void on_names(void *state, const struct thread_names *names)
{
    tracks_name(&((struct perfetto *)state)->tracks, names);
}

/* A row of the importer's metadata table: the string, or if that is NULL the number. */
struct fact {
    const char *name, *string;
    uint64_t number;
};

static void write_facts(struct perfetto *file, const struct fact *facts, size_t count)
{
    struct output *output = packet_open(&file->packets, 0);
    size_t bundle = proto_open(output, PACKET_BUNDLE);

    for (const struct fact *fact = facts; fact < facts + count; fact++) {
        size_t start = proto_open(output, BUNDLE_METADATA);

        proto_string(output, METADATA_NAME, text_of(fact->name));
        if (fact->string)
            proto_string(output, METADATA_STRING, text_of(fact->string));
        else
            proto_number(output, METADATA_INT, fact->number);
        proto_close(output, start);
    }
    proto_close(output, bundle);
    /* Otherwise this kind of packet is taken to use a clock that the trace does not have. */
    proto_number(output, PACKET_CLOCK, DEFAULT_CLOCK);
    packet_close(&file->packets);
}

static void on_start(void *state, uint64_t time)
{
    struct perfetto *file = state;
    const struct fact facts[] = {{"tracebpf_version", VERSION, 0},
                                 {"tracebpf_monotonic_origin_ns", NULL, time - LEAD_IN}};

    file->origin = time - LEAD_IN;
    file->tracks.packets = &file->packets;
    packets_start(&file->packets);
    write_facts(file, facts, COUNT_OF(facts));
}

static void on_finish(void *state, const struct report *report)
{
    const struct totals *totals = report->totals;
    const struct fact facts[] = {
        {"tracebpf_events", NULL, totals->events},
        {"tracebpf_lost", NULL, totals->lost},
        {"tracebpf_filtered", NULL, totals->filtered},
        {"tracebpf_capped", NULL, totals->capped},
        {"tracebpf_stop_reason", report->stop_reason, 0},
        {"tracebpf_whole", NULL, report->is_whole},
    };

    write_facts(state, facts, COUNT_OF(facts));
}

static void release(void *state)
{
    struct perfetto *file = state;

    table_free(&file->tracks.described);
    packets_free(&file->packets);
}

const struct format perfetto_format = {
    .name = "perfetto",
    .extension = ".pftrace",
    .description = "a timeline for Perfetto, a fraction of the JSON's size",
    .advice = "open it at https://ui.perfetto.dev",
    .is_timeline = true,
    .is_binary = true,
    .state_size = sizeof(struct perfetto),
    .ops = {.start = on_start,
            .names = on_names,
            .span = on_span,
            .instant = on_instant,
            .counter = on_counter,
            .flow = on_flow,
            .band = timeline_on_band,
            .thread_state = on_thread_state,
            .wait = timeline_on_wait,
            .deadlock = timeline_on_deadlock,
            .stall = on_stall,
            .sample = on_sample,
            .finish = on_finish},
    .release = release,
};
