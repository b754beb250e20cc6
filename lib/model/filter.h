/* What the user asked to leave out. */
#pragma once

#include "lib/base/text.h"

#include <sys/types.h>

struct words {
    const char **words;
    size_t count;
};

struct filter {
    struct words only, exclude; /* globs */
    /* These two thin out timelines, and leave statistics whole. */
    uint64_t min_duration;
    uint32_t depth; /* 0 for no limit */
    /* These choose a part of a saved trace: what overlaps the range, in those processes. */
    uint64_t from, until; /* from the start of the trace; an `until` of 0 is its end */
    const pid_t *pids;
    size_t pid_count; /* 0 for all */
};

bool filter_keeps(const struct filter *filter, struct text name, struct text group);
bool filter_keeps_pid(const struct filter *filter, uint32_t pid);
