#include "lib/base/table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Traced programs choose the keys; a seed that they cannot know stops forced collisions. */
static unsigned hash(const struct table *table, const void *key, size_t size)
{
    return (unsigned)XXH3_64bits_withSeed(key, size, (uintptr_t)table);
}

NOINLINE void *table_find(const struct table *table, const void *key, size_t size)
{
    struct table_node *node = NULL;
    unsigned code = hash(table, key, size);

    HASH_FIND_BYHASHVALUE(hh, table->first, key, size, code, node);
    return node;
}

bool table_add(struct table *table, void *node, const void *key, size_t size)
{
    struct table_node *added = node;
    unsigned code = hash(table, key, size);

    HASH_ADD_KEYPTR_BYHASHVALUE(hh, table->first, key, size, code, added);
    return added->hh.tbl != NULL;
}

void *table_add_new(struct table *table, size_t size, const void *key, size_t key_size)
{
    char *node = calloc(1, size + key_size);

    if (node) {
        memcpy(node + size, key, key_size);
        if (table_add(table, node, node + size, key_size))
            return node;
    }
    free(node);
    return NULL;
}

void *table_get(struct table *table, size_t limit, size_t size, const void *key, size_t key_size)
{
    void *node = table_find(table, key, key_size);

    return node || table_count(table) >= limit ? node : table_add_new(table, size, key, key_size);
}

void *table_put(struct table *table, size_t limit, size_t size, const void *key, size_t key_size)
{
    table_delete(table, table_find(table, key, key_size));
    if (table_count(table) >= limit)
        table_delete(table, table_oldest(table));
    return table_add_new(table, size, key, key_size);
}

void table_delete(struct table *table, void *node)
{
    if (node)
        table_remove(table, node);
    free(node);
}

void table_remove(struct table *table, void *node)
{
    struct table_node *removed = node;

    HASH_DELETE(hh, table->first, removed);
}

size_t table_count(const struct table *table)
{
    return HASH_COUNT(table->first);
}

void table_free(struct table *table)
{
    struct table_node *node = table->first;

    HASH_CLEAR(hh, table->first);
    while (node) {
        struct table_node *next = node->hh.next;
        free(node);
        node = next;
    }
}
