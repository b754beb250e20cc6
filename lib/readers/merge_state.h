/*
 * The state of a merge, and what its files offer each other.
 *
 *   feed    takes one input's events from its reader, a batch at a time
 *   clocks  puts all inputs on one clock
 *   ids     keeps their threads, processes and files apart
 *   sched   keeps their CPUs, and the scheduler records that they lost, apart
 *   flows   pairs the ends of flows across them, and measures skew by those
 */
#ifndef LIB_READERS_MERGE_STATE_H
#define LIB_READERS_MERGE_STATE_H

#include "lib/base/table.h"
#include "lib/base/units.h"
#include "lib/readers/merge.h"

#include <ucontext.h>

#define FEED_EVENTS 512
#define FEED_STRINGS (32 * KIB)
#define MERGED_CPUS 1024 /* as many as Perfetto draws */

/* Sums of times and offsets from untrusted files cannot overflow this. */
typedef __int128 wide_time;

struct feed {
    ucontext_t reader, caller;
    char *stack;
    bool is_running;
    int error;    /* these three are set once it has stopped */
    uint64_t end; /* by its own clock, like `start` */
    char stop_reason[64];
    uint64_t start;
    double share;
    size_t next, count, strings_used;
    struct event events[FEED_EVENTS];
    char strings[FEED_STRINGS];
};

struct ids {
    struct table threads, processes, large;
    struct table absent; /* threads that have exited or are yet to come, whose stacks can be here */
    struct table exited; /* processes, of which a thread can still be described late */
    struct serial *recent;
    uint16_t modules[MAX_MODULES];
};

/* Of the flows from one input to another. */
struct route {
    uint64_t count, early;
    int64_t quickest; /* negative if one arrived before it was sent */
};

struct input {
    struct merge *merge;
    struct merge_input *given;
    uint32_t index;
    bool has_anchor, told_of_overlap;
    bool shares_flows;          /* their ids are the program's own, so may be in other inputs too */
    uint64_t switches_lost_at;  /* the latest loss of scheduler records, or 0 */
    uint16_t cpus[MERGED_CPUS]; /* each one's merged number plus one, or 0 */
    wide_time anchor;           /* the wall clock less its own */
    wide_time shift;            /* the merged clock less its own */
    const struct input *boot;   /* the first input that shares its clock, which may be itself */
    uint64_t now;               /* the latest time among its events so far, by the merged clock */
    struct text options;
    char options_text[TEXT_MAX_BYTES];
    struct feed feed;
    struct ids ids;
    struct route routes[MAX_MERGED]; /* by receiver */
};

struct merge {
    const struct reading *reading;
    struct builder *builder;
    struct input *inputs;
    size_t count;
    bool cancelled;
    uint32_t last_serial, modules;
    struct table traced; /* which input has each real process */
    struct table flows;
    bool cpu_taken[MERGED_CPUS];
    uint64_t clashes; /* of flow ids */
};

static inline uint64_t merged_time(const struct input *input, uint64_t time)
{
    wide_time shifted = time + input->shift;

    return shifted < 1 ? 1 : shifted > INT64_MAX ? INT64_MAX : (uint64_t)shifted;
}

/* merge.c. `input` may be NULL. */
__attribute__((format(printf, 4, 5))) void merge_say(const struct merge *merge,
                                                     const struct input *input,
                                                     enum message_kind kind, const char *format,
                                                     ...);

/* merge_feed.c */
/* Reads the first batch. Returns as read_trace() does. */
int feed_start(struct input *input);
/* The next event, which the caller may change, or NULL at the end. Raise `next` to pass it. */
struct event *feed_peek(struct input *input);
/* Unless the input is at its end, cancel the merge first. */
void feed_close(struct input *input);

/* merge_clocks.c */
/* Returns the input that starts first, whose clock is the merged one. */
const struct input *clocks_align(struct merge *merge);
/* The event that ties the merged clock to the wall clock. False if no input has one. */
bool clocks_anchor(const struct merge *merge, struct event *host);
/* "+1.5ms": exact, and as --offset takes it. */
struct figure clocks_offset(wide_time offset);

/* merge_ids.c */
/* May point the event at `name`. */
void ids_translate(struct input *input, struct event *event, char name[HOSTED_MAX]);
/* Ends the threads and processes that are left. */
void ids_end_all(struct input *input, uint64_t time);
void ids_free(struct input *input);

/* merge_sched.c */
/* Takes news whose times are merged already. */
void sched_translate(struct input *input, struct event *event);
/* Tells the builder of the input's latest loss for one thread, unless `told` is up to date. */
void sched_tell_loss(const struct input *input, uint32_t thread, uint64_t *told);

/* merge_flows.c */
void crossings_add(struct input *input, struct event *event);
void crossings_advise(const struct merge *merge);

#endif
