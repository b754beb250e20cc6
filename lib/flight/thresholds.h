/* Triggers such as 'request>50ms', and the thresholds that those such as 'request>p99.9' learn. */
#pragma once

#include "lib/model/sink.h"

#define MAX_TRIGGERS 32
#define DAILY_SPANS 10
#define THRESHOLD_CACHE_BITS 8

struct trigger {
    char glob[NAME_MAX_BYTES + 1];
    const char *limit;   /* as it was written */
    uint64_t threshold;  /* or 0 if that is learned */
    uint32_t percentile; /* in millionths; or 0 */
};

/* `spec` must outlive it. Returns NULL, or what is wrong and how to mend it. */
const char *trigger_parse(struct trigger *trigger, const char *spec);
/* By name or group, as --only does. */
bool trigger_matches(const struct trigger *trigger, struct text name, struct text group);
/* How many spans of a name it needs to learn a threshold. */
uint64_t trigger_least_spans(const struct trigger *trigger);

/* What one trigger has learned, for each name that it matches. Starts zeroed. */
struct learner {
    struct table names;
    struct {
        uint64_t hash;             /* of a label */
        struct learned_name *name; /* NULL if the trigger does not match it */
    } cache[1 << THRESHOLD_CACHE_BITS];
    uint64_t lowest; /* of all its thresholds so far, or 0 */
};

/* Takes a complete span. Returns its name's threshold if that has just become known, or else 0. */
uint64_t learner_add(struct learner *learner, const struct trigger *trigger,
                     const struct span *span);

/*
 * UINT64_MAX until it is known. Any percentile is exceeded all the time, so this is raised to let
 * only the DAILY_SPANS slowest of the last day through.
 */
uint64_t learner_threshold(const struct learner *learner, struct text name, struct text group,
                           uint64_t now);
/* Notes a span that has fired the trigger, or how long one that did while open has come to be. */
void learner_note_fired(struct learner *learner, struct text name, struct text group,
                        uint64_t begin, uint64_t duration);

void learner_free(struct learner *learner);
