/* Finds out whether any span has the keys and the name that --by, --where and --only ask for. */
#pragma once

#include "lib/model/filter.h"

#define MAX_WANTED_KEYS (MAX_SPLIT_KEYS + MAX_CONDITIONS)

/* Starts zeroed. */
struct key_search {
    struct text missing[MAX_WANTED_KEYS];
    size_t missing_count;
    struct table seen;        /* the keys that spans do have, while one is missing */
    struct text missing_name; /* absent once a span has it */
    struct table names;
};

/* Returns whether it needs to see the spans. */
bool key_search_start(struct key_search *search, const struct filter *filter);
struct sink key_search_sink(struct key_search *search);
/* Names a key that no span has, and the nearest ones. Empty if there is none. */
struct string key_search_complaint(const struct key_search *search);
/* The same for a name. */
struct string key_search_unknown_name(const struct key_search *search);
void key_search_free(struct key_search *search);
