/* Says why the slowest instances of a span are slower than its typical ones. */
#pragma once

#include "lib/pipeline/pipeline.h"
#include "lib/stats/stats.h"

#define MAX_MARKS 5
#define MIN_TAIL_PERCENTILE 750000 /* or the tail would reach the typical instances */

/* What a stretch on the critical path was spent on. The first five are those of a thread. */
enum time_state {
    TIME_CPU,
    TIME_RUNNABLE,
    TIME_BLOCKED,
    TIME_OVERHEAD,
    TIME_UNKNOWN,
    TIME_QUEUED,
    TIME_THROTTLED, /* which is taken out of TIME_RUNNABLE */
    TIME_IDLE,      /* which is never a cause */
    TIME_STATES,
};

/* A span's name and group, or with no group a key or a function. They compare by address. */
struct name {
    struct table_node node;
    struct text text, group;
    bool is_async, is_idle;
    bool interleaves; /* async spans of it overlap on a thread, change threads, or are entered */
};

/* The names from the explained span down to one inside it. Paths compare by address. */
struct name_path {
    struct table_node node;
    const struct name_path *parent; /* NULL for the explained span itself */
    const struct name *name;
    uint32_t depth; /* from 0 */
};

enum blame_kind {
    BLAME_UNKNOWN,
    BLAME_CODE, /* that ran on a CPU */
    BLAME_WAIT,
    BLAME_STALL,
};

/* What a thread was doing at one moment, and for whom it waited. Any name may be NULL. */
struct blame {
    enum blame_kind kind;
    enum stall_kind stall;
    const struct name *function; /* the innermost of the program's own */
    const struct name *call;     /* what that had called: a system call, or else a library */
    const struct name *on;
    const struct name_path
        *callers; /* of a sample: the program's own functions, up to `function` */
    /* The thread that held the lock or the CPU, or ended the wait. */
    const struct name *by, *by_process;
    const struct name *in;                            /* its span */
    const struct name *statement, *earlier_statement; /* its SQL, running or last run */
    const struct name *release;                       /* its frames as it let go */
    uint32_t pid, tid;
    uint16_t is_lock, is_last_reader; /* these three are as wide as leaves no padding in a key */
    uint32_t is_in_other_process;
};

#define MAX_HOT_FUNCTIONS 3

/* What most moments of a cause have in common. */
struct culprit {
    struct culprit *next_owned; /* by the findings */
    struct blame blame;
    uint32_t other_objects, other_threads; /* beside its `on` and `by`, which are then examples */
    const struct culprit *holder;          /* what `by` was doing meanwhile, or NULL */
    bool is_partial;                       /* as a `holder`: for most of the time, but not all */
    /* For code: what runs more than in typical instances, and a function that calls most of it. */
    struct hot_function {
        const struct name *name;
        double share;
    } hot[MAX_HOT_FUNCTIONS];
    const struct name *hot_caller;
};

struct tail_cause {
    const struct name_path *path;
    const struct name *from, *to; /* the spans at the ends of a queue, where known */
    enum time_state state;
    const struct culprit *culprit; /* or NULL */
    int64_t ns;
    double tail_spans, typical_spans; /* how many an instance has, on average */
    uint64_t leads;                   /* in how many slow instances it is the largest cause */
    bool is_spread_down; /* mostly over spans inside the path's last, too small to be listed */
};

enum mark_kind {
    MARK_ARGUMENT,
    MARK_THREAD,
    MARK_PROCESS,
    MARK_TIME,
};

/* What the slow instances have, and the others mostly lack. */
struct mark {
    enum mark_kind kind;
    const struct name *span, *key; /* of an argument */
    char relation;                 /* '=', '>' or '<' */
    bool is_string;
    char value[TEXT_MAX_BYTES + 1];
    uint64_t from, until; /* of a stretch of time, from the start of the trace */
    double tail_share, rest_share;
};

struct named_thread {
    struct table_node node;
    uint32_t pid, tid, number;
    struct task_name name, process_name;
};

/* One or more neighbouring spans on an instance's critical path, or a stretch in no span. */
struct step {
    const struct name_path *path; /* NULL if it stands for spans of several names */
    const struct name *from, *to;
    const struct named_thread *thread;           /* NULL for a queue */
    struct argument *arguments;                  /* with the text first; may be NULL */
    uint64_t start, duration;                    /* from the instance's begin */
    uint64_t times[TIME_STATES];                 /* of what the steps inside it leave */
    const struct culprit *culprits[TIME_STATES]; /* each may be NULL */
    uint64_t unblamed[TIME_STATES];              /* the part of `times` that has other culprits */
    uint64_t spans;
    uint32_t depth; /* from 0 */
    bool is_minor;
};

#define STRIP_SLICES 100

struct instance {
    const struct named_thread *thread; /* NULL for a sought span that was left out */
    struct argument *arguments; /* with an async span's key and the text first; may be NULL */
    uint64_t start, duration, idle;
    bool is_open;
    struct step *steps;
    size_t step_count;
    /* With `wants_pictures`: the enum time_state that fills most of each slice of its time. */
    uint8_t strip[STRIP_SLICES];
};

enum frame_kind {
    FRAME_SPAN,
    FRAME_STATE,
    FRAME_FUNCTION,
    FRAME_OBJECT, /* that a thread waited on */
    /* The other thread in a wait or a stall. */
    FRAME_HOLDER,
    FRAME_WAKER,
    FRAME_RIVAL,
};

enum flame_side {
    FLAME_TAIL,
    FLAME_TYPICAL,
    FLAME_SIDES,
};

/* Below spans are the states of their own time, and below those the reasons for them. */
struct flame_frame {
    struct table_node node;
    struct table children;
    enum frame_kind kind;
    enum time_state state;     /* of FRAME_STATE */
    const struct name *name;   /* of the others */
    double times[FLAME_SIDES]; /* means, with those of its children */
};

/* The first three go from the most to the least telling. */
enum finding {
    FOUND_CAUSES,
    FOUND_NOISE,
    FOUND_TOO_FEW,
    FOUND_INSTANCES, /* the "tail" is what --where or --slowest chose */
};

struct population {
    uint64_t count, mean; /* without idle time */
    bool is_sampled;      /* not each of them was examined */
};

struct explanation {
    const struct name *name;
    struct text values; /* as in struct span */
    enum finding finding;
    uint64_t count;
    struct population tail, typical;
    uint64_t open_count, longest_open; /* of the spans that had not ended, and are left out */

    struct tail_cause *causes; /* by falling `ns`, which sum to the difference of the means */
    size_t cause_count;
    struct mark marks[MAX_MARKS];
    size_t mark_count;
    /* The most instances outside the tail that are slow for a cause that the tail lacks. */
    struct population also_slow;
    struct tail_cause other_cause;
    struct tail_cause widest; /* for a tail that is noise: where most of it lies */

    struct instance *instances; /* slowest first */
    size_t instance_count;
    struct flame_frame *flames; /* the frame around all others, or NULL */
};

struct findings {
    const struct filter *filter;
    struct explanation *list;
    size_t count;
    uint32_t percentile; /* where the tail starts, in millionths */
    struct totals totals;
    struct string problem; /* why there is nothing to explain, or empty */

    /* For a timeline of the slowest instances alone, as in struct filter. */
    struct table chosen;
    uint64_t from, until;
    bool has_unchosen; /* past a cap */

    struct instance *sought; /* one for each of the question's */
    size_t sought_count;

    /* Of the whole trace. */
    struct stall_sites stalls;
    struct deadlocks deadlocks;

    struct table names, paths, threads;
    struct table detail_names, call_paths;
    struct culprit *culprits;
};

static inline bool findings_are_any(const struct findings *findings)
{
    return findings->count || findings->deadlocks.count;
}

struct question {
    const struct filter *filter; /* whose `slowest` is 0 unless the user gave it */
    const char *span;            /* a name or a glob; NULL for those whose tails cost most */
    bool wants_chosen;
    /* Runs the whole trace through a pipeline, up to three times. Returns as read_trace() does. */
    int (*read)(void *context, const struct pipeline_setup *setup);
    void *context;
    const struct observer *observer;
    const struct span_start *instance; /* optional: chooses one span, in place of --where */
    bool wants_pictures;               /* flame graphs, and the strips of instances */
    /* Spans to list step by step, besides. The first have priority, as the work is limited. */
    const struct slow_span *const *sought;
    size_t sought_count;
};

/* Returns 0, -ECANCELED, or another negative errno after a message. Always call findings_free(). */
int explain(const struct question *question, struct findings *findings);
void findings_free(struct findings *findings);
