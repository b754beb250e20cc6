/* --where: holds events back until it is known which of the spans that they begin match. */
#pragma once

#include "lib/spans/builder.h"

struct holdback;

/*
 * Events come out through `take`, in their order, with each begin's `match` set. If `is_timed`,
 * they come only with holdback_release_before(). Returns NULL for lack of memory.
 */
struct holdback *holdback_new(const struct filter *filter, uint64_t start, bool is_timed,
                              void (*take)(void *context, const struct event *event),
                              void *context);
/* Takes NULL too. */
void holdback_free(struct holdback *holdback);

void holdback_add(struct holdback *holdback, const struct event *event);
/* Lets out all that it can. If timed, that is what came before `time`, judged or not. */
void holdback_release_before(struct holdback *holdback, uint64_t time);
/* Judges the spans that are still open at `end`, and lets out the rest. Fails if some are lost. */
bool holdback_finish(struct holdback *holdback, uint64_t end);

/* How many markers it holds. */
uint64_t holdback_count(const struct holdback *holdback);
/* A builder that has had them too. */
const struct builder *holdback_builder(const struct holdback *holdback);
