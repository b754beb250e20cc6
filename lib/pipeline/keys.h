/* Finds out whether any span has the arguments that --by and --where name. */
#pragma once

#include "lib/model/filter.h"

#define MAX_WANTED_KEYS (MAX_SPLIT_KEYS + MAX_CONDITIONS)

/* Starts zeroed. */
struct key_search {
    struct text missing[MAX_WANTED_KEYS];
    size_t missing_count;
    struct table seen; /* the keys that spans do have, while one is missing */
};

/* Returns whether it needs to see the spans. */
bool key_search_start(struct key_search *search, const struct filter *filter);
struct sink key_search_sink(struct key_search *search);
/* Names a key that no span has, and the nearest ones. Empty if there is none. */
struct string key_search_complaint(const struct key_search *search);
void key_search_free(struct key_search *search);
