/* The keys that --by and --where name, and what a span has for each. */
#pragma once

#include "lib/model/sink.h"

#define MAX_SPLIT_KEYS 4
#define MAX_CONDITIONS 16

enum key_kind {
    QUERY_ARGUMENT, /* an async span's `id` or `key` too */
    QUERY_TEXT,
    QUERY_THREAD,
    QUERY_PROCESS,
    QUERY_CGROUP,
    QUERY_PARENT,
    QUERY_NAME,
    QUERY_DURATION,
};

struct query_key {
    enum key_kind kind;
    struct text name; /* without the "args." that makes any word an argument's */
};

/* The key borrows the word. */
struct query_key query_key_of(struct text word);

enum relation {
    RELATION_MATCHES,
    RELATION_DIFFERS,
    RELATION_ABOVE,
    RELATION_AT_LEAST,
    RELATION_BELOW,
    RELATION_AT_MOST,
};

/* Such as 'duration>5ms'. */
struct condition {
    const char *source;
    struct query_key key;
    enum relation relation;
    struct text glob;  /* for the first two relations */
    long double bound; /* the same as a number, or NaN; it holds any 64-bit integer exactly */
};

/* Returns NULL, or what is wrong at offset `*at` and how to mend it. It borrows `source`. */
const char *condition_parse(struct condition *condition, const char *source, size_t *at);

struct conditions {
    struct condition list[MAX_CONDITIONS];
    size_t count;
};

/* A span that lacks a key meets no condition on it. An open one is judged by what it has so far. */
bool conditions_hold(const struct conditions *conditions, const struct span *span, bool is_open);
bool conditions_allow_name(const struct conditions *conditions, struct text name);

/* The keys of --by. */
struct split {
    struct query_key keys[MAX_SPLIT_KEYS];
    size_t count;
    bool omits_ids; /* of threads and processes, since they differ from run to run */
};

#define MAX_SPLIT_BYTES (MAX_SPLIT_KEYS * (TEXT_MAX_BYTES + 2))
#define MAX_SPLIT_TITLE (MAX_SPLIT_BYTES + MAX_SPLIT_KEYS * (NAME_MAX_BYTES + 2))

/* A span's values, packed in `buffer`, for the functions below. Empty if it has none. */
struct text split_values(const struct split *split, const struct span *span,
                         char buffer[MAX_SPLIT_BYTES]);
/* Stands for the values that have no row of their own. */
#define OTHER_VALUES TEXT("(other values)")
/* The value for the key at `index`, which may be absent. */
struct text split_value(struct text values, size_t index);
/* Such as "sql=BEGIN, user=ann", or without keys "BEGIN, ann". */
struct text split_title(const struct split *split, struct text values, bool has_keys,
                        char buffer[MAX_SPLIT_TITLE]);

#define VALUE_TEXT_BYTES 32

/* A number is written to `buffer`, as a condition would match it. */
struct text value_text(const struct value *value, char buffer[VALUE_TEXT_BYTES]);
