/* What a timeline draws, whatever its encoding. */
#pragma once

#include "lib/model/sink.h"

/*
 * Gives each of a span's arguments a key of its own in an output. A program's key could otherwise
 * pass for one of ours, or for another of its own once invalid bytes are replaced.
 */
#define MAX_RESERVED_KEYS (11 + MEASUREMENT_COUNT)

struct reserved_keys {
    struct text keys[MAX_RESERVED_KEYS];
    size_t count;
};

#define MAX_SLICE_TITLE NAME_MAX_BYTES

/* A span's name, followed by its values for --by, such as "query: BEGIN". */
struct text timeline_title(const struct span *span, char buffer[MAX_SLICE_TITLE]);

/* "no begin", "no end" or "gap". */
const char *timeline_flag(enum incomplete flag);

/*
 * Visits a span's pairing key, its arguments, its measurements, its text, its flag, its location,
 * its overhead and its async parent. All have
 * different keys, and none has one of `writers_keys`, which may be NULL.
 */
void timeline_arguments(const struct span *span, const struct reserved_keys *writers_keys,
                        void (*visit)(void *, const struct argument *), void *context);

/* The same for an instant or a counter. */
void timeline_point_arguments(const struct point *point, const struct reserved_keys *writers_keys,
                              void (*visit)(void *, const struct argument *), void *context);

/* The span that shows a band. It points to `storage`. */
struct span timeline_band(const struct band *band, struct argument *storage);
/* A callback for a format's sink, which draws the band through its own `span` callback. */
void timeline_on_band(void *writer, const struct band *band);

/* timeline_waits.c. The first two are callbacks like the last. */
#define BLOCKED_NAME TEXT("(blocked)")
#define RELEASE_NAME TEXT("(release)")
#define DEADLOCK_NAME TEXT("(deadlock)")
#define STALL_ARGUMENTS 3

void timeline_on_wait(void *writer, const struct wait *wait);
void timeline_on_deadlock(void *writer, const struct deadlocked *thread);
/* Puts the stall's cause in front of `rest`, and returns the first. */
struct argument *timeline_stall(const struct stall *stall, struct argument *rest,
                                struct argument storage[STALL_ARGUMENTS]);

/* An async span, named for the thread's state. */
struct span timeline_thread_state(const struct thread_state *stretch);

/* In Chrome JSON: how long after the end of an arrow its marker fired. */
#define FLOW_DELAY_KEY "marker_after_ns"

/* Times at which the ends of an arrow bind to their own spans. */
struct arrow {
    uint64_t start, finish;
    bool needs_anchor; /* no time suits: draw `anchor` first, for the arrow to end at */
    struct point anchor;
};

struct arrow timeline_arrow(const struct flow_point *from, const struct flow_point *to);
