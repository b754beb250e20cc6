/* What comes out of the span builder, and the interface of those who receive it. */
#ifndef LIB_MODEL_SINK_H
#define LIB_MODEL_SINK_H

#include "lib/base/histogram.h"
#include "lib/model/event.h"
#include "lib/model/filter.h"

#define MAX_DRAWN_DEPTH 250
#define MAX_SLOWEST 5
#define MAX_LISTED_BLIND 256
#define MAX_LISTED_DEATHS 8
#define TASK_NAME_MAX 64

/* Spans with no begin start this much before the trace at most, 1 ns apart so that they nest. */
#define LEAD_IN (MAX_DRAWN_DEPTH + 1)

/* Chrome JSON draws a thread's states as a thread whose id is higher by this, as no real one is. */
#define STATE_TID_OFFSET UINT32_C(1000000000)

enum incomplete {
    COMPLETE,
    NO_BEGIN,
    NO_END,
    ACROSS_GAP,
};

struct argument {
    struct argument *next;
    enum value_type type;
    union {
        int64_t integer;
        double real;
    };
    struct text key, string;
};

/* Where the time went, with --sched. The four times sum to the duration. */
struct sched_times {
    uint64_t cpu, runnable, blocked;
    uint64_t switches;
    uint64_t unknown; /* around a switch that the kernel did not report */
};

static inline void sched_times_add(struct sched_times *sum, const struct sched_times *times)
{
    sum->cpu += times->cpu;
    sum->runnable += times->runnable;
    sum->blocked += times->blocked;
    sum->switches += times->switches;
    sum->unknown += times->unknown;
}

/* Their names as arguments and as columns, in that order. */
#define SCHED_KEYS                                                \
    {                                                             \
        "cpu_ns", "runnable_ns", "blocked_ns", "context_switches" \
    }

#define UNKNOWN_KEY "unknown_ns" /* an argument only where it is not 0 */

/* The longest complete span directly inside another. */
struct child {
    const struct row *row; /* NULL if there is none */
    uint64_t duration;
};

struct span {
    struct text name, group, text;
    const struct argument *arguments;
    uint64_t begin, end; /* may be nudged by nanoseconds, so that no two on a thread tie */
    uint64_t duration;   /* exact: use this for statistics */
    uint64_t self;
    const struct row *row; /* of the statistics, if it is in them; see `evict` below */
    /* How much of its duration and times the spans of that row inside it have counted already. */
    uint64_t recursive;
    struct sched_times recursive_sched;
    uint32_t pid, tid;
    uint32_t thread; /* a serial number, never reused; 0 for an async span */
    uint32_t depth;  /* 1 at the top of a thread's stack; 0 for an async span */
    enum incomplete incomplete;
    const struct argument *key; /* what paired an async span */
    /* With --memory; either may be NULL. The arguments already hold what timelines show of them. */
    const struct memory_use *memory_begin, *memory_end;
    const struct sched_times *sched; /* NULL if unknown */
    struct child biggest_child;
    const struct frame *stack; /* for lineage_of(); set only if a sink has `measure` */
    bool entered;              /* it was passed to `enter` */
};

enum activity {
    ACTIVITY_UNKNOWN, /* for a loss or a pause */
    ACTIVITY_RUNNING,
    ACTIVITY_RUNNABLE,
    ACTIVITY_SLEEPING,
    ACTIVITY_UNINTERRUPTIBLE,
    ACTIVITY_EXITED, /* only as `next` */
};

struct waker {
    uint32_t pid, tid; /* 0 for an interrupt, or outside the tracer's PID namespace */
    uint32_t cpu;
    struct text name; /* absent for an interrupt */
};

/* A stretch of time that a thread spent in one state. */
struct stint {
    enum activity activity, next; /* `next` is set only when running */
    uint64_t begin, end;
    uint32_t pid, tid, cpu;
    struct text thread_name;
    const struct waker *waker; /* who made it runnable, or NULL */
};

/* A long block inside a span, with --stacks. */
struct wait {
    uint64_t begin, end;
    uint32_t pid, tid;
    struct text stack; /* a line for each frame, innermost first; empty if it was lost */
};

/* All the waits of one name at one stack. */
struct wait_site {
    const struct row *row;
    struct text stack;
    uint64_t count, total, max;
};

/* An instant, a log line or a counter's value. */
struct point {
    struct text name, group;
    const struct argument *value; /* a counter's, or the others' arguments; may be NULL */
    uint64_t time;
    uint32_t pid, tid;
    uint32_t depth; /* how many spans are open around an instant or a log line */
    bool is_log;
};

struct flow_point {
    uint64_t time;
    uint64_t span_begin;  /* equals `time` when an instant stands in for the span */
    uint64_t first_child; /* when the first thing drawn inside the span starts, or UINT64_MAX */
    uint32_t pid, tid;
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
    uint64_t lost;
    struct text file, reason;
};

struct thread_names {
    uint32_t pid, tid;
    struct text process, thread; /* absent if unchanged */
};

/* Statistics of the stack or the async spans of one name and group. Times cover complete ones. */
struct row {
    struct text name, group;
    bool is_async;
    bool has_namesake; /* an async row, beside one of stack spans with the same name and group */
    struct row *evicted_to; /* only during `evict`: the pooled row that takes this one's place */
    uint64_t total, self, sum;
    uint64_t incomplete;
    uint64_t cut;          /* of those, by lost events */
    uint64_t longest_open; /* of those with no end */
    struct histogram durations;
    struct sched_times sched; /* summed over `scheduled` spans, with recursion once */
    uint64_t scheduled;
};

static inline uint64_t row_percentile(const struct row *row, unsigned percent)
{
    return histogram_percentile_despite(&row->durations, percent, row->cut);
}

struct slow_span {
    const struct row *row;
    uint64_t begin, duration, self;
    uint32_t pid, tid;
    uint32_t left_out;          /* arguments that did not fit */
    struct argument *arguments; /* with an async span's key first; may be NULL */
    struct text text;
    struct child biggest_child;
    bool has_sched;
    struct sched_times sched;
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

struct totals {
    uint64_t start, end;
    uint64_t events, lost, filtered, capped;
    uint64_t capped_by[CAP_COUNT];
    uint64_t spans, incomplete, truncated, gaps;
    uint64_t stray_arguments; /* fired with no span open to take them */
    uint64_t processes, threads;
    uint64_t blind_count;
    uint64_t switches_lost; /* scheduler records, which are not events */
    uint64_t unscheduled;   /* complete spans that lack their times for that reason */
    uint64_t waits, stacks_lost;
    bool has_sched;
    bool recursion_capped;
    struct {
        uint64_t rate; /* markers a second, over its busiest stretch */
        uint32_t pid, tid;
        uint16_t module; /* of that stretch's last marker */
        bool is_usdt;    /* most were another provider's probes, or those of functions */
    } busiest;
};

/* Probes that were attached, but of which no firing was recorded. */
struct unfired {
    char list[TEXT_MAX_BYTES];
    size_t size;
    uint64_t unlisted;
};

/* The first TRACEBPF_SNAPSHOT or cause of a dump, and how many there are. */
struct snapshots {
    uint64_t count, time;
    uint32_t pid, tid;
    char reason[TEXT_MAX_BYTES];
    size_t size;
};

/* A process that was killed by a signal, or exited with a status other than 0. */
struct death {
    uint64_t time;
    uint32_t pid;
    int wait_status;
    char name[TASK_NAME_MAX];
    size_t name_size;
};

struct deaths {
    uint64_t count;
    struct death listed[MAX_LISTED_DEATHS]; /* the first, though a signal displaces a status */
    size_t listed_count;
};

#define STOP_INCOMPLETE "incomplete" /* the stop reason of a file that lacks its end */

struct report {
    const struct totals *totals;
    const char *stop_reason;
    bool is_whole;       /* no marker is missing, as far as the trace can tell */
    struct text options; /* see EVENT_OPTIONS; absent if the trace does not say */
    const struct filter *filter;
    const struct row *const *rows; /* by falling total */
    size_t row_count;
    const struct slow_span *slowest; /* MAX_SLOWEST each of stack and async spans, at most */
    size_t slowest_count;
    const struct band *blind; /* the first MAX_LISTED_BLIND */
    size_t blind_listed;
    const struct wait_site *const *wait_sites; /* the top MAX_SLOWEST, by falling total */
    size_t wait_site_count;
    const struct unfired *unfired;
    const struct snapshots *snapshots;
    const struct deaths *deaths;
};

/* Every callback is optional, and what it is passed is valid only during the call. */
struct sink_ops {
    void (*start)(void *state, uint64_t time);
    void (*host)(void *state, const struct event *host); /* an EVENT_HOST */
    void (*names)(void *state, const struct thread_names *names);
    void (*span)(void *state, const struct span *span); /* when it ends, so children come first */
    void (*instant)(void *state, const struct point *point);
    void (*counter)(void *state, const struct point *point);
    /* After both of its spans. */
    void (*flow)(void *state, const struct flow_point *from, const struct flow_point *to);
    void (*band)(void *state, const struct band *band);
    void (*stint)(void *state, const struct stint *stint); /* each thread's in order */
    void (*wait)(void *state, const struct wait *wait);    /* before or after its span */
    void (*finish)(void *state, const struct report *report);

    /* Every event as it comes in, before any filter. */
    void (*event)(void *state, const struct event *event);
    /* A stack span has begun, and by its present name will be drawn. Not with --min-duration or
     * --from. */
    void (*enter)(void *state, const struct span *span);
    /* Every span that ends, before `span`. `counts` is whether it is in the statistics. */
    void (*measure)(void *state, const struct span *span, bool counts);
    /* Rows with `evicted_to` set are about to be freed, so drop every pointer to them. */
    void (*evict)(void *state);
    /* After the thread's last span. */
    void (*thread_end)(void *state, uint32_t thread);
};

struct sink {
    const struct sink_ops *ops;
    void *state;
};

#endif
