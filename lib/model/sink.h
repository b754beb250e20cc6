/* What comes out of pairing, and the interface of those who receive it. */
#pragma once

#include "lib/base/table.h"
#include "lib/model/event.h"

#define MAX_DRAWN_DEPTH 250
#define TASK_NAME_MAX 64
#define DEFAULT_GROUP TEXT("Default")
#define OWN_GROUP TEXT("tracebpf")

/* Arguments that timelines add to a span. */
#define LOCATION_KEY TEXT("source_location")
#define OVERHEAD_KEY TEXT("overhead_ns")
#define OWNER_KEY TEXT("async_parent")
/* A span with this argument waits for a lock of the program's own, which the argument names. */
#define BLOCKED_ON_KEY TEXT("blocked_on")

/* Spans with no begin start this much before the trace at most, 1 ns apart so that they nest. */
#define LEAD_IN (MAX_DRAWN_DEPTH + 1)

/* Chrome JSON draws a thread's states as a thread whose id is higher by this, as no real one is. */
#define STATE_TID_OFFSET UINT32_C(1000000000)

/* What pairing has learnt of the spans that one begin opens. */
struct habits {
    bool nests; /* one that looked leaked has ended after all */
    bool leaks; /* they have looked leaked so often that the builder no longer waits to see */
};

/*
 * The name and group of stack spans, or of async spans. The builder keeps one of each, so labels
 * compare by address. It may free any that has no references.
 */
struct label {
    struct table_node node;
    struct text name, group;
    struct row *row; /* belongs to the statistics */
    uint64_t hash;   /* of its name and group */
    uint32_t references;
    uint16_t backlog; /* the most that a span of it adds to a timeline, in bytes */
    bool is_async;
    bool has_namesake; /* an async label, beside one of stack spans with the same name and group */
    bool is_kept;      /* by --only and --exclude */
    bool is_idle;      /* its spans wait for work */
    bool is_in_default_group;
    struct habits habits; /* for begins that have no site */
};

/* This and the next take NULL too. */
static inline struct label *label_hold(struct label *label)
{
    if (label)
        label->references++;
    return label;
}

static inline void label_release(struct label *label)
{
    if (label)
        label->references--;
}

/* The builder keeps one of each distinct call stack. It may free any that has no references. */
struct call_stack {
    struct table_node node;
    uint64_t id;        /* never reused */
    struct text frames; /* a line for each, innermost first */
    uint32_t references;
};

struct task_name {
    char data[TASK_NAME_MAX];
    size_t size;
};

static inline struct text task_name_text(const struct task_name *name)
{
    return (struct text){name->data, name->size};
}

struct process_names {
    struct task_name name;
    struct text cgroup; /* its path, or absent */
};

struct argument {
    struct argument *next;
    struct text key;
    struct value value;
};

static inline struct argument integer_argument(struct text key, uint64_t integer)
{
    return (struct argument){.key = key, .value.integer = (int64_t)integer};
}

static inline struct argument string_argument(struct text key, struct text string)
{
    return (struct argument){.key = key, .value = {VALUE_STRING, .string = string}};
}

/* The longest complete span directly inside another. */
struct child {
    struct label *label; /* NULL if there is none */
    uint64_t duration;
};

/* Tells a span from the others of its process: its begin, or else a number above any time. */
struct span_id {
    uint64_t time;
    uint32_t tid;
    uint64_t serial; /* as in struct span */
};

/*
 * An async span that threads enter, or a suspended span, as the parent of others. It lasts for as
 * long as they do.
 */
struct span_owner {
    struct span_owner *parent; /* or NULL */
    struct label *label;
    struct text title; /* an async span's name and key; absent for a suspended span */
    struct span_id id, parent_id, root_id; /* as in struct lineage */
    bool counts;                           /* it belongs in the statistics */
    /* The rest belongs to the builder. */
    bool is_unselected;
    uint32_t references, depth;
    struct open_async *open; /* NULL once it has ended */
};

struct span {
    struct text name, group, text;
    struct text location; /* "file:line" of its begin, if known; lasts as long as the builder */
    struct label *label;  /* NULL if a writer made the span up, to draw something else */
    const struct argument *arguments;
    uint64_t begin, end; /* may be nudged by nanoseconds, so that no two on a thread tie */
    uint64_t duration;   /* exact: use this for statistics */
    uint64_t overhead;   /* the estimated part of that which its markers and those inside it cost */
    uint64_t self;       /* what is left without that, and without its children */
    uint64_t idle;       /* the part of its duration in which it, or a span inside, awaited work */
    uint64_t serial;     /* from 1, and unique in the trace */
    uint32_t pid, tid;
    uint32_t end_tid; /* of the thread that ended an async span, or 0 */
    uint32_t thread;  /* a serial number; 0 for an async or suspended span */
    uint32_t depth;   /* 1 at the top of a thread's stack; 0 for an async or suspended span */
    enum incomplete incomplete;
    const struct process_names *process;
    const struct argument *key; /* what paired an async span */
    /* These are set only with --by or --where, and may be NULL even then. */
    const struct task_name *thread_name;
    const struct label *parent;
    struct text values;        /* as from split_values() */
    const struct split *split; /* its keys */
    /* Each may be NULL. Those of the process are not in `measured`, but among the arguments. */
    const struct measurements *measured, *read_at_begin, *read_at_end;
    struct child biggest_child;
    const struct span_owner *owner;     /* that it is directly inside, or NULL */
    const struct span_owner *as_owner;  /* set too as it leaves its stack to be suspended */
    const struct frame *frames, *frame; /* its thread's and its own, for lib/spans/builder.h */
    bool is_leaked;    /* with NO_END: the program skipped its end, so its duration means nothing */
    bool is_cut_short; /* leaked, and drawn only until then: spans that followed are not its own */
    bool entered;      /* it was passed to `enter` */
    bool is_unselected; /* it would belong in the statistics, but for --where */
};

/* What decides whether it is slow. */
static inline uint64_t span_busy_time(const struct span *span)
{
    return span->duration - span->idle;
}

/* A stretch of time that a thread spent in one state. */
struct thread_state {
    enum activity activity, next; /* `next` is set only when running */
    uint64_t begin, end;
    uint32_t pid, tid, cpu;
    struct text thread_name;
    const struct waker *waker; /* who made it runnable, or NULL */
    const struct stall *stall; /* the longest in it, or NULL */
};

enum stall_place {
    STALLED_IN_SPAN,
    STALLED_IN_IDLE_SPAN,
    STALLED_BETWEEN_SPANS,
    STALLED_UNMARKED, /* its thread has fired no marker */
};

/* A stretch in which a runnable thread had no CPU, for one reason. */
struct stall {
    enum stall_kind kind;
    enum stall_place place;
    uint64_t begin, end;
    uint64_t time; /* less than its length if stolen, as the moment is not known */
    uint32_t pid, tid;
    struct other_thread rival; /* as in struct stall_event */
};

/* What outputs call a stall's cause. `name` is the rival's or the cgroup's. */
static inline struct text stall_title(enum stall_kind kind, struct text name)
{
    return kind == STALL_STOLEN ? TEXT("stolen") : kind == STALL_IDLE_CPU ? TEXT("idle CPU") : name;
}

/* A part of a wait, and the thread that it was for. */
struct hold {
    struct hold *next; /* in order of time */
    uint64_t begin, end;
    struct other_thread holder;
    struct text frames; /* as in struct hold_event, like the next two */
    bool is_lock, is_last_reader;
    bool is_traced; /* the builder knows the holder, and has given sinks its names */
};

/* A block whose stack was taken, with --stacks. */
struct wait {
    uint64_t begin, end;
    uint64_t weight; /* as in struct wait_event */
    uint32_t pid, tid;
    struct label *label; /* of the innermost span around it that is in the statistics, or NULL */
    struct call_stack *stack; /* NULL if it was lost */
    struct text on, call;     /* as in struct stack_event */
    struct hold *holds;
};

/* The longest, or NULL. */
static inline const struct hold *wait_main_hold(const struct wait *wait)
{
    const struct hold *longest = wait->holds;

    for (const struct hold *hold = longest; hold; hold = hold->next)
        longest = hold->end - hold->begin > longest->end - longest->begin ? hold : longest;
    return longest;
}

/* A moment at which a thread was on a CPU, with --profile. */
struct sample {
    uint64_t id; /* from 1 */
    uint64_t time, period;
    uint32_t pid, tid, cpu;
    uint32_t thread, depth;         /* as in struct span, of the innermost around it */
    bool is_in_span;                /* one that is in the statistics */
    const struct span_owner *owner; /* that it is directly inside, or NULL; for `sample_place` */
    struct text frames;             /* for `sample`; absent if they were lost */
};

#define MAX_DEADLOCKED 32

/* A thread in a cycle of lock waits. */
struct deadlocked {
    struct deadlock_event last; /* whose strings the builder keeps */
    uint64_t first_seen, last_seen;
};

struct deadlocks {
    struct deadlocked threads[MAX_DEADLOCKED]; /* those of one cycle are in its order */
    size_t count;
};

/* An instant, a log line, a snapshot or a counter's value. */
struct point {
    struct text name, group, location;
    const struct span_owner *owner;   /* that it is directly inside, or NULL */
    const struct argument *arguments; /* an instant's, or else one that holds the content */
    uint64_t time;
    uint32_t pid, tid;
    uint32_t depth; /* how many spans are open around it, unless it is a counter's */
    bool is_log, is_snapshot;
};

struct flow_point {
    uint64_t id, time;
    uint64_t span_begin;  /* equals `time` when an instant stands in for the span */
    uint64_t first_child; /* when the first thing drawn inside the span starts, or UINT64_MAX */
    uint32_t pid, tid;
    bool is_release; /* the arrow is of a lock's, and no flow of the program's */
};

enum band_kind {
    BAND_GAP,
    BAND_PAUSE,
    BAND_BLIND,
    BAND_BEFORE_WINDOW, /* of a flight recorder */
};

/* A stretch of time in which the trace is not whole. */
struct band {
    enum band_kind kind;
    uint64_t begin, end;
    uint32_t pid, tid;
    uint64_t lost;                       /* in a gap */
    const struct process_names *process; /* of a gap */
    struct text file, reason;            /* of a blind interval */
};

struct thread_names {
    uint32_t pid, tid;
    struct text process, thread; /* absent if unchanged */
    struct text cgroup;          /* the process's, or absent */
};

/* A process that was killed by a signal, or exited with a status other than 0. */
struct death {
    uint64_t time;
    uint32_t pid;
    int wait_status;
    struct task_name name;
};

enum cap {
    CAP_DEPTH,
    CAP_NAMES,
    CAP_OPEN_SPANS,
    CAP_ARGUMENTS,
    CAP_FLOWS,
    CAP_THREADS,
    CAP_VALUES,
    CAP_IMPORT,
    CAP_COUNT,
};

/* The counts of one trace. Each stage of the pipeline adds what it alone knows. */
struct totals {
    uint64_t start, end;
    uint64_t events, lost, filtered, capped;
    uint64_t capped_by[CAP_COUNT];
    uint64_t spans, incomplete, truncated, gaps;
    uint64_t stray_arguments;    /* fired with no span open to take them */
    uint64_t doubtful_arguments; /* fired outside the coroutine that they may have been meant for */
    uint64_t matched_late;       /* spans that met --where after some inside them were left out */
    uint64_t stray_ends;         /* of scopes whose begin a goto has jumped past */
    uint64_t processes, threads, blind_count;
    uint64_t switches_lost; /* scheduler records, which are not events */
    uint64_t unscheduled;   /* complete spans that lack their times for that reason */
    uint64_t waits, stacks_lost;
    uint64_t samples, samples_lost; /* the first counts only those in spans */
    bool has_stacks;                /* of any wait or sample */
    uint32_t measured;              /* a bit for each measurement that rows may have */
    bool recursion_capped;
};

static inline bool totals_have_sched(const struct totals *totals)
{
    return totals->measured & SCHED_MEASUREMENTS;
}

static inline void count_capped(struct totals *totals, enum cap cap, uint64_t events)
{
    totals->capped += events;
    totals->capped_by[cap] += events;
}

/* What the statistics or the builder keep only if a sink asks for it. */
enum {
    NEEDS_ROW_RANKINGS = 1,
    NEEDS_ROW_SERIES = 2,
    NEEDS_INTERVALS = 4,
    NEEDS_BUSY_TIMES = 8, /* in place of durations */
    NEEDS_BEGIN_NUMBERS = 16,
    NEEDS_ONLY_TOTALS = 32, /* so rows may lack the durations of spans; set by the pipeline alone */
};

struct report; /* in lib/stats/stats.h */

/* Every callback is optional, and what it is passed is valid only during the call. */
struct sink_ops {
    /* From the pipeline. */
    void (*start)(void *state, uint64_t time);
    /* A tap: every event, just before it is paired. Of the filters, only -p has been applied. */
    void (*event)(void *state, const struct event *event);
    /* A tap that needs no builder can take a whole EVENT_RUN, in place of its events. */
    void (*run)(void *state, const struct event *event);
    void (*host)(void *state, uint64_t time, const struct host_event *host);
    void (*finish)(void *state, const struct report *report);

    /* From the builder: what timelines draw. */
    void (*names)(void *state, const struct thread_names *names);
    void (*span)(void *state, const struct span *span); /* when it ends, so children come first */
    void (*instant)(void *state, const struct point *point);
    void (*counter)(void *state, const struct point *point);
    /* After both of its spans. */
    void (*flow)(void *state, const struct flow_point *from, const struct flow_point *to);
    void (*band)(void *state, const struct band *band);
    void (*thread_state)(void *state, const struct thread_state *stretch); /* in order of time */
    void (*wait)(void *state, const struct wait *wait);             /* before or after its span */
    void (*deadlock)(void *state, const struct deadlocked *thread); /* when it is first seen */
    /* A stack span has begun, and by its name will be drawn. Not with --min-duration or --from. */
    void (*enter)(void *state, const struct span *span);

    /* From the builder, whether drawn or not. */
    /* Every span that ends, before `span`. `counts` is whether it belongs in the statistics. */
    void (*measure)(void *state, const struct span *span, bool counts);
    void (*measure_wait)(void *state, const struct wait *wait);
    void (*stall)(void *state, const struct stall *stall);
    /* A sample in a span, while that is open; and any sample, once its stack has come. */
    void (*sample_place)(void *state, const struct sample *sample);
    void (*sample)(void *state, const struct sample *sample);
    /* A stretch in which a thread worked for `as_owner`, once that stretch has ended. */
    void (*visit)(void *state, const struct span *stretch);
    void (*thread_end)(void *state, uint32_t thread); /* after the thread's last span */
    void (*death)(void *state, const struct death *death);

    unsigned needs;
};

struct sink {
    const struct sink_ops *ops;
    void *state;
};

#define MAX_SINKS 32

struct sinks {
    size_t count;
    struct sink list[MAX_SINKS];
};

/* Calls each sink that has the callback. */
#define SINKS_CALL(sinks, callback, ...)                                                         \
    for (const struct sink *sink_ = (sinks)->list, *end_ = sink_ + (sinks)->count; sink_ < end_; \
         sink_++)                                                                                \
        if (sink_->ops->callback)                                                                \
    sink_->ops->callback(sink_->state, __VA_ARGS__)

/* Copies only those that have the callback, for a call that is made for every event or span. */
#define SINKS_SELECT(selected, sinks, callback)             \
    for (size_t sink_ = 0; sink_ < (sinks)->count; sink_++) \
        if ((sinks)->list[sink_].ops->callback)             \
    (selected)->list[(selected)->count++] = (sinks)->list[sink_]
