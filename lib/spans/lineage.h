/* How a span stands to others, for a sink that links spans by id. */
#ifndef LIB_SPANS_LINEAGE_H
#define LIB_SPANS_LINEAGE_H

#include "lib/model/sink.h"

/* Spans go by when they begin, which no two on a thread share. */
struct lineage {
    /* Of the enclosing spans that will be drawn, judging by their present names. */
    uint64_t parent; /* 0 if there is none */
    uint64_t root;   /* the span itself if there is none */
    unsigned flows_in, flows_out;
};

/* Call it from the `span` callback of a sink that also has `measure`. */
struct lineage lineage_of(const struct span *span);

#endif
