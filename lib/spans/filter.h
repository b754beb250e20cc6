/* What the user asked to leave out. */
#ifndef LIB_SPANS_FILTER_H
#define LIB_SPANS_FILTER_H

#include "lib/base/text.h"

struct globs {
    const char **patterns;
    size_t count;
};

struct filter {
    struct globs only, exclude;
    /* These two thin out timelines, and leave statistics whole. */
    uint64_t min_duration;
    uint32_t depth; /* 0 for no limit */
};

bool filter_keeps(const struct filter *filter, struct text name, struct text group);

#endif
