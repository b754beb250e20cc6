/* What a receiver's response means, by the OTLP specification. */
#ifndef LOADER_OUTPUT_OTLP_ANSWER_H
#define LOADER_OUTPUT_OTLP_ANSWER_H

#include "loader/output/otlp/http.h"

enum verdict {
    VERDICT_ACCEPTED, /* but for `rejected` */
    VERDICT_RETRY,
    VERDICT_REFUSED,
};

struct answer {
    enum verdict verdict;
    uint64_t rejected;
    char reason[512]; /* for the user, and free of header values; empty for a full success */
};

struct answer answer_of(const struct response *response, const struct pairs *headers);

#endif
