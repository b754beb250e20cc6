/*
 * Finds the rows of --by from their values, and knows how exact each is.
 *
 * A value that loses its row may come back, and its new row then lacks what was pooled. So an array
 * holds, for each hash, the most that any value with that hash has had pooled. A new row takes that
 * as its error, and counts it towards staying, so a costly value cannot be pooled again and again.
 * This is the filtered space-saving algorithm.
 *
 * A key may have a new value in every span, so this has a hash table of its own: one that need not
 * visit a row's neighbours to add or remove it.
 */
#include "lib/stats/state.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define BUCKETS (1 << 17)
#define POOLED_CELLS (1 << 19)

/* Followed by its values. */
struct split_row {
    struct row row;
    struct split_row *next;
    uint64_t hash;
};

struct row *split_find(struct split_rows *split, const struct label *label, struct text values,
                       uint64_t *hash)
{
    /* By name and not by address, so that one trace always gives the same errors. */
    *hash = XXH3_64bits_withSeed(values.data, values.size, label->hash);
    for (struct split_row *found = split->buckets ? split->buckets[*hash % BUCKETS] : NULL; found;
         found = found->next) {
        if (found->hash == *hash && found->row.label == label &&
            text_equal(found->row.values, values))
            return &found->row;
    }
    return NULL;
}

static uint64_t *cell_of(const struct split_rows *split, uint64_t hash)
{
    return &split->pooled[(hash >> 32) % POOLED_CELLS];
}

bool split_admits(const struct split_rows *split, uint64_t hash, uint64_t cost)
{
    return !split->most_pooled || *cell_of(split, hash) + cost >= split->least_admitted;
}

struct row *split_add(struct split_rows *split, struct text values, uint64_t hash)
{
    split->buckets = split->buckets ? split->buckets : calloc(BUCKETS, sizeof(void *));
    split->pooled = split->pooled ? split->pooled : calloc(POOLED_CELLS, sizeof *split->pooled);

    /* Few sizes, so that a new row fits where an evicted one was. */
    struct split_row *added =
        split->buckets && split->pooled ? malloc(sizeof *added + (values.size | 31) + 1) : NULL;
    if (!added)
        return NULL;
    *added = (struct split_row){.row.error = split->most_pooled ? *cell_of(split, hash) : 0,
                                .next = split->buckets[hash % BUCKETS],
                                .hash = hash};
    added->row.values = text_copy(&(char *){(char *)(added + 1)}, values);
    split->buckets[hash % BUCKETS] = added;
    split->bytes += values.size;
    return &added->row;
}

static void raise_cell(struct split_rows *split, uint64_t hash, uint64_t pooled)
{
    *cell_of(split, hash) = later(*cell_of(split, hash), pooled);
    split->most_pooled = later(split->most_pooled, pooled);
}

void split_remove(struct split_rows *split, struct row *row, uint64_t cost)
{
    struct split_row *removed = (struct split_row *)row;
    struct split_row **link = &split->buckets[removed->hash % BUCKETS];

    while (*link != removed)
        link = &(*link)->next;
    *link = removed->next;
    split->bytes -= row->values.size;
    raise_cell(split, removed->hash, row->error + later(cost, 1));
}

void split_note_pooled(struct split_rows *split, uint64_t hash, uint64_t cost)
{
    if (split->pooled)
        raise_cell(split, hash, *cell_of(split, hash) + later(cost, 1));
}

void split_free(struct split_rows *split)
{
    free(split->buckets);
    free(split->pooled);
}
