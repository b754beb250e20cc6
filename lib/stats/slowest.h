/* The slowest of some spans, with copies of all that may explain them. */
#ifndef LIB_STATS_SLOWEST_H
#define LIB_STATS_SLOWEST_H

#include "lib/model/sink.h"

/* Starts zeroed. */
struct ranking {
    struct slow_span spans[MAX_SLOWEST]; /* slowest first */
    size_t count;
    uint64_t slow_enough; /* to be among them */
};

/* The span must last at least `slow_enough`. `row` is only kept, so may be NULL. */
void slowest_add(struct ranking *ranking, const struct row *row, const struct span *span);
/* Returns their count. The copies share their details with the rankings. */
size_t slowest_merge(const struct ranking *first, const struct ranking *second,
                     struct slow_span list[2 * MAX_SLOWEST]);
void slowest_free(struct ranking *ranking);

#endif
