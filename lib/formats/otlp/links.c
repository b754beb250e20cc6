/*
 * Makes each flow a link from the span where it arrives to the span that sent it.
 *
 * The builder emits a flow right after the later of its two spans. So a span that flows arrive in
 * is held until they have been emitted, and of a sender only the ids are kept. If a sender outlasts
 * that wait, the link goes the other way; for that, the latest span with a flow is always held.
 */
#include "lib/formats/otlp/state.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_REMEMBERED 131072 /* as many ends of flows as the builder keeps */
#define MAX_HELD_BYTES (16 * MIB)
#define MAX_WAIT (10 * SECOND)
#define MAX_LINKS 4096
#define LINK_BYTES 96 /* enough for the first one */

struct linked_span {
    struct table_node node;
    struct span_key key;
    struct span_id root;
};

struct held_span {
    struct table_node node;
    struct span_key key;
    uint64_t since;
    unsigned awaited, links;
    struct output encoded;
};

static size_t cost_of(const struct held_span *held)
{
    return sizeof *held + held->encoded.capacity;
}

static void drop(struct otlp *otlp, struct held_span *held)
{
    otlp->last_held = otlp->last_held == held ? NULL : otlp->last_held;
    otlp->held_bytes -= cost_of(held);
    table_remove(&otlp->held, held);
    free(held->encoded.data);
    free(held);
}

static void pass_on(struct otlp *otlp, struct held_span *held)
{
    resources_add_span(otlp, held->key.pid, &held->encoded);
    drop(otlp, held);
}

void links_release(struct otlp *otlp, bool all)
{
    if (otlp->last_held && !otlp->last_held->awaited)
        pass_on(otlp, otlp->last_held);
    otlp->last_held = NULL;
    for (struct held_span *held; (held = table_oldest(&otlp->held)); pass_on(otlp, held)) {
        if (!all && otlp->held_bytes <= MAX_HELD_BYTES && otlp->now - held->since < MAX_WAIT)
            break;
    }
}

static void remember(struct otlp *otlp, struct span_key key, struct span_id root)
{
    struct linked_span *span =
        table_put(&otlp->linked, MAX_REMEMBERED, sizeof *span, &key, sizeof key);

    if (span)
        *span = (struct linked_span){span->node, key, root};
}

/* Takes the span in `scratch`. */
static struct held_span *hold(struct otlp *otlp, struct span_key key, unsigned awaited)
{
    struct held_span *held = malloc(sizeof *held);
    size_t size = otlp->scratch.used;
    char *data = otlp->scratch.error ? NULL : malloc(size + LINK_BYTES);

    if (held && data) {
        *held = (struct held_span){.key = key,
                                   .since = otlp->now,
                                   .awaited = awaited,
                                   .encoded = {.data = memcpy(data, otlp->scratch.data, size),
                                               .used = size,
                                               .capacity = size + LINK_BYTES}};
        if (table_add(&otlp->held, held, &held->key, sizeof key)) {
            otlp->held_bytes += cost_of(held);
            return held;
        }
    }
    free(held);
    free(data);
    writer_fail(&otlp->writer, ENOMEM);
    return NULL;
}

void links_add_span(struct otlp *otlp, const struct span *span, const struct lineage *lineage)
{
    struct span_key key = {span->begin, span->pid, span->tid};

    links_release(otlp, false);
    if (lineage->flows_in || lineage->flows_out) {
        remember(otlp, key, lineage->root);
        otlp->last_held = hold(otlp, key, lineage->flows_in);
    } else {
        resources_add_span(otlp, span->pid, &otlp->scratch);
    }
}

/* A flow that fired outside any span gets an empty one, the first time that it is needed. */
static const struct linked_span *find_end(struct otlp *otlp, const struct flow_point *point,
                                          bool is_arrival)
{
    struct span_key key = {point->span_begin, point->pid, point->tid};
    const struct linked_span *known = table_find(&otlp->linked, &key, sizeof key);
    struct span span = {.name = TEXT("(flow)"),
                        .group = OWN_GROUP,
                        .begin = point->time,
                        .end = point->time,
                        .pid = point->pid,
                        .tid = point->tid,
                        .depth = 1};

    if (known || point->span_begin != point->time)
        return known;

    struct lineage lineage = span_lineage(&span);
    otlp_encode(otlp, resources_thread(otlp, span.pid, span.tid), &span, &lineage);
    remember(otlp, key, lineage.root);
    if (is_arrival)
        hold(otlp, key, 1);
    else
        resources_add_span(otlp, span.pid, &otlp->scratch);
    return table_find(&otlp->linked, &key, sizeof key);
}

static void add_link(struct otlp *otlp, struct held_span *held, const struct linked_span *other,
                     struct text direction)
{
    struct output *output = &held->encoded;

    otlp->held_bytes -= cost_of(held);
    size_t start = proto_open(output, SPAN_LINKS);
    otlp_ids(otlp, output, other->key, other->root);
    otlp_string(output, LINK_ATTRIBUTES, "tracebpf.flow", direction);
    proto_close(output, start);
    otlp->held_bytes += cost_of(held);
    held->links++;
}

static struct held_span *find_held(const struct otlp *otlp, const struct flow_point *point)
{
    struct span_key key = {point->span_begin, point->pid, point->tid};

    return table_find(&otlp->held, &key, sizeof key);
}

void links_add_flow(void *state, const struct flow_point *from, const struct flow_point *to)
{
    struct otlp *otlp = state;
    const struct linked_span *receiver = find_end(otlp, to, true);
    /* A copy, since finding the other may forget it. */
    struct linked_span arrival = receiver ? *receiver : (struct linked_span){.root.time = 0};
    const struct linked_span *sender = find_end(otlp, from, false);
    struct held_span *held = find_held(otlp, to);

    if (held && sender) {
        add_link(otlp, held, sender, TEXT("in"));
        if (held->awaited && --held->awaited == 0 && held != otlp->last_held)
            pass_on(otlp, held);
    } else if (arrival.root.time && (held = find_held(otlp, from)) && held->links < MAX_LINKS) {
        add_link(otlp, held, &arrival, TEXT("out"));
    } else {
        otlp->links_dropped++;
    }
}

void links_free(struct otlp *otlp)
{
    TABLE_EACH (&otlp->held, struct held_span, held)
        drop(otlp, held);
    table_free(&otlp->linked);
}
