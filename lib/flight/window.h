/*
 * The latest events, in fixed memory.
 *
 * The window is a queue of segments. Each opens with a checkpoint, the live pipeline's state
 * as events, so a trace can start at any segment, and older ones can simply be dropped.
 */
#pragma once

#include "lib/pipeline/pipeline.h"
#include "lib/stream/codec.h"

#include <stdatomic.h>

#define MAX_SEGMENTS 128

struct segment {
    atomic_uint holders; /* the window, and a clip on another thread */
    size_t mapped, checkpoint_size, used, limit;
    uint64_t replayed_from; /* the begin of the checkpoint's oldest span, or UINT64_MAX */
    uint64_t first,
        last; /* the times of its earliest marker and latest event, past the checkpoint */
    uint64_t lost_before; /* the kernel's count when it opened */
    uint64_t lost;        /* in its gaps */
    bool lacks_state;     /* its checkpoint did not fit */
    char data[];
};

/* Starts zeroed, but for the first four members. */
struct window {
    const struct pipeline *pipeline;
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
    uint64_t checkpoint_events;
    struct encoder encoder; /* of the open segment */
};

/* A part of a window, which stays as it is while the window moves on. */
struct clip {
    struct segment *segments[MAX_SEGMENTS];
    size_t count, last_size;
    uint64_t start;       /* before every marker, and every span that reaches into it */
    uint64_t wanted_from; /* as asked for, within the trace */
    uint64_t whole_from;  /* every later event is there */
    uint64_t unplaced;    /* losses that no thread has reported yet */
    bool has_replayed, lacks_state;
};

/* Call it from a tap of the pipeline. */
void window_add(struct window *window, const struct event *event);

/* Lets time pass without events. Call it between events. */
void window_advance(struct window *window, uint64_t now);

/* Takes what is left of the events since `from`. */
void window_clip(struct window *window, uint64_t from, struct clip *clip);
void window_free(struct window *window);

/*
 * Reads a clip, on any thread. The source has no end or stop reason, and says nothing of its
 * errors. Returns NULL for lack of memory.
 */
struct source *clip_open(const struct clip *clip);
void clip_free(struct clip *clip);

/*
 * dump.c: what the flight recorder hands over after a trigger, and how that becomes a whole trace.
 */
#define MAX_CAUSES 16

enum cause_kind {
    CAUSE_SPAN,
    CAUSE_SNAPSHOT, /* is in the trace already */
    CAUSE_SIGNAL,   /* SIGUSR1 to the tracer */
    CAUSE_DEATH,    /* a fatal signal to a target */
    CAUSE_DEADLOCK,
};

struct cause {
    enum cause_kind kind;
    uint64_t time;   /* where to mark it */
    uint32_t thread; /* 0 to mark it on a track of the tracer's own */
    uint32_t pid, tid;
    char text[TEXT_MAX_BYTES + 1]; /* a traced program's bytes */
};

/* The span that a dump is about: that of its first cause, or with a learned trigger the slowest. */
struct dumped_span {
    size_t cause;
    char name[NAME_MAX_BYTES + 1];
    uint64_t begin, busy_time;
};

struct dump {
    struct clip clip;
    uint64_t end;
    struct cause causes[MAX_CAUSES]; /* the first set it off */
    size_t cause_count;
    struct dumped_span span;  /* zeroed unless the first is a span */
    uint32_t own_pid;         /* the tracer's */
    uint64_t stacks_asked_at; /* for those of blocked threads, or 0 */
    struct batch late_stacks;
    size_t late_bytes;
};

/* Keeps a stack that came after the clip was taken, for a wait or sample that may be in the clip.
 */
void dump_add_stack(struct dump *dump, const struct event *event);

/* Whether lack of memory left less than the window's length. */
bool dump_is_short(const struct dump *dump);

/* Feeds a new pipeline with the dump, on any thread. Returns 0 or a negative errno. */
int dump_play(const struct dump *dump, struct pipeline *pipeline);

/* For the completion record. */
const char *dump_reason(const struct dump *dump);

void dump_free(struct dump *dump);
