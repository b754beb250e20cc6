/*
 * The latest events, in fixed memory.
 *
 * The window is a queue of segments. Each opens with a prelude, the live builder's state restated
 * as events, so a trace can start at any segment, and older ones can simply be dropped.
 */
#ifndef LIB_FLIGHT_WINDOW_H
#define LIB_FLIGHT_WINDOW_H

#include "lib/flight/packing.h"
#include "lib/spans/builder.h"

#include <stdatomic.h>

#define MAX_SEGMENTS 128

struct segment {
    atomic_uint holders; /* the window, and a clip on another thread */
    size_t mapped, prelude, used, limit;
    uint64_t carried_from; /* the begin of the prelude's oldest span, or UINT64_MAX */
    uint64_t first, last;  /* the times of its earliest marker and latest event, past the prelude */
    uint64_t lost_before;  /* the kernel's count when it opened */
    uint64_t lost;         /* in its gaps */
    bool lacks_state;      /* its prelude did not fit */
    char data[];
};

/* Starts zeroed, but for the first four members. */
struct window {
    const struct builder *builder;
    uint64_t start, length, size;
    uint64_t keep_from; /* unless 0, only lack of memory drops what is later */
    uint64_t lost;      /* the caller keeps this at the kernel's count */
    uint64_t written;   /* bytes in segments that have closed, dropped ones included */

    struct segment *segments[MAX_SEGMENTS]; /* oldest first */
    size_t count;
    struct segment *open; /* the last, or NULL for lack of memory */
    uint64_t now;         /* at the last advance */
    uint64_t closes_at, segment_time;
    uint64_t dropped_until, aged_until; /* the latest event dropped: at all, and for its age */
    uint64_t restated;
    struct packing packing;
    struct event host;
    char host_strings[2 * NAME_MAX_BYTES];
};

/* A part of a window, which stays as it is while the window moves on. */
struct clip {
    struct segment *segments[MAX_SEGMENTS];
    size_t count;
    size_t last_size;
    uint64_t start;       /* before every marker, and every span that reaches into it */
    uint64_t wanted_from; /* as asked for, within the trace */
    uint64_t whole_from;  /* every later event is there */
    uint64_t unplaced;    /* losses that no thread has reported yet */
    bool has_carried, lacks_state;
};

/* Call it from the `event` of the builder's sink. */
void window_add(struct window *window, const struct event *event);

/* Lets time pass without events. Call it between events. */
void window_advance(struct window *window, uint64_t now);

/* Takes what is left of the events since `from`. */
void window_clip(struct window *window, uint64_t from, struct clip *clip);
void window_free(struct window *window);

/* On any thread. Lets go of each segment once it is read. Returns 0 or -ENOMEM. */
int clip_play(struct clip *clip, void (*take)(void *context, const struct event *event),
              void *context);
void clip_free(struct clip *clip);

#endif
