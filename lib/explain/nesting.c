/* Finishes a store: takes its sorted records, and links each thread's spans into a tree. */
#include "lib/base/sorter.h"
#include "lib/explain/state.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_NESTING (2 * MAX_DRAWN_DEPTH)

/* The spans around the one that is being stored. Each is written again once it is closed. */
struct open_nodes {
    struct {
        struct node node;
        uint32_t index;
    } open[MAX_NESTING];
    size_t depth;
};

static void close_nodes(struct store *store, struct open_nodes *nesting, const struct node *next)
{
    for (; nesting->depth; nesting->depth--) {
        struct node *top = &nesting->open[nesting->depth - 1].node;

        if (next && next->group == top->group && next->begin < top->end)
            return;
        top->after = store->node_count;
        paged_write(&store->nodes, nesting->open[nesting->depth - 1].index * sizeof *top, top,
                    sizeof *top);
    }
}

static void take_from_parent(struct node *parent, struct node *node)
{
    /* A visit may outlast the span that it began in. */
    node->end = earlier(node->end, parent->end);
    parent->own_length -= earlier(node->end - node->begin, parent->own_length);
    for (enum time_state state = 0; state < TIME_UNKNOWN; state++)
        parent->own[state] -= earlier(node->times[state], parent->own[state]);
}

/* A span belongs to the visit that it began in, even if it outlasts that. */
static void extend_visits(struct open_nodes *nesting, const struct node *node)
{
    for (size_t depth = nesting->depth; depth && node->kind == NODE_STACK; depth--) {
        struct node *visit = &nesting->open[depth - 1].node;

        if (visit->kind != NODE_VISIT || visit->end >= node->end)
            return;
        visit->own_length += depth == nesting->depth ? node->end - visit->end : 0;
        visit->end = node->end;
    }
}

static void place_node(struct store *store, struct open_nodes *nesting, struct node node)
{
    close_nodes(store, nesting, &node);

    __typeof__(&nesting->open[0]) parent =
        nesting->depth ? &nesting->open[nesting->depth - 1] : NULL;
    if (nesting->depth == COUNT_OF(nesting->open))
        return;
    if (node.kind < NODE_ASYNC) {
        extend_visits(nesting, &node);
        if (parent)
            take_from_parent(&parent->node, &node);
        node.parent = parent ? parent->index : NONE;
        node.own_length = node.end - node.begin;
        memcpy(node.own, node.times, sizeof node.own);
        nesting->open[nesting->depth].node = node;
        nesting->open[nesting->depth++].index = store->node_count;
    }
    paged_append(&store->nodes, &node, sizeof node);
    store->error = ++store->node_count == NONE ? -EFBIG : store->error;
}

void store_nest(void *state, UNUSED const struct report *report)
{
    struct store *store = state;
    struct open_nodes *nesting = calloc(1, sizeof *nesting);
    struct sorted record;
    int status = nesting ? 1 : -ENOMEM;

    while (status > 0 && !store_error(store) &&
           (status = sorter_next(store->sorter, &record)) > 0) {
        struct node node = {0};

        if (record.key.word[0] >= detail_group(0, 0)) {
            paged_append(&store->details, record.data, record.size);
            store->error = ++store->detail_count == NONE ? -EFBIG : store->error;
        } else if (record.key.word[0] >= link_group(0, 0)) {
            paged_append(&store->links, record.data, record.size);
            store->error = ++store->link_count == NONE ? -EFBIG : store->error;
        } else {
            memcpy(&node, record.data, record.size);
            place_node(store, nesting, node);
        }
    }
    if (nesting)
        close_nodes(store, nesting, NULL);
    store->error = store->error ?: status < 0 ? status : 0;
    free(nesting);
    sorter_free(store->sorter);
    store->sorter = NULL;
}
