/*
 * Who or what is behind a cause. The details in its time are followed to the end of their chains,
 * and summed like cells: the tail's mean less that of typical instances.
 *
 *   chains.c    one moment: what a thread waited for, what the holder of that did, and so on
 *   suspects.c  the sums of equal chains
 *   culprits.c  what the largest sums have in common
 *   blame.c     does so for each cause
 */
#pragma once

#include "lib/explain/state.h"

#define MAX_CHAIN 6

/* chains.c */

/* Each link is what the `by` of the one before it was doing. */
struct chain {
    size_t length;
    struct blame links[MAX_CHAIN];
};

/* Follows a detail from one moment in it. */
void chain_follow(struct store *store, struct chain *chain, const struct detail *detail,
                  uint64_t time);

/* suspects.c */

/* One chain, for one account. */
struct suspect {
    struct table_node node;
    double tail, typical; /* mean times */
    uint64_t tail_samples;
    size_t length;
    const struct blame *links;
};

struct suspects {
    struct suspect **list;
    size_t count;
};

/* Starts zeroed, but for `store`. */
struct suspect_sums {
    struct store *store;
    struct table accounts, suspects;
};

/* The account is any number. A weight below 0 is that of a typical instance. */
void suspects_add(struct suspect_sums *sums, uint64_t account, const struct piece *piece,
                  enum time_state state, double weight);
struct suspects suspects_of(const struct suspect_sums *sums, uint64_t account);
void suspects_free(struct suspect_sums *sums);

/* culprits.c */

/*
 * The largest culprit, and in `time` how much it accounts for. Those suspects then count no more.
 * Returns NULL if none is left.
 */
const struct culprit *culprit_take(struct store *store, struct suspects suspects, double *time);

/* blame.c: gives the causes their culprits, and splits those that have several. */
void causes_blame(struct evidence *evidence, struct walk *walk, struct explanation *explanation);
