/* Turns the records of other providers' probes into events. */
#ifndef LOADER_SOURCES_USDT_TRANSLATE_H
#define LOADER_SOURCES_USDT_TRANSLATE_H

#include "lib/stream/batch.h"
#include "loader/probes/registry.h"

struct usdt_span {
    const struct site_meaning *site;
    uint64_t stack;
    uint64_t name_hash; /* for a function, its return address */
};

/* Starts zeroed, but for the first two members. */
struct translator {
    struct site_registry *registry;
    bool raw_sql;
    struct table threads;
    struct table shared_keys;
    size_t memory;
    bool warned_of_tail_call;
};

/* Must see every record, in order. Returns false for those that are decode_record()'s. */
bool translate_record(struct translator *translator, struct batch *batch, const void *data,
                      size_t size);

void translator_free(struct translator *translator);

#endif
