/* What the flight recorder hands over after a trigger, and how that becomes a whole trace. */
#ifndef LIB_FLIGHT_DUMP_H
#define LIB_FLIGHT_DUMP_H

#include "lib/flight/window.h"

#define MAX_CAUSES 16

enum cause_kind {
    CAUSE_SPAN,
    CAUSE_SNAPSHOT, /* is in the trace already */
    CAUSE_SIGNAL,   /* SIGUSR1 to the tracer */
    CAUSE_DEATH,    /* a fatal signal to a target */
};

struct cause {
    enum cause_kind kind;
    uint64_t time;   /* where to mark it */
    uint32_t thread; /* 0 to mark it on a track of the tracer's own */
    uint32_t pid, tid;
    char text[TEXT_MAX_BYTES + 1]; /* a traced program's bytes */
};

struct dump {
    struct clip clip;
    uint64_t end;
    struct cause causes[MAX_CAUSES]; /* the first set it off */
    size_t cause_count;
    uint32_t own_pid;         /* the tracer's */
    uint64_t stacks_asked_at; /* for those of blocked threads, or 0 */
    struct late_stack *late_stacks, *last_late_stack;
    size_t late_bytes;
};

/* Keeps an EVENT_STACK that came after the clip was taken, for a wait that may be in the clip. */
void dump_add_stack(struct dump *dump, const struct event *event);

/* Whether lack of memory left less than the window's length. */
bool dump_is_short(const struct dump *dump);

/* Feeds a pipeline that starts with the clip, once and on any thread. Returns 0 or a negative
 * errno. */
int dump_play(struct dump *dump, struct pipeline *pipeline);

/* For the completion record. */
const char *dump_reason(const struct dump *dump);

void dump_free(struct dump *dump);

#endif
