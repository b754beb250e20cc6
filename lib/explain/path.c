/*
 * Finds an instance's critical path, from its end backwards. At each moment it asks what the
 * present leg last waited for, and goes on from there, so that parallel work counts once.
 *
 * An async span waits for whatever ends last. A thread waited for a leg if it did nothing else
 * until that ended or answered, and went on right after. Work that was only started and left to
 * run does not end so neatly, but for a coincidence. So all samples first vote on whether the
 * one name waits for the other, and the verdict then holds for slow and typical ones alike.
 */
#include "lib/explain/state.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_VOTED_PAIRS 65536
#define MAX_TRIED 256 /* joins, at one step back */

/* The latest first, and at a tie a flow, which says more than an end. */
static int compare_joins(const void *left, const void *right)
{
    const struct join *a = left, *b = right;

    if (a->left != b->left)
        return a->left < b->left ? 1 : -1;
    if ((a->receiver == NONE) != (b->receiver == NONE))
        return a->receiver == NONE ? 1 : -1;
    return (a->leg > b->leg) - (a->leg < b->leg);
}

static void add_stretch(struct walk *walk, struct stretch stretch)
{
    struct stretch *added =
        stretch.from < stretch.until ? ARRAY_PUSH(walk->stretches, walk->stretch_count) : &stretch;

    if (added)
        *added = stretch;
    else
        walk->store->error = -ENOMEM;
}

/* When the waiter set off the chain of work that leads to the leg. */
static uint64_t start_of_chain(const struct walk *walk, uint32_t leg, uint32_t waiter)
{
    for (int i = 0; i < MAX_TRIED && walk->legs[leg].starter != waiter; i++) {
        if (walk->legs[leg].starter == NONE)
            return walk->legs[waiter].from;
        leg = walk->legs[leg].starter;
    }
    return walk->legs[leg].started;
}

/* What a thread was doing at one moment. */
struct pause {
    const struct name *name;
    uint64_t begin, end;
    bool is_unoccupied; /* it was in no span of the instance */
    bool is_idle, has_times;
    uint64_t on_cpu, off_cpu; /* in all of the span around it */
};

static struct pause pause_at(struct walk *walk, const struct leg *leg, uint64_t time,
                             uint64_t since, uint64_t until)
{
    struct thread_segment segment =
        store_segment(walk->store, node_group(leg->thread, false), time);
    struct node node = store_node(walk->store, segment.node);
    uint64_t on_cpu = node.own[TIME_CPU] + node.own[TIME_RUNNABLE];

    return (struct pause){node.name,
                          later(segment.begin, since),
                          earlier(segment.end, until),
                          leg->kind != LEG_SPAN && segment.node == leg->node,
                          node.name->is_idle && leg == walk->legs,
                          node.has_times,
                          on_cpu,
                          node.own_length - earlier(on_cpu, node.own_length)};
}

/* Whether spans of one name wait for the legs of another that send nothing back. */
struct wait_votes {
    struct table_node node;
    double lead; /* of the votes for it; a leg's vote is the square of its length */
    double strongest;
    const struct name *waits_in; /* by the strongest vote */
};

static struct wait_votes *votes_of(struct walk *walk, uint32_t waiter, uint32_t leg)
{
    const struct name *key[] = {store_node(walk->store, walk->legs[waiter].node).name,
                                store_node(walk->store, walk->legs[leg].node).name};

    return table_get(&walk->votes, MAX_VOTED_PAIRS, sizeof(struct wait_votes), key, sizeof key);
}

/*
 * Returns when the waiter went on, or 0. In a span named `usual` it is known to wait for such legs,
 * and may do other work after.
 */
static uint64_t find_resumption(struct walk *walk, const struct leg *waiter, uint64_t start,
                                uint64_t end, uint64_t now, const struct name **usual)
{
    /* The waiter may go on a little before the leg has ended, so look there too. */
    for (int early = 0; early < 2 && start < end; early++) {
        uint64_t time = earlier(end - 1 - early * (end - start - 1) / 8, now - 1);
        struct pause pause = pause_at(walk, waiter, time, start, now);
        uint64_t until = earlier(end, pause.end);
        uint64_t waited = until - earlier(pause.begin, until);
        uint64_t allowed = pause.name == *usual ? (end > until ? waited : UINT64_MAX)
                           : !pause.has_times   ? waited / 8
                           : end > until        ? waited / 4
                                                : waited / 16 + pause.on_cpu;

        if ((pause.is_unoccupied && end <= pause.end) ||
            (waited && waited >= (end - start) / 16 && later(end, pause.end) - until <= allowed &&
             !pause.is_idle && (!pause.has_times || pause.off_cpu >= waited / 2))) {
            *usual = pause.name;
            return until;
        }
    }
    return 0;
}

/* For a leg that ends with no flow back. Returns when the waiter went on, or 0. */
static uint64_t judge_end(struct walk *walk, uint32_t waiter, struct join *join, uint64_t now)
{
    const struct leg *leg = &walk->legs[waiter];
    uint64_t start = later(start_of_chain(walk, join->leg, waiter), leg->from);
    uint64_t end = later(walk->legs[join->leg].end, start);
    struct wait_votes *votes = votes_of(walk, waiter, join->leg);
    const struct name *waits_in = votes && !walk->is_learning ? votes->waits_in : NULL;
    uint64_t resumed = find_resumption(walk, leg, start, end, now, &waits_in);
    double vote = (double)(end - start) * (double)(end - start);

    if (!votes || !walk->is_learning)
        return votes && votes->lead < 0 ? 0 : resumed;
    /* One that ran beside the leg that was waited for says nothing. */
    if (!join->has_voted && (join->left <= now || now == leg->until))
        votes->lead += resumed ? vote : -vote;
    join->has_voted = true;
    if (resumed && vote > votes->strongest) {
        votes->strongest = vote;
        votes->waits_in = waits_in;
    }
    return resumed;
}

/* A message that lay ready while the receiver did other work has not held it up. */
static bool awaits_flow(struct walk *walk, uint32_t waiter, const struct join *join, uint64_t now)
{
    const struct leg *leg = &walk->legs[waiter];
    uint64_t start = later(start_of_chain(walk, join->leg, waiter), leg->from);
    uint64_t arrived = earlier(join->arrived, now);
    struct pause pause = pause_at(walk, leg, join->left - 1, earlier(start, join->left), arrived);

    /* A receiver may begin a span of its own for the wait just after a quick sender has sent. */
    if (pause.end < arrived) {
        struct pause later_pause = pause_at(walk, leg, (join->left + arrived) / 2, start, arrived);

        if (later_pause.begin - earlier(join->left, later_pause.begin) <= (arrived - start) / 16 &&
            later_pause.end > pause.end)
            pause = later_pause;
    }

    uint64_t waited = pause.end - earlier(pause.begin, pause.end);
    return !pause.is_idle && arrived - pause.end <= waited / 4 &&
           (!pause.has_times || pause.off_cpu >= waited / 2 || arrived - join->left <= waited / 8);
}

/* Returns when the waiter went on after the join, or 0 if it did not wait for that. */
static uint64_t judge(struct walk *walk, uint32_t waiter, struct join *join, uint64_t now)
{
    const struct leg *leg = &walk->legs[waiter], *other = &walk->legs[join->leg];

    if (join->leg == waiter || other->from >= now)
        return 0;
    if (join->receiver != NONE) {
        if (join->receiver != waiter || join->left > now)
            return 0;
        if (join->left <= leg->from)
            return waiter ? leg->from : 0;
        return awaits_flow(walk, waiter, join, now) ? earlier(join->arrived, now) : 0;
    }
    if (join->left <= leg->from || !leg_descends(walk, join->leg, waiter))
        return 0;
    if (leg->kind != LEG_ASYNC)
        return judge_end(walk, waiter, join, now);
    /* Its own visits and children count even where they overlap, but not what they set off. */
    bool is_own = other->starter == waiter && !other->came_by_flow;
    return is_own || other->end <= now + (now - other->from) / 4 ? earlier(other->until, now) : 0;
}

static const struct name *name_at(struct walk *walk, uint32_t index, uint64_t time)
{
    const struct leg *leg = &walk->legs[index];
    struct node node = store_node(
        walk->store, store_segment(walk->store, node_group(leg->thread, false), time).node);

    return node.group && node.kind != NODE_VISIT ? node.name : NULL;
}

static const struct name *name_of_leg(struct walk *walk, uint32_t index)
{
    struct node node = store_node(walk->store, walk->legs[index].node);

    return walk->legs[index].kind == LEG_SPAN && node.kind == NODE_STACK ? node.name : NULL;
}

struct path_cursor {
    uint32_t leg;
    uint64_t time;
    const struct name *next; /* the span that the path goes on with at that time, or NULL */
    size_t first_join;       /* those before it are too late */
};

/* Where nothing says which thread ended an async span, a leg that outlasts it may have. */
static struct join *find_finisher(struct walk *walk, const struct path_cursor *at,
                                  const struct join *best)
{
    const struct leg *leg = &walk->legs[at->leg];

    if (leg->kind != LEG_ASYNC || at->time != leg->until ||
        store_node(walk->store, leg->node).end_thread)
        return NULL;
    for (size_t i = at->first_join; i < earlier(walk->join_count, at->first_join + MAX_TRIED);
         i++) {
        struct join *join = &walk->joins[i];

        if (join->leg != NONE && join->receiver == NONE && join->left >= at->time &&
            walk->legs[join->leg].from < at->time && join->leg != at->leg &&
            (!best || walk->legs[join->leg].from >= best->left) &&
            leg_descends(walk, join->leg, at->leg))
            return join;
    }
    return NULL;
}

static bool is_spent(const struct walk *walk, const struct join *join, uint64_t now)
{
    return join->leg == NONE || walk->legs[join->leg].from >= now ||
           (join->receiver != NONE && join->left > now);
}

static struct join *find_join(struct walk *walk, struct path_cursor *at, uint64_t *resumed)
{
    struct join *found = NULL;
    size_t tried = 0;

    while (at->first_join < walk->join_count &&
           is_spent(walk, &walk->joins[at->first_join], at->time))
        at->first_join++;
    for (size_t i = at->first_join; i < walk->join_count && tried < MAX_TRIED; i++) {
        struct join *join = &walk->joins[i];

        if (is_spent(walk, join, at->time))
            continue;
        tried++;

        uint64_t time = found && join->receiver == NONE ? 0 : judge(walk, at->leg, join, at->time);
        /* A flow back is better evidence than the end of the leg that sent it. */
        if (time && (!found || join->leg == found->leg)) {
            found = join;
            *resumed = time;
        }
        if (found && (found->receiver != NONE || join->left < walk->legs[found->leg].from ||
                      walk->legs[at->leg].kind == LEG_ASYNC))
            break;
    }

    struct join *finisher = find_finisher(walk, at, found);
    *resumed = finisher ? at->time : *resumed;
    return finisher ?: found;
}

static void add_work(struct walk *walk, const struct path_cursor *at, uint64_t from,
                     const struct name *before)
{
    bool is_queue = walk->legs[at->leg].kind == LEG_ASYNC;

    add_stretch(walk, (struct stretch){at->leg, from, at->time, is_queue, false,
                                       is_queue ? before : NULL, is_queue ? at->next : NULL});
}

static void add_queue(struct walk *walk, struct path_cursor *at, uint32_t sender, uint64_t sent)
{
    const struct leg *leg = &walk->legs[at->leg];
    const struct name *receiver =
        at->time > leg->from ? name_at(walk, at->leg, at->time - 1) : name_of_leg(walk, at->leg);

    add_stretch(walk, (struct stretch){sender, sent, at->time, true, true,
                                       name_at(walk, sender, sent), receiver});
    at->next = NULL;
    at->leg = sender;
    at->time = sent;
}

/* Returns false at the instance's begin. */
static bool step_back(struct walk *walk, struct path_cursor *at)
{
    struct leg *leg = &walk->legs[at->leg];
    uint64_t resumed = leg->from;
    struct join *join = find_join(walk, at, &resumed);

    resumed = earlier(later(resumed, leg->from), at->time);
    add_work(walk, at, resumed, join ? name_of_leg(walk, join->leg) : NULL);
    leg->has_waited |= join && resumed > leg->from;
    at->time = resumed;
    if (join) {
        uint32_t next = join->leg;

        join->leg = NONE;
        at->next = NULL;
        if (join->receiver == NONE)
            at->leg = next;
        else
            add_queue(walk, at, next, earlier(join->left, resumed));
        return true;
    }
    if (leg->starter == NONE)
        return false;
    if (leg->came_by_flow) {
        add_queue(walk, at, leg->starter, earlier(leg->started, at->time));
    } else {
        at->next = name_of_leg(walk, at->leg);
        at->leg = leg->starter;
    }
    return true;
}

void path_find(struct walk *walk)
{
    struct path_cursor at = {.time = walk->leg_count ? walk->legs[0].until : 0};

    if (walk->join_count)
        qsort(walk->joins, walk->join_count, sizeof *walk->joins, compare_joins);
    while (walk->leg_count && step_back(walk, &at))
        continue;
}
