/* Sums a sample's time by path and state, and notes its arguments and threads. */
#include "lib/explain/state.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_CELLS 32768
#define MAX_SHARES ((size_t)1 << 20)
#define MAX_FACTS 32 /* of one sample; those of its longest spans are kept */

struct gathering {
    struct evidence *evidence;
    struct span_sample *sample;
    struct cell *touched;
    uint64_t idle;
    size_t first_fact;
    uint64_t shortest; /* span that has a fact, once there are MAX_FACTS */
    const struct named_thread *last_thread;
};

static struct cell *get_cell(struct evidence *evidence, const struct tail_cause *key, size_t limit)
{
    const uintptr_t words[] = {(uintptr_t)key->path, (uintptr_t)key->from, (uintptr_t)key->to,
                               key->state};

    return table_get(&evidence->cells, limit, sizeof(struct cell), words, sizeof words);
}

struct cell *evidence_cell(struct evidence *evidence, const struct tail_cause *key)
{
    struct cell *cell = get_cell(evidence, key, SIZE_MAX);

    if (!cell)
        evidence->store->error = -ENOMEM;
    else if (!cell->cause.path)
        cell->cause = (struct tail_cause){key->path, key->from, key->to, .state = key->state};
    return cell;
}

static struct tail_cause key_of(const struct piece *piece, enum time_state state, bool is_pooled)
{
    struct tail_cause key = {piece->path, .state = state};

    /* Our overhead is no span's fault, and a quota runs out in whichever happens to be open. */
    is_pooled |= state == TIME_OVERHEAD || state == TIME_THROTTLED;
    while (is_pooled && key.path->parent)
        key.path = key.path->parent;
    if (state == TIME_QUEUED && !is_pooled) {
        key.from = piece->from;
        key.to = piece->to;
    }
    return key;
}

struct cell *evidence_find_cell(struct evidence *evidence, const struct piece *piece,
                                enum time_state state)
{
    struct tail_cause key = key_of(piece, state, false);

    return get_cell(evidence, &key, 0);
}

static void add_time(struct gathering *gathering, const struct piece *piece, enum time_state state)
{
    struct evidence *evidence = gathering->evidence;
    struct tail_cause key =
        key_of(piece, state,
               table_count(&evidence->cells) >= MAX_CELLS || evidence->share_count >= MAX_SHARES);
    struct cell *cell = evidence_cell(evidence, &key);

    if (!cell)
        return;
    if (!cell->time) {
        cell->next_touched = gathering->touched;
        gathering->touched = cell;
    }
    cell->time += piece->own[state];
    cell->spans += piece->is_span && key.path == piece->path;
}

static void add_fact(struct gathering *gathering, struct sample_fact fact)
{
    struct evidence *evidence = gathering->evidence;
    struct sample_fact *place = NULL;

    fact.sample = gathering->sample->number;
    for (size_t i = gathering->first_fact; i < evidence->fact_count; i++) {
        struct sample_fact *known = &evidence->facts[i];

        if (known->kind == fact.kind && known->span == fact.span && known->key == fact.key &&
            known->value == fact.value) {
            known->time = later(known->time, fact.time);
            return;
        }
        place = !place || known->time < place->time ? known : place;
    }
    if (!place || evidence->fact_count - gathering->first_fact < MAX_FACTS)
        place = ARRAY_PUSH(evidence->facts, evidence->fact_count);
    else if ((gathering->shortest = place->time) >= fact.time)
        return;
    if (place)
        *place = fact;
    else
        evidence->store->error = -ENOMEM;
}

/* These follow from a span's being slow. Chrome JSON has them among the arguments. */
static bool is_measurement(struct text key)
{
    EACH_MEASUREMENT (~0U, which) {
        if (text_equal(key, text_of(measurement_types[which].key)))
            return true;
    }
    return text_equal(key, OVERHEAD_KEY) || text_equal(key, LOCATION_KEY);
}

static void add_arguments(struct gathering *gathering, const struct node *node, uint64_t time)
{
    struct sample_fact fact = {.span = node->name, .stored = node->arguments, .time = time};
    char string[TEXT_MAX_BYTES];
    struct value value;
    uint64_t next = node->arguments;

    for (; (fact.key = store_argument(gathering->evidence->store, &next, &value, string));
         fact.stored = next) {
        fact.is_number = value.type != VALUE_STRING;
        fact.value = !fact.is_number           ? (long double)XXH3_64bits(string, value.string.size)
                     : value.type == VALUE_INT ? (long double)value.integer
                                               : value.real;
        /* An async span's first argument is its key. */
        if (!(node->kind == NODE_ASYNC && fact.stored == node->arguments) &&
            !is_measurement(fact.key->text) && isfinite(fact.value))
            add_fact(gathering, fact);
    }
}

static void add_thread(struct gathering *gathering, const struct named_thread *thread,
                       uint64_t time)
{
    if (thread == gathering->last_thread)
        return;
    gathering->last_thread = thread;
    add_fact(gathering, (struct sample_fact){thread->number, .thread = thread, .time = time,
                                             .kind = MARK_THREAD});
    add_fact(gathering, (struct sample_fact){thread->pid, .thread = thread, .time = time,
                                             .kind = MARK_PROCESS});
}

static void add_piece(void *context, const struct piece *piece)
{
    struct gathering *gathering = context;
    uint64_t time = piece->end - piece->begin;

    gathering->idle += piece->own[TIME_IDLE];
    for (enum time_state state = 0; state < TIME_IDLE; state++) {
        if (piece->own[state])
            add_time(gathering, piece, state);
    }
    if (piece->node && piece->node->arguments && time > gathering->shortest)
        add_arguments(gathering, piece->node, time);
}

void evidence_add(struct evidence *evidence, struct walk *walk, struct span_sample *sample)
{
    struct store *store = evidence->store;
    struct node root = store_node(store, sample->node);
    struct gathering gathering = {evidence, sample, .first_fact = evidence->fact_count};

    add_arguments(&gathering, &root, UINT64_MAX);
    add_thread(&gathering, root.thread, UINT64_MAX);
    /* Of all legs, since a thread that is only sometimes the last to finish is always there. */
    for (size_t i = 1; i < walk->leg_count; i++)
        add_thread(&gathering, walk->legs[i].thread, walk->legs[i].until - walk->legs[i].from);
    pieces_visit(walk, add_piece, &gathering);
    sample->pick.busy = sample->pick.duration - earlier(gathering.idle, sample->pick.duration);
    sample->first_share = evidence->share_count;
    for (struct cell *cell = gathering.touched; cell; cell = cell->next_touched) {
        struct cell_share *share = ARRAY_PUSH(evidence->shares, evidence->share_count);

        if (share)
            *share = (struct cell_share){cell, cell->time, cell->spans};
        else
            store->error = -ENOMEM;
        cell->time = cell->spans = 0;
    }
    sample->share_count = evidence->share_count - sample->first_share;
}

void evidence_trim(struct evidence *evidence)
{
    free(evidence->shares);
    free(evidence->facts);
    table_free(&evidence->cells);
    *evidence = (struct evidence){evidence->store, .samples = evidence->samples};
}

void evidence_free(struct evidence *evidence)
{
    evidence_trim(evidence);
    free(evidence->samples.list);
}
