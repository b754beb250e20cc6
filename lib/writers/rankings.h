/* The slowest spans with their arguments: of the whole trace, and of each name. */
#ifndef LIB_WRITERS_RANKINGS_H
#define LIB_WRITERS_RANKINGS_H

#include "lib/base/table.h"
#include "lib/sink.h"

struct kept_span {
    struct text name, group;
    uint64_t begin, duration, self;
    uint32_t pid, tid;
    uint32_t argument_count, left_out;
    struct argument arguments[]; /* as timelines show them; the strings follow */
};

struct ranking {
    struct table_node node;
    struct kept_span *spans[MAX_SLOWEST]; /* slowest first, and then NULL */
};

/* Starts zeroed. */
struct rankings {
    struct ranking overall;
    struct table by_name; /* the first 1,000 names only */
};

/* Takes a complete span. Fails only for lack of memory. */
bool rankings_add(struct rankings *rankings, const struct span *span);
/* May be NULL. */
const struct ranking *rankings_of(const struct rankings *rankings, const struct row *row);
void rankings_free(struct rankings *rankings);

#endif
