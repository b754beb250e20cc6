/* Events of any kind, with seeded random members. */
#ifndef TESTS_UNIT_SUPPORT_RANDOM_H
#define TESTS_UNIT_SUPPORT_RANDOM_H

#include "lib/model/schema.h"
#include "tests/unit/support/test.h"

/* Its numbers are below 4 and its strings are few, so that events often pair. It has no times. */
struct event random_small_event(uint64_t *seed, enum event_kind kind);

/* Every member ranges up to its limit, as does the header. Readings go in `readings`. */
struct event random_event(uint64_t *seed, enum event_kind kind, struct measurements *readings);

enum event_kind random_kind(uint64_t *seed);

#endif
