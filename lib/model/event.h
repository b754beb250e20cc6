/*
 * What sources produce, and captures store: a header, and one struct for each kind.
 *
 * Times are CLOCK_MONOTONIC nanoseconds. Threads and processes go by serial numbers, which unlike
 * the kernel's ids are never reused. Each thread's events come in order, after its EVENT_THREAD.
 * Strings are borrowed, and within the limits of text.h.
 */
#pragma once

#include "lib/base/text.h"
#include "lib/model/measurement.h"

#define MAX_MODULES 4096

/* Captures store the numbers of the enums here. Beside each kind is its member of `event`. */
enum event_kind {
    /* Markers: what a program fired. Each counts as an event of the trace, unless it is derived. */
    EVENT_UNKNOWN,     /* a marker that the tracer does not understand */
    EVENT_BEGIN,       /* begin */
    EVENT_END,         /* end */
    EVENT_ARGUMENT,    /* argument */
    EVENT_ASYNC_BEGIN, /* async */
    EVENT_ASYNC_END,   /* async */
    EVENT_INSTANT,     /* instant */
    EVENT_LOG,         /* log */
    EVENT_COUNTER,     /* counter */
    EVENT_FLOW_OUT,    /* flow */
    EVENT_FLOW_IN,     /* flow */
    EVENT_PAUSE,
    EVENT_RESUME,
    EVENT_SNAPSHOT,     /* snapshot */
    EVENT_PAIRED_BEGIN, /* paired_begin */
    EVENT_PAIRED_END,   /* paired_end */
    EVENT_ASYNC_SPAN,   /* async_span */
    EVENT_MAKE_ASYNC,   /* async: the module's innermost span goes on as this async span */
    EVENT_THREAD_NAME,  /* thread_name */
    EVENT_SILENT,       /* a probe hit that only supplies arguments to a later one */
    EVENT_DROPPED,      /* a probe hit past its source's cap on open spans */
    EVENT_ASYNC_ENTER,  /* async: the thread works for that span, until it leaves */
    EVENT_ASYNC_LEAVE,  /* leave */

    /* Metadata about threads, processes and files. */
    EVENT_THREAD = 32, /* description */
    EVENT_GAP,         /* gap: markers are missing */
    EVENT_EXEC,
    EVENT_THREAD_EXIT,  /* thread_exit */
    EVENT_PROCESS_EXIT, /* process_exit */
    EVENT_BLIND,        /* blind */
    EVENT_HOST,         /* host */

    /* From the scheduler, about threads that are described with `has_sched`. */
    EVENT_OFF_CPU,            /* cpu_switch */
    EVENT_ON_CPU,             /* cpu_switch */
    EVENT_WAKE,               /* waker */
    EVENT_WAIT,               /* wait */
    EVENT_STACK,              /* stack */
    EVENT_SCHED_GAP,          /* gap: scheduler events were lost, none later than `until` */
    EVENT_SLICE_CHECKPOINT,   /* slice_checkpoint */
    EVENT_SPAN_CHECKPOINT,    /* span_checkpoint */
    EVENT_TICK = 48,          /* tick */
    EVENT_STACK_PENDING = 51, /* stack: it is being resolved, for a thread that is still blocked */
    EVENT_SAMPLE,             /* sample; from any thread, with --profile */
    EVENT_HOLD,               /* hold */
    EVENT_STALL,              /* stall */
    EVENT_DEADLOCK,           /* deadlock */

    /* Metadata about the trace as a whole. */
    EVENT_UNFIRED = 47, /* unfired */
    EVENT_OPTIONS = 49, /* options */
    EVENT_SKIPPED = 50, /* skipped */

    EVENT_CGROUP = 56, /* cgroup: the path of that of the thread's process, which may have moved */

    EVENT_KIND_COUNT = 57,

    EVENT_RUN = 255, /* run: only in a batch that takes runs, and never stored */
};

enum value_type {
    VALUE_INT,
    VALUE_DOUBLE,
    VALUE_STRING
};

struct value {
    enum value_type type;
    union {
        int64_t integer;
        double real;
    };
    struct text string;
};

/* Why a span's length is not known. */
enum incomplete {
    COMPLETE,
    NO_BEGIN,
    NO_END,
    ACROSS_GAP
};

/* Whether a span meets the conditions of --where. */
enum where_match {
    MATCH_UNJUDGED,
    MATCH_YES,
    MATCH_LEAKED, /* it does, but its end was skipped, so later spans only seem to be inside it */
    MATCH_NO,
};

enum activity {
    ACTIVITY_UNKNOWN, /* for a loss or a pause */
    ACTIVITY_RUNNING,
    ACTIVITY_RUNNABLE,
    ACTIVITY_SLEEPING,
    ACTIVITY_UNINTERRUPTIBLE,
    ACTIVITY_EXITED,
};

#define FAR_FRAME UINT64_C(6144) /* more bytes than most frames, and fewer than any stack */

/* Where a marker fired, as far as its source knows. */
struct place {
    struct text location; /* "file:line" */
    /*
     * With a site: the stack pointer before the call of its function, so the same for all of that
     * call's markers. Without: a stack pointer that only a repeat of the same begin shares, or 0.
     */
    uint64_t frame;
    uint64_t anchor; /* in a coroutine: an address in its state, which rises with the site */
    uint32_t site;   /* numbers the module's markers by file and line, from 1; or 0 */
    union {
        /*
         * Of a plain begin: the site of the end that the source text pairs it with; its own site if
         * that is in doubt; 0 if it has none.
         */
        uint32_t partner;
        uint32_t first_in_file; /* of any other marker: the lowest site of its source file */
    };
};

/* What every begin and end has. An end's strings replace the begin's, where they are present. */
struct span_edge {
    struct text name, group, text;
    const struct measurements *readings; /* or NULL */
};

struct begin_event {
    struct span_edge edge;
    uint64_t children, overhead; /* in a checkpoint: so far, as in struct span */
    uint32_t origin; /* for a marker with no site: identifies the function that fired it, or is 0 */
    bool is_scope;
    bool is_suspended; /* in a checkpoint */
};

struct end_event {
    struct span_edge edge;
    uint32_t origin;
    bool is_scope; /* then its strings only repeat the begin's */
};

/*
 * A span that its source has paired: the JSON reader, a spec or --function. The source numbers its
 * open spans on each thread by depth, from 1, and the builder does not look for another match.
 */
struct paired_begin_event {
    struct span_edge edge;
    uint64_t children, overhead; /* as in struct begin_event */
    uint32_t depth;
};

struct paired_end_event {
    struct span_edge edge;
    uint32_t depth; /* 0 if the source saw no begin */
    enum incomplete incomplete;
    bool keeps_name; /* its strings are used only if the span is no longer open */
};

enum argument_owner {
    OWNER_OPEN_SPAN, /* the innermost, or else the async span that the thread began last */
    OWNER_NEXT_END_OR_INSTANT, /* the thread's next paired end or instant */
    OWNER_NEXT_ASYNC,          /* its next async marker */
    OWNER_NEXT_MARKER,         /* its next instant or async marker, whichever comes */
};

struct argument_event {
    struct text key;
    struct value value;
    enum argument_owner owner;
};

/* Paired within a process, by name and key. */
struct async_event {
    struct text name, group;
    struct value key;
    uint64_t children;  /* as in struct begin_event */
    uint32_t losses;    /* differs between two markers if the process lost any in between */
    bool is_superseded; /* in a checkpoint: its thread has begun another async span since */
    bool was_entered;   /* in a checkpoint */
};

/*
 * The Python and Rust packages make up such ids, and outputs call them by this key, so that `id` is
 * left for an argument of the program's own.
 */
#define AUTOMATIC_ID_KEY TEXT("async_id")
#define FIRST_AUTOMATIC_ID UINT64_C(1000000000000000)
#define AUTOMATIC_IDS UINT64_C(1000000000000)

/* What outputs call the value that pairs an async span. */
static inline struct text async_key_name(const struct value *key)
{
    if (key->type == VALUE_STRING)
        return TEXT("key");
    return (uint64_t)key->integer - FIRST_AUTOMATIC_ID < AUTOMATIC_IDS ? AUTOMATIC_ID_KEY
                                                                       : TEXT("id");
}

struct leave_event {
    bool is_inexact; /* the thread may also have worked for the span unseen, or left it earlier */
};

/* A whole async span, which ends at the event's time. It counts as two markers. */
struct async_span_event {
    struct text name, group;
    struct value key;
    uint64_t begin;
    enum incomplete incomplete;
    uint32_t end_tid; /* of the thread that ended it, if that is another; else 0 */
};

struct instant_event {
    struct text name, group;
};

struct counter_event {
    struct text name, group;
    struct value value; /* never a string */
};

struct flow_event {
    uint64_t id;
    bool crosses_clocks; /* in a merge, so its other end may seem to be on the wrong side of it */
};

/* A new or renamed thread. The event's time is its birth. */
struct thread_event {
    struct text name, process_name;
    struct text host; /* present only in a merge, and empty if unknown */
    uint32_t process, pid, tid;
    uint32_t real_pid, real_tid; /* in a merge, which renumbers the others */
    uint32_t cpu;
    bool has_sched;
    bool is_imported; /* every end has its begin, and arguments may hold the scheduler's times */
    bool is_named;    /* by the program, whose name for it outranks the kernel's */
    bool is_seen_from_exec; /* so no span of its process began before the trace */
    bool is_unmarked;       /* it has fired no marker so far */
};

/* The event's thread is 0 if the loss could be in any. */
struct gap_event {
    uint64_t lost, until;
};

struct thread_exit_event {
    bool is_inferred; /* it was only noticed at this time, or only its trace has ended */
};

struct process_exit_event {
    uint32_t process, pid;
    uint32_t wait_status; /* as wait() gives it, or 0 if unknown */
};

/* A file had no probes, so its markers may be missing. The event has a module if they came late. */
struct blind_event {
    struct text file, reason;
    uint64_t until; /* 0 while the probes are still to come */
    uint32_t pid;
    bool is_before_window; /* no fault: a flight recorder kept only the open spans from then */
};

/* The first event, if the host is known. */
struct host_event {
    struct text name, kernel;
    uint64_t wall;          /* nanoseconds since 1970, at the event's time */
    bool has_private_flows; /* their ids are made up, and mean nothing in another trace */
};

struct switch_event {
    uint64_t cpu_time; /* the thread's, so far */
    uint32_t cpu;
    enum activity next; /* on leaving the CPU */
};

/* The thread is still running. */
struct tick_event {
    uint64_t cpu_time;
};

struct waker {
    uint32_t pid, tid; /* 0 for an interrupt, or outside the tracer's PID namespace */
    uint32_t cpu;
    struct text name; /* absent for an interrupt */
};

/* The thread was blocked from the event's time, and its stack was taken. */
struct wait_event {
    uint64_t until;
    uint64_t
        weight; /* 0 for a long wait; for a sample of short ones, the time that it stands for */
};

/* The thread was on a CPU, and its stack was taken. */
struct sample_event {
    uint64_t period; /* 0 for samples that were lost, in no thread */
    uint64_t lost;
    uint32_t cpu;
};

/* These two are what a thread is blocked on if it waits for no object. */
#define ON_SLEEP "sleep"
#define ON_PAGE_FAULT "page fault"

/*
 * For the wait or sample with the same thread and time. It may precede that, or follow the thread's
 * exit.
 */
struct stack_event {
    struct text frames; /* a line for each, innermost first */
    /* Of a wait; each is absent if unknown, and a futex or a sleep needs no call. */
    struct text on, call;
    uint32_t pid;
};

/* A thread that may be no target. Its ids are 0 outside the tracer's PID namespace. */
struct other_thread {
    struct text name, process_name;
    uint32_t pid, tid;
};

/* Who a part of a wait was for. These have the wait's thread and time, and precede its stack. */
struct hold_event {
    struct other_thread holder;
    struct text frames; /* the holder's as it let go, or absent */
    uint64_t from, until;
    uint32_t waiter_pid;
    bool is_lock;        /* or else that thread only ended the wait */
    bool is_last_reader; /* of a read-write lock, which it may have taken long after `from` */
};

enum stall_kind {
    STALL_RIVAL,     /* another thread had the CPU */
    STALL_THROTTLED, /* by a cgroup's quota */
    STALL_IDLE_CPU,  /* which was slow to wake up */
    STALL_STOLEN,    /* by a hypervisor or interrupts; the builder finds these itself */
};

/* From the event's time, the thread was runnable but had no CPU. Precedes its EVENT_ON_CPU. */
struct stall_event {
    struct other_thread rival; /* if throttled, only a name, which is the cgroup's */
    uint64_t until;
    enum stall_kind kind;
};

/* The thread is in a cycle of lock waits at the event's time. These recur while that lasts. */
struct deadlock_event {
    struct text name, lock, frames;
    uint64_t since; /* or 0 if it blocked before the trace */
    uint32_t pid, tid;
    uint32_t holder_tid;
    uint32_t first_tid; /* the lowest in the cycle */
    bool is_new;
};

/* A thread's scheduler counts at one time. Only differences mean anything. */
struct sched_sums {
    uint64_t cpu, blocked, switches;
};

/* Stands for an EVENT_ON_CPU from before a checkpoint, and all that preceded it. */
struct slice_checkpoint_event {
    struct sched_sums sums;
    uint64_t cpu_time;
    uint64_t earliest; /* if inferred, when the time slice may have begun */
    uint32_t cpu;
    bool is_inferred, missed_wake; /* as in struct time_slice */
};

/* Follows the begin of each open span in a checkpoint. */
struct span_checkpoint_event {
    struct sched_sums sums; /* when it began */
    uint64_t unknown;       /* of its time before the checkpoint's time slice */
    bool is_known;
};

/* Probes that were attached, but never fired. */
struct unfired_event {
    struct text list;
    uint64_t unlisted;
};

/* What was missing from an imported file, or could not be used. */
struct skipped_event {
    uint64_t events, arguments;
};

/* A marker that is like an earlier one but for its time, thread and frame. */
struct repeat {
    const struct event *like; /* has a token, and no shortened string */
    uint64_t time, frame;
};

/* Markers in a row on one thread. They take a sixth of the space, which is most of their cost. */
struct run_event {
    const struct repeat *repeats;
    size_t count;
};

struct event {
    uint64_t time;
    uint32_t thread;
    /*
     * Optional, to spare comparisons: two events of one source with the same token, unless that is
     * 0, differ only in time, thread and frame.
     */
    uint32_t token;
    uint16_t module;   /* identifies the file that fired it */
    uint8_t kind;      /* an enum event_kind */
    uint8_t shortened; /* how many of its strings were */
    bool is_paused;    /* its process is */
    bool is_derived;   /* a further event from one probe hit, so it does not count as a marker */
    bool is_usdt;      /* from a spec or --function, and not from the markers of tracebpf.h */
    bool is_replayed;  /* made by the flight recorder, so its thread need not have been running */
    uint32_t cost;     /* what a marker takes from its thread, by the source's estimate; or 0 */
    /* These two concern a begin, with --where. The pipeline sets them, and no capture has them. */
    union {
        uint32_t begin_number; /* for the builder that judges spans: counts begins, from 1 */
        uint32_t match;        /* for the builder that follows it: an enum where_match */
    };
    struct place place;
    union {
        struct async_event async; /* first, as one of the largest, so that {0} clears them all */
        struct thread_event description;
        struct span_edge edge; /* of any begin or end */
        struct begin_event begin;
        struct end_event end;
        struct paired_begin_event paired_begin;
        struct paired_end_event paired_end;
        struct argument_event argument;
        struct async_span_event async_span;
        struct leave_event leave;
        struct instant_event instant;
        struct text log, snapshot, thread_name, cgroup;
        struct counter_event counter;
        struct flow_event flow;
        struct gap_event gap;
        struct thread_exit_event thread_exit;
        struct process_exit_event process_exit;
        struct blind_event blind;
        struct host_event host;
        struct switch_event cpu_switch;
        struct tick_event tick;
        struct waker waker;
        struct wait_event wait;
        struct sample_event sample;
        struct stack_event stack;
        struct hold_event hold;
        struct stall_event stall;
        struct deadlock_event deadlock;
        struct slice_checkpoint_event slice_checkpoint;
        struct span_checkpoint_event span_checkpoint;
        struct unfired_event unfired;
        struct text options; /* those that change how long spans seem; the last such event holds */
        struct skipped_event skipped;
        struct run_event run;
    };
};

/* An event of that kind, thread and time. The rest is designated initializers, if any. */
#define EVENT(kind_, thread_, time_, ...) \
    ((struct event){.kind = (kind_), .thread = (thread_), .time = (time_), __VA_ARGS__})

static inline struct event event_of_repeat(const struct repeat *repeat, uint32_t thread)
{
    struct event event = *repeat->like;

    event.time = repeat->time;
    event.thread = thread;
    event.place.frame = repeat->frame;
    return event;
}

static inline bool event_is_marker(const struct event *event)
{
    return event->kind < EVENT_THREAD;
}

static inline bool event_is_begin(const struct event *event)
{
    return event->kind == EVENT_BEGIN || event->kind == EVENT_PAIRED_BEGIN;
}

static inline bool event_is_end(const struct event *event)
{
    return event->kind == EVENT_END || event->kind == EVENT_PAIRED_END;
}

/* Whether it has had to wait for symbols, and so is out of order with its thread's events. */
static inline bool event_is_resolved(const struct event *event)
{
    return event->kind == EVENT_STACK || event->kind == EVENT_STACK_PENDING ||
           event->kind == EVENT_HOLD || event->kind == EVENT_DEADLOCK;
}

/* The bytes of its call stack, if it has one. */
static inline size_t event_stack_size(const struct event *event)
{
    return event->kind == EVENT_STACK      ? event->stack.frames.size
           : event->kind == EVENT_HOLD     ? event->hold.frames.size
           : event->kind == EVENT_DEADLOCK ? event->deadlock.frames.size
                                           : 0;
}

/* NULL unless it is a begin or an end that has some. */
static inline const struct measurements *event_readings(const struct event *event)
{
    return event_is_begin(event) || event_is_end(event) ? event->edge.readings : NULL;
}

/* How many of a program's markers it records. */
static inline unsigned event_markers(const struct event *event)
{
    return event_is_marker(event) && !event->is_derived ? 1 + (event->kind == EVENT_ASYNC_SPAN) : 0;
}

/* For a source, which keeps `last`. Gives 0 once they have run out, since none may be reused. */
static inline uint32_t event_new_token(uint32_t *last)
{
    return *last < UINT32_MAX ? ++*last : 0;
}
