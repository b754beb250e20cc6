/* Turns the records of other providers' probes into events. */
#pragma once

#include "lib/base/table.h"
#include "lib/base/text.h"
#include "lib/model/event.h"
#include "lib/stream/source.h"
#include "loader/probes/registry.h"
#include "loader/probes/usdt.h"
#include "loader/sources/load.h"

struct usdt_span {
    const struct site_meaning *site;
    uint64_t stack;
    uint64_t name_hash; /* for a function, its return address */
};

/* Starts zeroed, but for the first two members and those that `load` names. */
struct translator {
    struct site_registry *registry;
    bool raw_sql;
    struct load load;
    struct table threads, shared_keys;
    size_t memory;
    bool warned_of_tail_call;
};

/* Must see every record, in order. Returns false for those that are decode_record()'s. */
bool translate_record(struct translator *translator, struct batch *batch, const void *data,
                      size_t size);

void translator_free(struct translator *translator);

/* values.c: the values in the record of a USDT probe, and the names that are made of them. */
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
    char lock[NAME_MAX_BYTES];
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

/* pg_lock.c: turns the first of a lock's numbers into "ShareLock on transaction 1527". */
void pg_lock_spell(struct probe_value fields[PG_LOCK_FIELDS], char buffer[NAME_MAX_BYTES]);

/* sql.c: takes the literals and comments out of SQL, since they may hold secrets. */
enum sql_dialect {
    SQL_POSTGRES,
    SQL_UNKNOWN, /* so also MySQL's "strings" and # comments */
};

/*
 * Copies the statement to `buffer`, with a ? for each. It never grows. `is_cut` means that it may
 * end anywhere; a whole one that ends inside quotes is malformed.
 */
struct text sql_redact(struct text statement, enum sql_dialect dialect, bool is_cut, char *buffer);

/* calls.c: pairs the entries and exits of one thread's calls. */
/* Starts zeroed. */
struct call_state {
    uint64_t highest;   /* of the stack pointers seen */
    uint64_t jumped_in; /* the stack pointer, if the last thing seen was a jump to an entry */
};

/* What to do with the thread's open spans, in this order. */
struct call_step {
    uint32_t kept;  /* those above were abandoned */
    uint32_t ended; /* of the rest, this many end */
    bool begins;
    bool ends_unseen; /* a call from before the trace ends */
    bool leaves;      /* by a jump to code without probes */
};

/* Both, in this order, for each record of a call site. `open` may have changed in between. */
struct call_step calls_enter(struct call_state *state, const struct usdt_span *open, uint32_t depth,
                             const struct call_site *site, const struct probe_hit_record *record);
struct call_step calls_exit(struct call_state *state, const struct usdt_span *open, uint32_t depth,
                            const struct call_site *site, const struct probe_hit_record *record);

/*
 * shared_keys.c: spans of a `shared` spec, which one process may begin and another end, as when a
 * worker finishes a read for it. The builder pairs within a process, so such an end is given to the
 * begin's thread.
 */
/*
 * Notes an async begin, or moves an end. `threads` has the serial numbers of those that still run.
 * Empty `keys` after a loss, which may hide an end.
 */
void shared_keys_route(struct table *keys, const struct table *threads, struct event *event);
