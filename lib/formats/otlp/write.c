/* OpenTelemetry spans, as an ExportTraceServiceRequest; see docs/reference/otlp.md. */
#include "lib/formats/common/timeline.h"
#include "lib/formats/otlp/state.h"

#include <endian.h>
#include <stdlib.h>

#define MAX_EVENTS_IN_A_ROW 128
#define MAX_EVENT_BYTES (16 * MIB)

/* The span events of one async or suspended span, the newest first. */
struct owned_events {
    struct table_node node;
    struct span_event *events;
};

/* With `limit` 0, only finds them. */
static struct owned_events *get_owned(struct otlp *otlp, const struct span_owner *owner,
                                      uint32_t pid, size_t limit)
{
    struct span_key key = {owner->id.time, pid, owner->id.tid};

    return table_get(&otlp->owned, limit, sizeof(struct owned_events), &key, sizeof key);
}

static void on_instant(void *state, const struct point *point)
{
    struct otlp *otlp = state;
    struct otlp_thread *thread = resources_thread(otlp, point->pid, point->tid);
    struct owned_events *owned = point->owner && point->owner->open
                                     ? get_owned(otlp, point->owner, point->pid, SIZE_MAX)
                                     : NULL;

    if (!thread || (point->depth == 0 && !owned)) {
        /* One that stands in for a flow's span comes back with the flow. */
        otlp->events_dropped += !text_equal(point->name, TEXT("(flow)"));
        return;
    }
    struct span_event **list = owned ? &owned->events : &thread->events;
    struct span_event *last = *list;
    uint32_t rank = last && last->depth == point->depth ? last->rank + 1 : 1;
    if (rank > MAX_EVENTS_IN_A_ROW) {
        last->dropped++;
        return;
    }
    otlp_encode_event(otlp, point);
    size_t size = sizeof *last + otlp->scratch.used;
    struct span_event *event = otlp->event_bytes + size <= MAX_EVENT_BYTES ? malloc(size) : NULL;
    if (!event) {
        otlp->events_dropped++;
        return;
    }
    *event = (struct span_event){last, point->time, 0, point->depth, rank, otlp->scratch.used};
    memcpy(event->data, otlp->scratch.data, event->size);
    otlp->event_bytes += size;
    *list = event;
}

/* Moves those after `time` from the start of one list to that of another, which turns them round.
 */
static void move_events(struct span_event **from, struct span_event **to, uint64_t time)
{
    while (*from && (*from)->time > time) {
        struct span_event *event = *from;

        *from = event->next;
        event->next = *to;
        *to = event;
    }
}

/* Takes the events of every span that ends, drawn or not, so that they cannot go to its parent. */
static void on_measure(void *state, const struct span *span, UNUSED bool counts)
{
    struct otlp *otlp = state;

    resources_free_events(otlp, &otlp->ending, false);
    if (!span->depth && span->as_owner) {
        struct owned_events *owned = get_owned(otlp, span->as_owner, span->pid, 0);

        if (owned)
            move_events(&owned->events, &otlp->ending, 0);
        table_delete(&otlp->owned, owned);
    }
    if (!otlp->event_bytes || !span->depth || span->is_cut_short)
        return;

    struct otlp_thread *thread = resources_thread(otlp, span->pid, span->tid);
    if (thread)
        move_events(&thread->events, &otlp->ending, span->begin);

    /* It is being suspended, and keeps them until it ends. */
    struct owned_events *owned = span->as_owner && otlp->ending
                                     ? get_owned(otlp, span->as_owner, span->pid, SIZE_MAX)
                                     : NULL;
    if (owned)
        move_events(&otlp->ending, &owned->events, 0);
}

static void write_events(struct otlp *otlp)
{
    uint64_t dropped = 0;

    for (const struct span_event *event = otlp->ending; event; event = event->next) {
        proto_bytes(&otlp->scratch, SPAN_EVENTS, event->data, event->size);
        dropped += event->dropped;
    }
    resources_free_events(otlp, &otlp->ending, true);
    if (dropped)
        proto_number(&otlp->scratch, SPAN_DROPPED_EVENTS, earlier(dropped, UINT32_MAX));
}

static void on_span(void *state, const struct span *span)
{
    struct otlp *otlp = state;
    struct lineage lineage = span_lineage(span);

    otlp->now = later(otlp->now, span->end);
    otlp_encode(otlp, resources_thread(otlp, span->pid, span->tid), span, &lineage);
    write_events(otlp);
    links_add_span(otlp, span, &lineage);
}

static void on_band(void *state, const struct band *band)
{
    struct otlp *otlp = state;
    struct argument storage;
    struct span span = timeline_band(band, &storage);

    span.depth = 0;
    resources_free_events(otlp, &otlp->ending, false);
    on_span(otlp, &span);
}

static void on_event(void *state, const struct event *event)
{
    struct otlp *otlp = state;

    if (event->kind == EVENT_THREAD) {
        resources_describe(otlp, &event->description);
    } else if (event->kind == EVENT_HOST && !otlp->is_anchored) {
        text_keep(&otlp->host, event->host.name);
        otlp_set_anchor(otlp, event->host.wall - event->time);
    }
}

static void on_names(void *state, const struct thread_names *names)
{
    if (names->cgroup.size)
        resources_set_cgroup(state, names->pid, names->cgroup);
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
    otlp->bad_attributes = !pairs_parse(&otlp->attributes, getenv("OTEL_RESOURCE_ATTRIBUTES"));
    otlp->attributes.count *= !otlp->bad_attributes;
    output->seal = output->deliver ? on_flush : NULL;
    output->sealer = otlp;
}

static void add_warning(struct writer *writer, uint64_t count, const char *text)
{
    string_append(writer->warning, "%s%s%s", *writer->warning ? "; " : "",
                  count ? format_count(count).text : "", text);
}

static void on_finish(void *state, UNUSED const struct report *report)
{
    struct otlp *otlp = state;
    struct writer *writer = &otlp->writer;

    links_release(otlp, true);
    resources_flush(otlp);
    resources_free_events(otlp, &otlp->ending, false);
    if (otlp->bad_attributes)
        add_warning(writer, 0, "ignored OTEL_RESOURCE_ATTRIBUTES: write key=value,key=value");
    if (otlp->is_undated)
        add_warning(writer, 0, "the trace has no wall-clock time, so it is dated now");
    if (otlp->events_dropped)
        add_warning(writer, otlp->events_dropped,
                    " of the instants and logs left out: in no span, or too many");
    if (otlp->links_dropped)
        add_warning(writer, otlp->links_dropped, " of the flows left out: too many waited");
}

static void release(void *state)
{
    struct otlp *otlp = state;

    TABLE_EACH (&otlp->owned, struct owned_events, owned)
        resources_free_events(otlp, &owned->events, false);
    table_free(&otlp->owned);
    links_free(otlp);
    resources_free(otlp);
    resources_free_events(otlp, &otlp->ending, false);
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
            .names = on_names,
            .measure = on_measure,
            .span = on_span,
            .instant = on_instant,
            .flow = links_add_flow,
            .band = on_band,
            .finish = on_finish},
    .release = release,
};
