/* A hash table of nodes that callers embed, first, in their own structs. Keeps insertion order. */
#pragma once

#include "lib/base/text.h"

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct table_node {
    UT_hash_handle hh;
};

/* Starts zeroed, and must not move while it holds nodes. */
struct table {
    struct table_node *first;
};

void *table_find(const struct table *table, const void *key, size_t size);
/* The key must live as long as the node. Fails only for lack of memory. */
bool table_add(struct table *table, void *node, const void *key, size_t size);
/* Adds a zeroed node of `size` bytes, with a copy of its key right after, or returns NULL. */
void *table_add_new(struct table *table, size_t size, const void *key, size_t key_size);
/* Finds the node, or else adds one as table_add_new() does if the table has fewer than `limit`. */
void *table_get(struct table *table, size_t limit, size_t size, const void *key, size_t key_size);
/* As table_add_new(), in place of any node with that key, or else at `limit` of the oldest. */
void *table_put(struct table *table, size_t limit, size_t size, const void *key, size_t key_size);
void table_remove(struct table *table, void *node);
/* Removes the node, and passes it to free(). Takes NULL too. */
void table_delete(struct table *table, void *node);
size_t table_count(const struct table *table);
/* Empties the table, and passes each node to free(). */
void table_free(struct table *table);

/* Spreads keys over a direct-mapped cache of 2^bits entries. */
static inline size_t cache_index(uint64_t key, int bits)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}

static inline struct text table_key(const void *node)
{
    const UT_hash_handle *handle = &((const struct table_node *)node)->hh;

    return (struct text){handle->key, handle->keylen};
}

static inline void *table_oldest(const struct table *table)
{
    return table->first;
}

static inline void *table_next(const void *node)
{
    return node ? ((const struct table_node *)node)->hh.next : NULL;
}

/* The body may remove the current item. */
#define TABLE_EACH(table, type, item)                                             \
    for (type *item = table_oldest(table), *next_##item = table_next(item); item; \
         item = next_##item, next_##item = table_next(item))
