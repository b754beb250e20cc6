/* The values in the record of a USDT probe, and the names that are made of them. */
#ifndef LOADER_SOURCES_USDT_VALUES_H
#define LOADER_SOURCES_USDT_VALUES_H

#include "lib/model/event.h"
#include "loader/probes/usdt.h"

struct probe_value {
    bool present, was_cut;
    enum value_type type;
    union {
        uint64_t number;
        double real;
    };
    struct text string; /* may be a byte over the limit */
    char digits[24];    /* holds the string of a pointer */
};

/* Strings point into the record, or into the values themselves. */
struct values {
    const struct hook *hook;
    struct probe_value of[MAX_FIELDS];
    char redacted[MAX_STRING_FIELDS][TEXT_MAX_BYTES];
};

/* Takes any size from that of a record without values on. */
void values_read(struct values *values, const struct site_meaning *site,
                 const struct probe_hit_record *record, size_t size, bool raw_sql);

struct rendering {
    char whole[MAX_STRING_FIELDS * STRING_CAPACITY + MAX_WORD], cut[TEXT_MAX_BYTES];
};

/* Fills in a template. Adds one to `cuts` if the result had to be cut to `limit`. */
struct text values_render(const struct values *values, const char *template, size_t limit,
                          struct rendering *buffer, uint8_t *cuts);

/* The integer that is the whole of the template, if there is one. */
const struct probe_value *values_sole_integer(const struct values *values, const char *template);

#endif
