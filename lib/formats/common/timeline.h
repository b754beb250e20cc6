/* What a timeline draws, whatever its encoding. */
#ifndef LIB_FORMATS_COMMON_TIMELINE_H
#define LIB_FORMATS_COMMON_TIMELINE_H

#include "lib/formats/common/keys.h"

/* "no begin", "no end" or "gap". */
const char *timeline_flag(enum incomplete flag);

/*
 * Visits a span's pairing key, its arguments, its measurements, its text and its flag. All have
 * different keys, and none has one of `writers_keys`, which may be NULL.
 */
void timeline_arguments(const struct span *span, const struct reserved_keys *writers_keys,
                        void (*visit)(void *, const struct argument *), void *context);

/* The span that shows a band. It points to `storage`. */
struct span timeline_band(const struct band *band, struct argument *storage);

/* Likewise for a wait, which nests in its span. */
struct span timeline_wait(const struct wait *wait, struct argument *storage);
/* An async span, named for the thread's state. */
struct span timeline_thread_state(const struct thread_state *stretch);

/* Times at which the ends of an arrow bind to their own spans. */
struct arrow {
    uint64_t start, finish;
    bool needs_anchor; /* no time suits: draw `anchor` first, for the arrow to end at */
    struct point anchor;
};

struct arrow timeline_arrow(const struct flow_point *from, const struct flow_point *to);

#endif
