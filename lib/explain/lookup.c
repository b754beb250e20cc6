/* Finds things in a finished store. */
#include "lib/explain/state.h"

#include <errno.h>
#include <stdlib.h>

/* After an error the store reads as empty, so that no walk follows the links of a zeroed node. */
struct node store_node(struct store *store, uint32_t index)
{
    struct node node = {0};

    if (index < store->node_count)
        paged_read(&store->nodes, index * sizeof node, &node, sizeof node);
    if (!node.group)
        node = (struct node){.name = &store->spare_name,
                             .thread = store->last_thread,
                             .parent = NONE,
                             .after = NONE};
    return node;
}

struct link store_link(struct store *store, uint32_t index)
{
    struct link link = {0};

    if (index < store->link_count)
        paged_read(&store->links, index * sizeof link, &link, sizeof link);
    return link;
}

static uint32_t search(struct paged *items, size_t size, uint32_t count, struct position wanted)
{
    uint32_t low = 0;

    while (low < count) {
        uint32_t middle = low + (count - low) / 2;
        struct position at;

        paged_read(items, middle * size, &at, sizeof at);
        if (at.group < wanted.group || (at.group == wanted.group && at.time < wanted.time))
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

uint32_t store_first_node(struct store *store, uint64_t group, uint64_t time)
{
    return search(&store->nodes, sizeof(struct node), store->node_count,
                  (struct position){group, time});
}

uint32_t store_first_link(struct store *store, uint64_t group, uint64_t time)
{
    return search(&store->links, sizeof(struct link), store->link_count,
                  (struct position){group, time});
}

struct detail store_detail(struct store *store, uint32_t index)
{
    struct detail detail = {0};

    if (index < store->detail_count)
        paged_read(&store->details, index * sizeof detail, &detail, sizeof detail);
    return detail;
}

uint32_t store_first_detail(struct store *store, uint64_t group, uint64_t time)
{
    uint32_t next = search(&store->details, sizeof(struct detail), store->detail_count,
                           (struct position){group, time});
    struct detail before = store_detail(store, next - 1);

    return next - (before.group == group && before.end > time);
}

uint32_t store_find_pick(struct store *store, const struct pick *pick, const struct name *name)
{
    const uint32_t key[] = {pick->pid, pick->tid};
    const struct named_thread *thread = table_find(&store->findings->threads, key, sizeof key);
    uint64_t end = pick->begin + pick->duration, least_error = UINT64_MAX;
    uint32_t found = NONE;

    for (int is_async = 0; thread && is_async < 2; is_async++) {
        uint64_t group = node_group(thread, is_async);

        for (uint32_t at = store_first_node(store, group, pick->begin); least_error; at++) {
            struct node node = store_node(store, at);
            uint64_t error = later(node.end, end) - earlier(node.end, end);

            if (node.group != group || node.begin != pick->begin)
                break;
            if (node.name == name && node.kind != NODE_VISIT && error < least_error) {
                found = at;
                least_error = error;
            }
        }
    }
    return found;
}

bool store_has_losses(const struct store *store, uint64_t time)
{
    size_t low = 0, high = store->window_count;

    while (high - low > 1) {
        size_t middle = (low + high) / 2;

        *(store->windows[middle].begin <= time ? &low : &high) = middle;
    }
    return store->lacks_threads || store->windows[low].has_losses;
}

struct thread_segment store_segment(struct store *store, uint64_t group, uint64_t time)
{
    uint32_t next = store_first_node(store, group, time + 1);
    struct node node = store_node(store, next);
    struct thread_segment segment = {next - 1, 0, node.group == group ? node.begin : UINT64_MAX};

    for (; (node = store_node(store, segment.node)).group == group; segment.node = node.parent) {
        if (node.end > time)
            return (struct thread_segment){segment.node, later(segment.begin, node.begin),
                                           earlier(segment.end, node.end)};
        segment.begin = node.end;
    }
    segment.node = NONE;
    return segment;
}

uint32_t store_child_at(struct store *store, uint64_t group, uint32_t parent, uint64_t time)
{
    uint32_t next = store_first_node(store, group, time + 1);
    struct node node;

    if (parent != NONE && next <= parent + 1)
        return parent + 1;
    for (uint32_t at = next - 1; at != parent && (node = store_node(store, at)).group == group;
         at = node.parent) {
        if (node.parent == parent)
            return node.end > time ? at : node.after;
    }
    return next;
}

const struct name *store_argument(struct store *store, uint64_t *at, struct value *value,
                                  char string[TEXT_MAX_BYTES])
{
    struct stored_argument stored = {0};

    if (*at)
        paged_read(&store->arguments, *at - 1, &stored, sizeof stored);
    if (!stored.key)
        return NULL;
    *at += sizeof stored;
    *value = (struct value){stored.type, .integer = (int64_t)stored.bits};
    if (stored.type == VALUE_STRING) {
        paged_read(&store->arguments, *at - 1, string, stored.bits);
        value->string = (struct text){string, stored.bits};
        *at += stored.bits;
    }
    return stored.key;
}

struct argument *store_copy_arguments(struct store *store, uint64_t at)
{
    char string[TEXT_MAX_BYTES];
    struct value value;
    size_t count = 0;
    uint64_t end = at;

    while (store_argument(store, &end, &value, string))
        count++;

    struct argument *list = count ? calloc(1, count * sizeof *list + end - at) : NULL;
    store->error = count && !list ? -ENOMEM : store->error;

    char *cursor = list ? (char *)(list + count) : NULL;
    for (size_t i = 0; list && i < count; i++) {
        const struct name *key = store_argument(store, &at, &list[i].value, string);

        list[i].key = key ? key->text : TEXT("");
        list[i].next = i + 1 < count ? &list[i + 1] : NULL;
        if (list[i].value.type == VALUE_STRING)
            list[i].value.string = text_copy(&cursor, list[i].value.string);
    }
    return list;
}
