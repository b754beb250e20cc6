/* Goes along a critical path span by span, and says what each one's own time was spent on. */
#include "lib/explain/state.h"

#include <errno.h>

#define MAX_PATHS 65536
#define MAX_PATH_DEPTH 64

struct traversal {
    struct walk *walk;
    void (*visit)(void *context, const struct piece *piece);
    void *context;
    const struct leg *leg;
    const struct name_path *root;
};

/* A recursive span stays at one path, and so does all that is past the caps. */
const struct name_path *path_below(struct findings *findings, const struct name_path *parent,
                                   const struct name *name)
{
    const void *key[] = {parent, name};

    if (parent && (parent->name == name || parent->depth == MAX_PATH_DEPTH))
        return parent;

    struct name_path *path =
        table_get(&findings->paths, parent ? MAX_PATHS : SIZE_MAX, sizeof *path, key, sizeof key);
    if (!path)
        return parent;
    path->parent = parent;
    path->name = name;
    path->depth = parent ? parent->depth + 1 : 0;
    return path;
}

/* Only async spans add to it, so the receivers of flows are all directly below the instance. */
static const struct name_path *path_of_leg(struct traversal *traversal, uint32_t index, int removes)
{
    struct walk *walk = traversal->walk;
    struct leg *leg = &walk->legs[index];

    if (leg->path || leg->starter == NONE || removes == MAX_PATH_DEPTH)
        return leg->path ?: traversal->root;
    leg->path = path_of_leg(traversal, leg->starter, removes + 1);
    if (leg->kind == LEG_ASYNC)
        leg->path =
            path_below(walk->store->findings, leg->path, store_node(walk->store, leg->node).name);
    return leg->path;
}

static uint64_t take(uint64_t *left, uint64_t wanted)
{
    uint64_t taken = earlier(wanted, *left);

    *left -= taken;
    return taken;
}

static uint64_t part_of(uint64_t whole, uint64_t part, uint64_t total)
{
    return part >= total ? whole : (uint64_t)((unsigned __int128)whole * part / total);
}

/* Shares out `time` of a span's own, as all of its own time was spent. */
static void split_time(const struct traversal *traversal, const struct node *node, uint64_t time,
                       uint64_t own[TIME_STATES])
{
    uint64_t length = node->own_length, blocked = earlier(node->own[TIME_BLOCKED], length);

    /* What is missing from a leg that waited is its wait, which other legs stand for. */
    if (traversal->leg->has_waited) {
        uint64_t skipped = earlier(length - earlier(time, length), blocked);

        length -= skipped;
        blocked -= skipped;
    }

    uint64_t left = time;
    own[TIME_OVERHEAD] = take(&left, part_of(node->own[TIME_OVERHEAD], time, length));
    own[TIME_BLOCKED] = take(&left, part_of(blocked, time, length));
    own[TIME_RUNNABLE] = take(&left, part_of(node->own[TIME_RUNNABLE], time, length));
    own[TIME_CPU] = take(&left, part_of(node->own[TIME_CPU], time, length));
    /* Markers nudge times by nanoseconds, which is no reason to speak of an unknown state. */
    own[node->has_times && left <= LEAD_IN + time / 1000 ? TIME_CPU : TIME_UNKNOWN] += left;
    if (node->name->is_idle)
        own[TIME_IDLE] = take(&own[node->has_times ? TIME_BLOCKED : TIME_UNKNOWN], UINT64_MAX);
}

static bool is_child(const struct node *node, uint64_t group, uint32_t parent, uint64_t until)
{
    return node->group == group && node->parent == parent && node->begin < until;
}

void piece_each_detail(struct store *store, const struct piece *piece, enum detail_kind kind,
                       void (*visit)(void *context, const struct detail *detail), void *context)
{
    if (!piece->thread || !store->detail_count)
        return;

    uint64_t group = detail_group(kind, piece->thread->number);
    uint32_t next_child = piece->first_child;
    for (uint64_t from = piece->begin; from < piece->end;) {
        uint32_t at = store_first_detail(store, group, from);
        struct detail detail = store_detail(store, at);
        struct node child = {.begin = piece->end, .end = piece->end};

        if (detail.group != group || detail.begin >= piece->end)
            return;
        /* The children that end before that detail matter no more. */
        for (; piece->is_span && next_child < piece->node->after; from = later(from, child.end)) {
            child = store_node(store, next_child);
            next_child = child.after;
            if (child.end > detail.begin)
                break;
        }
        if (child.end <= from)
            child.begin = child.end = piece->end;

        uint64_t until = earlier(child.begin, piece->end);
        for (; detail.group == group && detail.begin < until; detail = store_detail(store, ++at)) {
            uint64_t length = detail.end - detail.begin;

            detail.begin = later(detail.begin, from);
            detail.end = earlier(detail.end, until);
            if (detail.begin >= detail.end)
                continue;
            detail.time = part_of(detail.time, detail.end - detail.begin, length);
            visit(context, &detail);
        }
        from = child.end;
    }
}

void piece_each_reason(struct store *store, const struct piece *piece, enum time_state state,
                       void (*visit)(void *context, const struct detail *detail), void *context)
{
    if (state == TIME_BLOCKED)
        piece_each_detail(store, piece, DETAIL_WAIT, visit, context);
    else if (state == TIME_RUNNABLE || state == TIME_THROTTLED)
        piece_each_detail(store, piece, DETAIL_STALL, visit, context);
    else if (state == TIME_CPU || (state == TIME_UNKNOWN && !piece->own[TIME_CPU]))
        piece_each_detail(store, piece, DETAIL_SAMPLE, visit, context);
}

static void move_throttled(void *context, const struct detail *detail)
{
    uint64_t *own = context;

    if (detail->blame.stall == STALL_THROTTLED)
        own[TIME_THROTTLED] += take(&own[TIME_RUNNABLE], detail->time);
}

static void split_runnable(struct store *store, struct piece *piece)
{
    if (store->has_throttling && piece->own[TIME_RUNNABLE])
        piece_each_detail(store, piece, DETAIL_STALL, move_throttled, piece->own);
}

static void visit_span(struct traversal *traversal, uint32_t index, const struct node *node,
                       struct piece outer)
{
    struct store *store = traversal->walk->store;
    struct piece piece = {.path = path_below(store->findings, outer.path, node->name),
                          .node = node,
                          .thread = node->thread,
                          .begin = later(node->begin, outer.begin),
                          .end = earlier(node->end, outer.end),
                          .depth = outer.depth,
                          .is_span = true};
    bool is_whole = piece.begin == node->begin && piece.end == node->end;
    uint32_t first = is_whole ? index + 1 : store_child_at(store, node->group, index, piece.begin);
    uint64_t time = is_whole ? node->own_length : piece.end - piece.begin;
    struct node child;

    if (piece.begin >= piece.end)
        return;
    for (uint32_t at = first; !is_whole && (child = store_node(store, at),
                                           is_child(&child, node->group, index, piece.end));
         at = child.after)
        take(&time, earlier(child.end, piece.end) - later(child.begin, piece.begin));
    piece.first_child = first;
    split_time(traversal, node, time, piece.own);
    split_runnable(store, &piece);
    traversal->visit(traversal->context, &piece);
    piece.depth++;
    for (uint32_t at = first; at < node->after && (child = store_node(store, at),
                                                  is_child(&child, node->group, index, piece.end));
         at = child.after)
        visit_span(traversal, at, &child, piece);
}

/* Time in which no thread is known to have worked for it. */
static enum time_state state_of_gap(const struct traversal *traversal)
{
    return traversal->walk->lacks_legs ? TIME_UNKNOWN : TIME_QUEUED;
}

static void visit_between(struct traversal *traversal, const struct node *around,
                          struct piece piece)
{
    if (piece.begin >= piece.end)
        return;
    if (around) {
        piece.thread = around->thread;
        split_time(traversal, around, piece.end - piece.begin, piece.own);
        split_runnable(traversal->walk->store, &piece);
    } else {
        piece.own[state_of_gap(traversal)] = piece.end - piece.begin;
    }
    traversal->visit(traversal->context, &piece);
}

/* The spans directly inside a leg, and the stretches between them, which are those of `around`. */
static void visit_inside(struct traversal *traversal, const struct node *around, struct piece whole)
{
    struct store *store = traversal->walk->store;
    const struct leg *leg = traversal->leg;
    uint64_t group = node_group(leg->thread, false);
    struct piece between = whole;
    struct node child;

    for (uint32_t at = store_child_at(store, group, leg->node, whole.begin);
         (child = store_node(store, at), is_child(&child, group, leg->node, whole.end));
         at = child.after) {
        between.end = child.begin;
        visit_between(traversal, around, between);
        visit_span(traversal, at, &child, whole);
        between.begin = later(between.begin, child.end);
    }
    between.end = whole.end;
    visit_between(traversal, around, between);
}

/* Chrome JSON has an async span's times, but not the visits in which they were spent. */
static uint64_t place_times(struct leg *leg, uint64_t time, uint64_t own[TIME_STATES])
{
    uint64_t total = 0, left = time;

    for (enum time_state state = 0; state < TIME_OVERHEAD; state++)
        total += leg->unplaced[state];
    for (enum time_state state = 0; state < TIME_OVERHEAD && total; state++)
        own[state] =
            take(&left, take(&leg->unplaced[state], part_of(leg->unplaced[state], time, total)));
    return left;
}

static void visit_queue(struct traversal *traversal, const struct stretch *stretch,
                        struct piece piece)
{
    struct leg *leg = &traversal->walk->legs[stretch->leg];
    struct node node = store_node(traversal->walk->store, leg->node);
    uint64_t time = piece.end - piece.begin;

    piece.from = stretch->sender;
    piece.to = stretch->receiver;
    if (stretch->is_flow) {
        piece.own[TIME_QUEUED] = time;
    } else {
        time = place_times(leg, time, piece.own);
        piece.node = stretch->leg ? &node : NULL;
        piece.own[node.name->is_idle            ? TIME_IDLE
                  : node.kind == NODE_SUSPENDED ? TIME_UNKNOWN
                                                : state_of_gap(traversal)] = time;
    }
    traversal->visit(traversal->context, &piece);
}

void pieces_visit(struct walk *walk, void (*visit)(void *context, const struct piece *piece),
                  void *context)
{
    struct store *store = walk->store;
    struct traversal traversal = {.walk = walk, .visit = visit, .context = context};

    if (walk->leg_count)
        traversal.root =
            path_below(store->findings, NULL, store_node(store, walk->legs[0].node).name);
    store->error = traversal.root ? store->error : -ENOMEM;
    for (size_t i = walk->stretch_count; i-- && traversal.root;) {
        const struct stretch *stretch = &walk->stretches[i];
        const struct leg *leg = traversal.leg = &walk->legs[stretch->leg];
        struct node node = store_node(store, leg->node);
        struct piece piece = {.path = path_of_leg(&traversal, stretch->leg, 0),
                              .begin = stretch->from,
                              .end = stretch->until};

        if (stretch->is_queue)
            visit_queue(&traversal, stretch, piece);
        else if (leg->kind != LEG_SPAN)
            visit_inside(&traversal, NULL, piece);
        else if (stretch->leg == 0 || node.kind == NODE_VISIT)
            visit_inside(&traversal, &node, piece);
        else
            visit_span(&traversal, leg->node, &node, piece);
    }
}
