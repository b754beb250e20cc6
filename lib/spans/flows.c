/*
 * Arrows between spans. An arrow is emitted once both of its spans have been, because filters may
 * yet drop either. One FLOW_OUT may feed several FLOW_INs; a reused id means its latest FLOW_OUT.
 */
#include "lib/spans/parts.h"

#define MAX_WAITING 65536
#define MAX_DELIVERED 1024
#define MAX_ENDS 131072
#define MAX_PER_SPAN 1024
#define ARROW_BACKLOG 320

struct flow_end {
    struct table_node node;
    struct table *table; /* the one that holds it, if any */
    uint64_t id;
    struct flow_point point;
    struct flow_end *next_in_span;
    struct flow_end *source;    /* of a FLOW_IN */
    struct flow_end *receivers; /* of a FLOW_OUT: those that wait for its span, and their chain */
    unsigned references;
    bool is_out, settled, drawn;
    bool evicted;
    bool counted; /* as filtered or capped, along with its span */
};

static void release(struct builder *builder, struct flow_end *end)
{
    while (end && --end->references == 0) {
        struct flow_end *source = end->source;
        builder->flow_ends--;
        builder->backlog -= source ? ARROW_BACKLOG : 0;
        free(end);
        end = source;
    }
}

static void unlist(struct builder *builder, struct flow_end *end)
{
    table_remove(end->table, end);
    end->table = NULL;
    release(builder, end);
}

/* Waits for the fate of the span, so that no marker is counted twice. */
static void count_eviction(struct builder *builder, const struct flow_end *end)
{
    if (end->evicted && end->settled && !end->counted)
        count_capped(builder->totals, CAP_FLOWS, 1);
}

static void list(struct builder *builder, struct table *table, size_t limit, struct flow_end *end)
{
    if (table_count(table) >= limit) {
        struct flow_end *oldest = table_oldest(table);
        oldest->evicted = table == &builder->flows_waiting;
        count_eviction(builder, oldest);
        unlist(builder, oldest);
    }
    if (table_add(table, end, &end->id, sizeof end->id)) {
        end->table = table;
        end->references++;
    }
}

static void deliver(struct builder *builder, struct flow_end *in)
{
    struct flow_end *out = in->source;

    if (!out || !in->settled || !in->drawn)
        return;
    if (!out->settled) {
        in->references++;
        in->receivers = out->receivers;
        out->receivers = in;
    } else if (out->drawn) {
        EMIT(builder, flow, &out->point, &in->point);
    }
}

static void settle(struct builder *builder, struct flow_end *end, bool drawn)
{
    end->settled = true;
    end->drawn = drawn;
    count_eviction(builder, end);
    if (!end->is_out) {
        deliver(builder, end);
        return;
    }
    for (struct flow_end *in = end->receivers, *next; in; in = next) {
        next = in->receivers;
        deliver(builder, in);
        release(builder, in);
    }
}

static void join(struct builder *builder, struct flow_end *out, struct flow_end *in)
{
    in->source = out;
    out->references++;
    builder->backlog += ARROW_BACKLOG;
    if (out->table)
        unlist(builder, out);
    list(builder, &builder->flows_delivered, MAX_DELIVERED, out);
    deliver(builder, in);
}

/* A FLOW_IN may come first, if the sender fires its marker just after it has sent. */
static void match(struct builder *builder, struct flow_end *end, bool clocks_differ)
{
    struct flow_end *other = table_find(&builder->flows_waiting, &end->id, sizeof end->id);

    if (!other)
        other = table_find(&builder->flows_delivered, &end->id, sizeof end->id);
    if (other && other->is_out != end->is_out) {
        struct flow_end *out = end->is_out ? end : other;
        struct flow_end *in = end->is_out ? other : end;

        if (clocks_differ || out->point.span_begin + 1 < in->point.time) {
            join(builder, out, in);
            if (in->table)
                unlist(builder, in);
            return;
        }
    }
    if (other)
        unlist(builder, other);
    list(builder, &builder->flows_waiting, MAX_WAITING, end);
}

/* With no span to hang on, or too many arrows waiting for one, an instant stands in. */
static void anchor(struct thread *thread, struct flow_end *end)
{
    struct frame *top = thread_top(thread);
    struct point point = {.name = TEXT("(flow)"),
                          .group = OWN_GROUP,
                          .time = end->point.time,
                          .pid = end->point.pid,
                          .tid = end->point.tid};

    top->first_child = earlier(top->first_child, point.time);
    EMIT(thread->builder, instant, &point);
    end->point.span_begin = point.time;
    settle(thread->builder, end, true);
}

void flows_add(struct thread *thread, const struct event *event)
{
    struct builder *builder = thread->builder;
    struct frame *top = thread_top(thread);
    /* A suspect may be cut short, and then not reach to here. */
    bool in_span = thread->depth && top->flow_count < MAX_PER_SPAN && !frame_is_suspect(top);
    uint64_t time = thread_tick(thread, event->time);

    if (!in_span && ((thread->depth ? !frame_counts(top) : event->is_paused) ||
                     !selection_covers(thread, thread->depth, event->time) ||
                     !in_range(builder, event->time, event->time))) {
        builder->totals->filtered++;
        return;
    }
    bool fits = builder->flow_ends < MAX_ENDS && thread->depth <= MAX_DRAWN_DEPTH;
    struct flow_end *end = fits ? malloc(sizeof *end) : NULL;
    if (!end) {
        count_capped(builder->totals, CAP_FLOWS, 1);
        return;
    }
    builder->flow_ends++;
    *end = (struct flow_end){.id = event->flow.id,
                             .point = {event->flow.id, time, top->begin, UINT64_MAX,
                                       thread->process->pid, thread->tid, false},
                             .references = 1,
                             .is_out = event->kind == EVENT_FLOW_OUT};
    if (in_span) {
        end->references++;
        end->next_in_span = top->flows;
        top->flows = end;
        top->flow_count++;
        top->arguments.events++;
    } else {
        anchor(thread, end);
    }
    match(builder, end, event->flow.crosses_clocks);
    release(builder, end);
}

void flows_settle(struct builder *builder, struct frame *frame, bool drawn)
{
    while (frame->flows) {
        struct flow_end *end = frame->flows;
        frame->flows = end->next_in_span;
        end->point.first_child = frame->first_child;
        end->counted = !drawn;
        settle(builder, end, drawn);
        release(builder, end);
    }
}

void flows_detach(struct thread *thread, struct frame *frame)
{
    while (frame->flows) {
        struct flow_end *end = frame->flows;

        frame->flows = end->next_in_span;
        frame->arguments.events--;
        if (frame_counts(frame)) {
            anchor(thread, end);
        } else {
            thread->builder->totals->filtered++;
            end->counted = true;
            settle(thread->builder, end, false);
        }
        release(thread->builder, end);
    }
    frame->flow_count = 0;
}

unsigned flows_arriving(const struct frame *frame)
{
    unsigned count = 0;

    for (const struct flow_end *end = frame->flows; end; end = end->next_in_span)
        count += !end->is_out;
    return count;
}

/* After a loss, a FLOW_OUT that we know may no longer be the latest with its id. */
void flows_forget(struct builder *builder)
{
    TABLE_EACH (&builder->flows_waiting, struct flow_end, end)
        unlist(builder, end);
    TABLE_EACH (&builder->flows_delivered, struct flow_end, end)
        unlist(builder, end);
}
