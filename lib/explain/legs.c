/*
 * Finds the work that an instance started, on any thread. From a span, that is the receivers of its
 * flows, and the async spans that it began. From an async span, it is the visits to it, the spans
 * that name it as their parent, and failing those the spans in which it began and ended.
 */
#include "lib/explain/state.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_LEGS 65536
#define MAX_JOINS (4 * (size_t)MAX_LEGS)
#define MAX_REMOVES 64   /* from a leg to the instance, as far as it is checked */
#define MAX_SEARCHED 256 /* neighbours of a span or a flow */

struct leg_of_node {
    struct table_node node;
    uint32_t leg;
};

bool leg_descends(const struct walk *walk, uint32_t leg, uint32_t starter)
{
    for (int i = 0; leg != NONE && leg != starter && i < MAX_REMOVES; i++)
        leg = walk->legs[leg].starter;
    return leg == starter || starter == 0;
}

static uint32_t leg_of(const struct walk *walk, uint32_t node)
{
    const struct leg_of_node *found = table_find(&walk->legs_by_node, &node, sizeof node);

    return found ? found->leg : NONE;
}

static void add_join(struct walk *walk, struct join join)
{
    struct join *added =
        walk->join_count < MAX_JOINS ? ARRAY_PUSH(walk->joins, walk->join_count) : NULL;

    if (added)
        *added = join;
    walk->lacks_legs |= !added;
}

/* Keeps it within the instance, and after its start. Returns NONE if that leaves nothing. */
static uint32_t add_leg(struct walk *walk, struct leg leg)
{
    if (leg.starter != NONE) {
        leg.from = later(leg.from, walk->legs[leg.starter].from);
        leg.started = later(earlier(leg.started, leg.from), walk->legs[leg.starter].from);
    }
    leg.until = walk->leg_count ? earlier(leg.end, walk->legs[0].until) : leg.end;
    if (leg.from >= leg.until && walk->leg_count)
        return NONE;

    struct leg *added = walk->leg_count < MAX_LEGS ? ARRAY_PUSH(walk->legs, walk->leg_count) : NULL;
    walk->lacks_legs |= !added;
    if (!added)
        return NONE;
    *added = leg;

    struct leg_of_node *entry =
        leg.kind == LEG_SPAN || leg.kind == LEG_ASYNC
            ? table_get(&walk->legs_by_node, SIZE_MAX, sizeof *entry, &leg.node, sizeof leg.node)
            : NULL;
    if (entry)
        entry->leg = (uint32_t)walk->leg_count - 1;
    return (uint32_t)walk->leg_count - 1;
}

static uint32_t add_node_leg(struct walk *walk, uint32_t index, uint32_t starter, uint64_t from,
                             uint64_t end)
{
    struct node node = store_node(walk->store, index);

    return add_leg(walk,
                   (struct leg){node.kind < NODE_ASYNC ? LEG_SPAN : LEG_ASYNC, index, node.thread,
                                later(from, node.begin), .end = earlier(end, node.end),
                                .starter = starter, .started = later(from, node.begin)});
}

/* The leg that has this moment of a thread, or NONE. */
static uint32_t leg_around(struct walk *walk, uint64_t group, uint64_t time)
{
    for (uint32_t at = store_segment(walk->store, group, time).node; at != NONE;
         at = store_node(walk->store, at).parent) {
        uint32_t leg = leg_of(walk, at);

        if (leg != NONE && walk->legs[leg].from <= time && time <= walk->legs[leg].until)
            return leg;
    }
    const struct leg *own = walk->own_thread == NONE ? NULL : &walk->legs[walk->own_thread];
    return own && node_group(own->thread, false) == group && own->from <= time && time <= own->until
               ? walk->own_thread
               : NONE;
}

/* Whether the parent does the same for several others too, as far as its first children show. */
static bool is_batch(struct store *store, const struct node *child, const struct node *parent)
{
    uint32_t at = child->parent + 1;
    int alike = 0;

    for (int i = 0; i < 8 && at < parent->after; i++) {
        struct node sibling = store_node(store, at);

        alike += sibling.name == child->name;
        at = sibling.after;
    }
    return alike > 1;
}

/* The outermost span around a node that belongs to the same piece of work, which lies in a range.
 */
static uint32_t widen(struct store *store, uint32_t index, uint64_t from, uint64_t until)
{
    for (struct node node = store_node(store, index); node.parent != NONE;) {
        struct node parent = store_node(store, node.parent);

        if (node.kind == NODE_VISIT || (parent.begin < from && parent.end > until) ||
            is_batch(store, &node, &parent))
            break;
        index = node.parent;
        node = parent;
    }
    return index;
}

/*
 * Chrome JSON often ties a flow to its span's begin, wherever in it the flow left. It has then left
 * at the span's end, unless the span goes on to wait for the receiver.
 */
static uint64_t time_of_sending(struct store *store, struct position sent, struct position received)
{
    struct node sender = store_node(store, store_segment(store, sent.group, sent.time).node);
    struct node receiver =
        store_node(store, store_segment(store, received.group, received.time).node);

    if (!sender.group || sent.time > sender.begin + 1 || received.time <= sent.time)
        return sent.time;
    if (sender.end <= later(received.time, receiver.end))
        return earlier(sender.end - 1, received.time);
    return later(sent.time, store_segment(store, sent.group, received.time).begin);
}

static uint32_t add_receiver(struct walk *walk, uint32_t sender, uint64_t sent,
                             struct position received)
{
    struct store *store = walk->store;
    struct thread_segment segment = store_segment(store, received.group, received.time);
    uint64_t until = walk->legs[0].until;
    uint32_t index = segment.node;

    /* A flow that arrives between spans is for the next one. */
    if (index == NONE && segment.end < until)
        index = store_first_node(store, received.group, segment.end);
    if (index == NONE)
        return NONE;
    index = widen(store, index, sent, until);

    struct node node = store_node(store, index);
    struct leg leg = {
        LEG_SPAN,        index,
        node.thread,     node.begin >= sent ? node.begin : later(received.time, node.begin),
        .end = node.end, .starter = sender,
        .started = sent, .came_by_flow = true};
    /* A span that serves one message after another has done with this one when the next arrives. */
    if (node.begin < sent && node.end > until) {
        uint64_t group = link_group(LINK_RECEIVED, node.thread->number);
        struct link next = store_link(store, store_first_link(store, group, received.time + 1));

        leg.end = next.group == group ? earlier(leg.end, next.time) : leg.end;
    }
    return add_leg(walk, leg);
}

static void follow_flow(struct walk *walk, uint32_t sender, const struct link *flow)
{
    struct position left = {node_group(walk->legs[sender].thread, false), flow->time};
    uint64_t sent =
        earlier(time_of_sending(walk->store, left, flow->other), walk->legs[sender].until);
    uint32_t receiver = leg_around(walk, flow->other.group, flow->other.time);

    sent = later(sent, walk->legs[sender].from);
    walk->legs[sender].last_sent = later(walk->legs[sender].last_sent, sent);
    if (receiver == NONE)
        receiver = add_receiver(walk, sender, sent, flow->other);
    else if (walk->legs[receiver].came_by_flow && walk->legs[receiver].started == sent &&
             leg_descends(walk, sender, walk->legs[receiver].starter) &&
             walk->legs[sender].kind == LEG_START)
        /* The flow left just after an async span began, so its receiver works for that one. */
        walk->legs[receiver].starter = sender;
    if (receiver != NONE && receiver != sender)
        add_join(walk,
                 (struct join){sent, later(sent, flow->other.time), sender, .receiver = receiver});
}

static void follow_flows(struct walk *walk, uint32_t index)
{
    const struct leg leg = walk->legs[index];
    uint64_t group = link_group(LINK_SENT, leg.thread->number);
    /* A flow that is tied to the span's begin may have left after the leg's. */
    uint64_t begin =
        leg.kind == LEG_SPAN ? store_node(walk->store, leg.node).begin : UINT64_MAX - 1;
    struct link flow;

    for (uint32_t at = store_first_link(walk->store, group, begin);
         (flow = store_link(walk->store, at)).group == group && flow.time <= begin + 1 &&
         flow.time < leg.from && flow.other.time > leg.from;
         at++)
        follow_flow(walk, index, &flow);
    for (uint32_t at = store_first_link(walk->store, group, leg.from);
         (flow = store_link(walk->store, at)).group == group && flow.time <= leg.until &&
         walk->join_count < MAX_JOINS;
         at++)
        follow_flow(walk, index, &flow);
}

static void follow_async_begins(struct walk *walk, uint32_t index)
{
    const struct leg leg = walk->legs[index];
    const struct name *own = store_node(walk->store, walk->legs[0].node).name;
    uint64_t group = node_group(leg.thread, true);
    struct node node;

    for (uint32_t at = store_first_node(walk->store, group, leg.from);
         (node = store_node(walk->store, at)).group == group && node.begin < leg.until &&
         walk->leg_count < MAX_LEGS;
         at++) {
        if (node.name != own && leg_of(walk, at) == NONE &&
            /* Or else the thread's own spans are its work, as statements are a transaction's. */
            (node.name->interleaves ||
             store_segment(walk->store, node_group(leg.thread, false), node.begin).end >= node.end))
            add_node_leg(walk, at, index, 0, UINT64_MAX);
    }
}

static uint32_t find_owned(struct store *store, const struct link *link)
{
    struct node node;

    for (uint32_t at = store_first_node(store, link->owned.group, link->time);
         (node = store_node(store, at)).group == link->owned.group && node.begin == link->time;
         at++) {
        if (node.kind == link->owned.kind &&
            (node.kind < NODE_ASYNC || node.end == link->owned.end))
            return at;
    }
    return NONE;
}

/* Returns whether a thread is known to have worked for it. */
static bool add_owned(struct walk *walk, uint32_t index, const struct node *owner, int kind)
{
    struct store *store = walk->store;
    uint64_t group = link_group(LINK_OWNED, owner->ids[kind]), nested_until = 0;
    bool has_worker = false;
    struct link link;

    for (uint32_t at = store_first_link(store, group, owner->begin);
         (link = store_link(store, at)).group == group && link.time < owner->end &&
         walk->leg_count < MAX_LEGS;
         at++) {
        uint32_t child = find_owned(store, &link);
        struct node node = store_node(store, child);

        if (child == NONE || leg_of(walk, child) != NONE ||
            (kind == ID_KEY && (node.end > owner->end || node.end <= nested_until)))
            continue;
        nested_until = node.end;
        has_worker |= node.kind < NODE_ASYNC;
        /* A span inside a visit is reached through that. */
        if (node.kind >= NODE_ASYNC || leg_of(walk, node.parent) == NONE)
            add_node_leg(walk, child, index, 0, owner->end);
        if (node.kind < NODE_ASYNC && leg_of(walk, node.parent) == NONE)
            for (enum time_state state = 0; state < TIME_UNKNOWN; state++)
                walk->legs[index].unplaced[state] -=
                    earlier(node.times[state], walk->legs[index].unplaced[state]);
    }
    return has_worker;
}

/* When its thread began the next async span of that name, or else its own end. */
static uint64_t next_begin(struct store *store, uint32_t index, const struct node *async)
{
    for (uint32_t at = index + 1; at - index < MAX_SEARCHED; at++) {
        struct node node = store_node(store, at);

        if (node.group != async->group || node.begin >= async->end)
            break;
        if (node.name == async->name)
            return node.begin;
    }
    return async->end;
}

/* The flows that have the async span's id, for a thread that begins many before it sends any. */
static void follow_own_flows(struct walk *walk, uint32_t index, const struct node *async)
{
    uint64_t group = link_group(LINK_SENT, async->thread->number);
    uint32_t first = store_first_link(walk->store, group, async->begin);
    struct link flow;

    for (uint32_t at = first;
         at - first < MAX_SEARCHED && (flow = store_link(walk->store, at)).group == group &&
         flow.time < async->end;
         at++) {
        if (flow.id != async->key || leg_around(walk, flow.other.group, flow.other.time) != NONE)
            continue;
        add_receiver(walk, index, flow.time, flow.other);
    }
}

static void add_start(struct walk *walk, uint32_t index, const struct node *async, bool has_worker)
{
    struct store *store = walk->store;
    uint64_t group = node_group(async->thread, false);
    uint32_t around = store_segment(store, group, async->begin).node;
    uint64_t end = next_begin(store, walk->legs[index].node, async);
    struct node node = store_node(store, around);
    uint32_t start;

    if (index == 0 && !has_worker && around != NONE && node.kind == NODE_STACK &&
        node.end <= async->end)
        start = add_node_leg(walk, widen(store, around, UINT64_MAX, async->end), index,
                             async->begin, end);
    else
        start = add_leg(walk, (struct leg){LEG_START, around, async->thread, async->begin,
                                           .end = around == NONE ? end : earlier(end, node.end),
                                           .starter = index, .started = async->begin});
    if (start != NONE) {
        follow_flows(walk, start);
        walk->legs[start].has_sent = true;
    }
    if (end < async->end)
        follow_own_flows(walk, index, async);
}

/* As a database session has its transaction: all that the thread did meanwhile was for it. */
static void give_thread(struct walk *walk, const struct node *async)
{
    uint32_t around =
        store_segment(walk->store, node_group(async->thread, false), async->begin).node;

    while (around != NONE && store_node(walk->store, around).end < async->end)
        around = store_node(walk->store, around).parent;
    walk->leg_count = 1;
    walk->join_count = 0;
    table_free(&walk->legs_by_node);
    walk->own_thread =
        add_leg(walk, (struct leg){LEG_THREAD, around, async->thread, async->begin,
                                   .end = async->end, .starter = 0, .started = async->begin});
}

static void follow_async(struct walk *walk, uint32_t index)
{
    struct node async = store_node(walk->store, walk->legs[index].node);
    size_t legs = walk->leg_count, joins = walk->join_count;
    bool has_worker = false;

    memcpy(walk->legs[index].unplaced, async.times, sizeof async.times);
    for (int kind = 0; kind < (async.kind == NODE_ASYNC ? ID_KINDS : ID_KEY); kind++)
        has_worker |= add_owned(walk, index, &async, kind);

    bool owns_any = walk->leg_count > legs;
    walk->legs[index].has_worker = has_worker;
    if (async.kind == NODE_ASYNC)
        add_start(walk, index, &async, has_worker);
    if (index == 0 && async.kind == NODE_ASYNC && !async.name->interleaves && !owns_any &&
        walk->join_count == joins && !async.has_times)
        give_thread(walk, &async);
}

/* The span in which the async one ended, or which ended just before. */
static void add_finish(struct walk *walk, uint32_t index)
{
    struct store *store = walk->store;
    struct node async = store_node(store, walk->legs[index].node);

    if (!async.end_thread || walk->legs[index].has_worker || walk->own_thread != NONE)
        return;

    uint64_t group = node_group(async.end_thread, false);
    uint32_t known = leg_around(walk, group, async.end - 1);
    struct thread_segment last = store_segment(store, group, async.end - 1);
    if (known != NONE) {
        if (known != index && leg_descends(walk, known, index))
            walk->legs[known].end = walk->legs[known].until =
                later(earlier(walk->legs[known].until, async.end), walk->legs[known].from + 1);
        return;
    }
    if (last.node == NONE || store_node(store, last.node).begin < async.begin)
        last = store_segment(store, group, later(last.begin, 1) - 1);
    if (last.node == NONE)
        return;

    uint32_t found = widen(store, last.node, async.begin, 0);
    struct node node = store_node(store, found);
    if (node.kind == NODE_STACK && node.begin >= async.begin && leg_of(walk, found) == NONE &&
        node.end + (node.end - node.begin) / 8 >= async.end)
        add_node_leg(walk, found, index, 0, async.end);
}

/* The instance may also wait for a message from work that it did not start. */
static void add_senders(struct walk *walk)
{
    struct store *store = walk->store;
    const struct leg root = walk->legs[0];
    uint64_t group = link_group(LINK_RECEIVED, root.thread->number);
    struct link flow;

    for (uint32_t at = store_first_link(store, group, root.from);
         (flow = store_link(store, at)).group == group && flow.time <= root.until &&
         walk->leg_count < MAX_LEGS;
         at++) {
        struct position received = {node_group(root.thread, false), flow.time};
        uint64_t sent = earlier(time_of_sending(store, flow.other, received), flow.time);
        uint32_t node = store_segment(store, flow.other.group, flow.other.time).node;
        uint64_t since = store_segment(store, received.group, sent).begin;

        if (sent <= root.from || node == NONE ||
            leg_around(walk, flow.other.group, flow.other.time) != NONE)
            continue;

        uint32_t sender = add_node_leg(walk, widen(store, node, since, 0), 0, since, sent);
        if (sender != NONE)
            add_join(walk, (struct join){sent, flow.time, sender, .receiver = 0});
    }
}

void legs_find(struct walk *walk, uint32_t root)
{
    size_t followed = 0;

    table_free(&walk->legs_by_node);
    walk->leg_count = walk->join_count = walk->stretch_count = 0;
    walk->own_thread = NONE;
    if (add_node_leg(walk, root, NONE, 0, UINT64_MAX) == NONE) {
        walk->store->error = -ENOMEM;
        return;
    }
    walk->lacks_legs = store_has_losses(walk->store, walk->legs[0].from);
    for (uint32_t index = 0; index < walk->leg_count; index++) {
        for (; followed < walk->leg_count; followed++) {
            const struct leg leg = walk->legs[followed];

            if (leg.kind == LEG_ASYNC)
                follow_async(walk, (uint32_t)followed);
            else if (!leg.has_sent)
                follow_flows(walk, (uint32_t)followed);
            if (leg.kind == LEG_SPAN || leg.kind == LEG_THREAD)
                follow_async_begins(walk, (uint32_t)followed);
        }
        if (walk->legs[index].kind == LEG_ASYNC)
            add_finish(walk, index);
    }
    if (walk->legs[0].kind == LEG_SPAN)
        add_senders(walk);
    for (uint32_t index = 1; index < walk->leg_count; index++) {
        if (walk->legs[index].kind != LEG_START)
            add_join(walk, (struct join){walk->legs[index].until, .leg = index, .receiver = NONE});
    }
}

static void choose(struct walk *walk, const struct node *node)
{
    struct findings *findings = walk->store->findings;
    struct span_start start = {node->begin, node->thread->pid, node->thread->tid};

    if (!table_get(&findings->chosen, MAX_JOINS, sizeof(struct table_node), &start, sizeof start))
        findings->has_unchosen = true;
}

void legs_choose(struct walk *walk)
{
    struct store *store = walk->store;

    for (const struct leg *leg = walk->legs; leg < walk->legs + walk->leg_count; leg++) {
        struct node node = store_node(store, leg->node);
        uint64_t group = node_group(leg->thread, false);

        if (leg->kind == LEG_ASYNC || (leg->kind == LEG_SPAN && node.kind == NODE_STACK)) {
            choose(walk, &node);
            continue;
        }
        /* The span around it holds the flow, unless it is a loop that outlasts the instance. */
        if (leg->kind == LEG_START && leg->node != NONE && node.end <= walk->legs[0].until)
            choose(walk, &node);
        for (uint32_t at = store_child_at(store, group, leg->node, leg->from);
             (node = store_node(store, at)).group == group && node.parent == leg->node &&
             node.begin < (leg->kind == LEG_START ? leg->last_sent : leg->until);
             at = node.after)
            choose(walk, &node);
    }
}

void walk_free(struct walk *walk)
{
    table_free(&walk->legs_by_node);
    table_free(&walk->votes);
    free(walk->legs);
    free(walk->joins);
    free(walk->stretches);
}
