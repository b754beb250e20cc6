/* The builder's state, and the questions about it that several of its files ask. */
#pragma once

#include "lib/base/units.h"
#include "lib/spans/builder.h"

/* What --sched keeps for each thread. */

/* A marker that is preempted after taking its timestamp arrives after later time slices. */
#define KEPT_SLICES 8
#define NOT_YET UINT64_MAX

/* The thread's sums at one time. */
struct sched_counts {
    uint64_t cpu, blocked, switches;
    bool known;
    uint64_t unknown; /* time off the CPU after a switch that the kernel did not report */
};

/* A stay on a CPU, and the time off it that follows. A tick that finds time stolen splits it. */
struct time_slice {
    uint64_t begin, end, woken;
    uint64_t kept_pace;  /* for how long, as ticks show, nothing was stolen from it */
    uint64_t ran_before; /* how long the same stay had lasted at `begin` */
    uint64_t charged;    /* CPU time, once it has ended */
    uint64_t earliest;   /* if `inferred`, when it may have begun */
    struct sched_counts start;
    enum activity next;
    bool inferred;    /* it began at `begin` or before; the kernel did not report it */
    bool missed_wake; /* so `start` counts the time since `earliest` as blocked */
    bool shared;      /* what was stolen is spread evenly over its length after `kept_pace` */
};

#define KEPT_WAITS 8
#define KEPT_LAST_WAITS 256

struct schedule {
    struct time_slice slices[KEPT_SLICES];
    uint64_t slice_count; /* 0 until we know what the thread is doing */
    uint64_t runtime; /* the kernel's count when the last time slice began or ended, or NOT_YET */
    uint64_t drawn_to;
    uint64_t whole_from; /* as the builder's, for losses that concern only this thread */
    uint32_t cpu;
    bool has_waker;
    struct waker waker;
    char waker_name[TASK_NAME_MAX];
    struct stall stall; /* the longest since it last had a CPU; its time is 0 if there is none */
    char stall_names[2 * NAME_MAX_BYTES];
    struct sched_counts *begins; /* of the open spans */
    uint32_t capacity;
    /* See waits.c. These are the times of waits, or 0. */
    uint64_t undrawn[KEPT_WAITS], undrawn_count;
    struct lock_wait {
        uint64_t time, span, clock;
        uint32_t depth;
    } lock_wait, outer_lock_wait; /* the second is in a span around that of the first */
};

static inline struct time_slice *last_slice(struct schedule *schedule)
{
    return schedule->slice_count ? &schedule->slices[(schedule->slice_count - 1) % KEPT_SLICES]
                                 : NULL;
}

#define UNKNOWN_NAME TEXT("(unknown)")
#define SPAN_OVERHEAD 256 /* generous for either timeline record, without its strings */
#define LABEL_CACHE_BITS 10

/* The arguments of an open span, or those that wait for a thread's next marker. */
struct argument_list {
    struct argument *first;
    uint64_t events; /* markers that share the span's fate, if a filter or a cap leaves it out */
};

/* What the builder knows of one site of a marker. */
struct marker_site {
    struct table_node node;
    struct text location;
    uint32_t number, partner; /* as in struct place */
    uint16_t module;
    bool is_in_use; /* during a sweep */
    struct habits habits;
    uint32_t own_ends[4];     /* the sites of ends that have closed its spans in the same call */
    uint32_t trusted_end;     /* and of one that was in doubt, but proved to close them */
    uint64_t file, line;      /* hashes of its location, without and with the line */
    uint64_t anchor_distance; /* the least from its anchor to that of the span that it was in */
};

static inline bool site_has_own_end(const struct marker_site *site, uint32_t end)
{
    return site && (site->own_ends[0] == end || site->own_ends[1] == end ||
                    site->own_ends[2] == end || site->own_ends[3] == end);
}

/* An open span, on a stack or async. */
struct frame {
    /* The fast path sets these, and needs the rest of an unused frame to be zero. */
    struct label *label;
    struct marker_site *site; /* or NULL */
    uint64_t address;         /* the `frame` of its begin's place */
    uint64_t begin;
    uint64_t fired;    /* its begin before any nudge */
    uint64_t overhead; /* its thread's at its begin; off a stack, its own so far */
    uint64_t children; /* time spent in complete spans inside it, less their overhead */
    uint64_t first_child;
    uint64_t serial; /* as in struct span */
    struct child biggest_child;
    uint32_t origin;
    uint16_t module;
    bool is_scope; /* or paired: no plain end can close it */
    bool is_bare;  /* the fast path may close it */
    struct argument_list arguments;

    struct argument *text;
    uint64_t idle; /* of the spans inside it, as in struct span */
    struct flow_end *flows;
    struct measurements *readings;       /* at its begin, or NULL */
    struct span_owner *owner, *as_owner; /* as in struct span */
    struct resident *resident;           /* or NULL */
    /* See leaks.c. */
    uint64_t suspect_since; /* when it first looked leaked, or 0 */
    uint32_t repeats;
    uint32_t parked_count, forgotten;
    struct parked *parked; /* a list of those that were above it, the outermost first */

    uint32_t paired_depth; /* by its source's count; 0 once the source has given it up */
    uint16_t flow_count;
    uint16_t label_bytes; /* charged to its process, if it was the first with its label */
    bool is_paired;
    bool is_async, entered;
    bool is_paused;  /* or, once it has ended, outside the time range */
    bool is_trusted; /* ends that suit it have proved to be for the spans above it */
    bool is_revived;
    /* See selection.c. */
    bool is_unselected, is_unjudged, is_selected_leak;
    bool is_in_doubt; /* it, or a span around it, is unjudged */
    bool lost_child;  /* while it was unjudged */
    uint32_t begin_number;
};

/* A span that has been taken off its stack as leaked, but may yet end. */
struct parked {
    struct parked *prev, *next;
    struct frame frame;
    struct sched_counts counts; /* at its begin */
    uint64_t others;            /* the part of its parent's `children` that is not its own */
};

/* An async span, or a suspended one. */
struct open_async {
    struct table_node node;
    struct frame frame;
    struct thread *latest_of; /* the thread that began it, until that begins another, or NULL */
    uint32_t thread, tid, end_tid;
    uint32_t losses; /* as in struct async_event; for a suspended span, not 0 after any gap */
    uint16_t name_size, key_size;
    bool lacks_begin;

    uint64_t covered_until;  /* the latest end of a child */
    uint64_t parent_covered; /* its owner's `children` at its begin */
    /* Over its visits. */
    struct sched_sums sums;
    uint64_t visited, unknown;
    uint32_t visitors; /* at present */
    bool was_entered, lacks_times;
    char key[]; /* the value's type, the name, a NUL, and the value */
};

/* A stretch in which a thread works for an async span, or goes on with a suspended one. */
struct visit {
    struct span_owner *owner; /* NULL if that span is not known */
    uint64_t begin, overhead; /* the thread's then */
    uint64_t drawn_begin;     /* nudged, as those of spans are */
    uint64_t children;        /* as in struct frame */
    struct sched_counts counts;
    uint64_t address; /* of the marker that began it */
    uint32_t site;
    uint32_t depth;   /* of the thread's stack below it */
    bool is_inferred; /* from a marker's place, and not declared by the program */
};

/* An open span of a coroutine or a fiber, which markers find by address; see residents.c. */
struct resident {
    uint64_t address, serial;
    bool is_anchored;      /* `address` is its anchor, and not its frame */
    struct thread *thread; /* on whose stack it is, at `depth`; or else NULL */
    uint32_t depth;
    struct open_async *suspended;
    struct argument_list doubtful; /* that `doubter` has fired, maybe for another coroutine */
    struct thread *doubter;
};

/* Twice what the kernel side tracks, since an exit can be lost. */
#define MAX_TASKS 131072

struct process {
    struct table_node node;
    struct builder *builder;
    uint32_t serial, pid;
    struct process_names names;
    struct table async;
    uint64_t born, paused_since;
    uint64_t plotted[MEASUREMENT_COUNT];
    size_t memory;
    struct thread *threads; /* a list */
    void *residents;        /* a tree of <search.h> */
    uint32_t anchored;      /* how many of them are */
    uint64_t last_serial;
    bool has_fibers;  /* its threads seem to switch stacks */
    bool has_resumed; /* a span of a fiber has ended after it was suspended */
    bool has_past;    /* some of its begins may have fired unseen */
    bool is_counted;  /* in the totals, since one of its threads has fired a marker */
    bool exited;
};

/* Followed by the event's strings. */
struct held_event {
    struct held_event *next;
    struct event event;
};

/* Events held back behind an end whose span is in doubt; see lookahead.c. */
struct lookahead {
    struct held_event *first, *last;
    struct held_event *judged; /* the last one weighed so far */
    uint32_t count;
    uint32_t owner;          /* the depth of the span that the end's own function began */
    uint32_t depth;          /* how many of the open spans plain nesting leaves open */
    uint32_t nested, scopes; /* spans begun among the held events and still open */
    bool repeated;           /* a span that plain nesting leaves open has begun again */
    bool is_even;            /* the end suits the span at `owner` no better than the top one */
};

struct thread {
    struct table_node node;
    uint32_t serial, tid;
    struct builder *builder;
    struct process *process;
    struct thread *prev, *next; /* in its process */
    struct task_name name;
    struct frame *frames;
    uint32_t depth, capacity;
    uint64_t overflow;                   /* open spans above `frames` that a cap dropped */
    uint64_t now;                        /* rises strictly, so that no viewer has to break a tie */
    uint64_t clock;                      /* the time of the last begin or end, before any nudge */
    uint64_t overhead;                   /* what its markers have cost so far */
    uint64_t marked_at, last_cost, owed; /* of its last marker that had a cost */
    uint64_t highest;                    /* of the frames of its markers that have sites */
    uint64_t searched_at;                /* the frame for which other threads were last searched */
    struct visit *visits;
    uint32_t visit_count, visit_capacity;
    uint64_t visit_overflow;  /* those above `visits` that a cap dropped */
    struct resident *doubted; /* that holds arguments of this thread in doubt */

    /* Stands for the spans that began before we could see them: at attach, fork or a gap. */
    struct frame unseen;
    enum incomplete unseen_flag;
    uint32_t height;   /* levels drawn since then */
    bool is_fresh;     /* no marker since then */
    bool is_marked;    /* it has fired one at all */
    bool was_selected; /* one of its spans has been */

    bool is_named, is_imported;      /* as in struct thread_event */
    struct argument_list pending;    /* for its next marker */
    struct schedule *schedule;       /* with --sched */
    struct open_async *latest_async; /* that it began, while that is open */
    struct lookahead lookahead;
};

/* A begin that the fast path takes. */
struct known_begin {
    uint32_t token;
    struct label *label;
    struct marker_site *site;
};

struct builder {
    const struct filter *filter;
    struct totals *totals;
    uint64_t from, until; /* the filter's range, in absolute times */
    struct thread *recent_thread;
    size_t memory;
    uint64_t backlog;
    uint64_t last_serial; /* of a span */
    bool wants_enter, wants_visits, allows_fast_path;
    bool selects;  /* by --where, or a list of spans */
    bool has_keys; /* spans need what --by and --where may ask of them */
    char values[MAX_SPLIT_BYTES];
    struct span bare_span;           /* see fast_path.c */
    struct sinks measuring, drawing; /* those of `sinks` that have `measure`, and `span` */
    struct sinks sinks;

    struct table threads, processes, labels, sites, locations, given_names;
    size_t sites_kept;     /* by the last sweep */
    uint64_t untraced_at;  /* when the tracing of a thread last ended before that thread did */
    uint32_t retired[256]; /* the serials of the last processes to go, as a ring */
    size_t retired_count;
    size_t sweep_at; /* the count of labels at which to free those with no references */
    /* Caches, since hashing names would dominate. */
    struct label *labels_by_name[1 << LABEL_CACHE_BITS];
    struct known_begin known_begins[1 << LABEL_CACHE_BITS]; /* by token */
    struct marker_site *sites_by_number[1 << LABEL_CACHE_BITS];

    uint64_t switches_whole_from; /* no scheduler record has been lost since */
    struct table waits, call_stacks;
    size_t stack_bytes;
    uint64_t last_stack_id, last_sample_id;
    /* Undrawn waits of threads that have exited: see waits.c. */
    struct last_wait {
        uint32_t thread, pid, tid;
        uint64_t time;
    } last_waits[KEPT_LAST_WAITS];
    uint64_t last_wait_count;
    struct deadlocks deadlocks;
    struct table flows_waiting, flows_delivered;
    size_t flow_ends;
    uint64_t armed_at[MAX_MODULES]; /* for files that got their probes late */
};

#define EMIT(builder, callback, ...) SINKS_CALL(&(builder)->sinks, callback, __VA_ARGS__)

static inline uint64_t thread_tick(struct thread *thread, uint64_t time)
{
    return thread->now = later(time, thread->now + 1);
}

static inline struct frame *thread_top(struct thread *thread)
{
    return thread->depth ? &thread->frames[thread->depth - 1] : &thread->unseen;
}

/*
 * Adds the overhead since the thread's last marker. A marker's time is taken about halfway through
 * it. No more can be overhead than has passed, but since markers differ in cost, what a quick one
 * leaves over is owed by the next.
 */
static inline void thread_charge(struct thread *thread, uint64_t time, uint64_t cost)
{
    uint64_t due = (thread->last_cost + cost) / 2 + thread->owed;

    time = later(time, thread->marked_at);

    uint64_t charged = earlier(due, time - thread->marked_at);
    thread->overhead += charged;
    thread->owed = earlier(due - charged, cost);
    thread->marked_at = time;
    thread->last_cost = cost;
}

/* The visit that a new span would be directly inside, or NULL. */
static inline struct visit *thread_visit(struct thread *thread)
{
    struct visit *last = thread->visit_count ? &thread->visits[thread->visit_count - 1] : NULL;

    return last && last->depth == thread->depth ? last : NULL;
}

/* A span that has ended gets no more children. `visit` may be NULL. */
static inline struct span_owner *visit_open_owner(const struct visit *visit)
{
    return visit && visit->owner && visit->owner->open ? visit->owner : NULL;
}

static inline struct habits *habits_of(const struct frame *frame)
{
    return frame->site ? &frame->site->habits : &frame->label->habits;
}

/* Whether it is more likely to be leaked than open. */
static inline bool frame_is_suspect(const struct frame *frame)
{
    return frame->suspect_since && !habits_of(frame)->nests;
}

static inline bool frame_is_anchored(const struct frame *frame)
{
    return frame->resident && frame->resident->is_anchored;
}

/* Whether a plain end at this frame cannot be for a span below it: a scope, or a caller's span. */
static inline bool frame_shields(const struct frame *frame, uint64_t address)
{
    return frame->is_scope || (frame->site && frame->address > address);
}

static inline bool frames_are_far(uint64_t one, uint64_t other)
{
    return later(one, other) - earlier(one, other) >= FAR_FRAME;
}

/* Whether a begin at this site and frame stands after the span's own end, in the same file. */
static inline bool frame_is_passed(const struct frame *frame, const struct marker_site *site,
                                   uint64_t address)
{
    return site && frame->address == address && frame->site && !frame->is_scope &&
           frame->site->partner > frame->site->number && site->number > frame->site->partner &&
           site->file == frame->site->file && !frame->site->habits.nests;
}

/* Whether the span's begin stands before the marker in the same source file. */
static inline bool frame_precedes(const struct frame *frame, const struct event *event)
{
    return frame->site && frame->module == event->module &&
           frame->site->number <= event->place.site &&
           (event->kind == EVENT_BEGIN && !event->begin.is_scope
                ? true /* whose place does not tell the file */
                : frame->site->number >= event->place.first_in_file);
}

/* Whether the begin is the one that opened the span, in a call at the same place on the stack. */
static inline bool frame_is_repeated(const struct frame *frame, const struct event *begin)
{
    if (frame->address != begin->place.frame || frame->module != begin->module ||
        frame->is_scope != begin->begin.is_scope || frame->is_paired)
        return false;
    if (frame->site)
        return frame->site->number == begin->place.site;
    return !frame->is_scope && frame->origin == begin->begin.origin &&
           text_equal(frame->label->name, begin->edge.name);
}

static inline struct thread *thread_find(const struct builder *builder, uint32_t serial)
{
    return table_find(&builder->threads, &serial, sizeof serial);
}

static inline bool in_range(const struct builder *builder, uint64_t begin, uint64_t end)
{
    return end >= builder->from && begin <= builder->until;
}

static inline bool filter_thins(const struct filter *filter, const struct span *span)
{
    return span->duration < filter->min_duration || (filter->depth && span->depth > filter->depth);
}

/* Whether the span belongs in the statistics. */
static inline bool frame_counts(const struct frame *frame)
{
    return !frame->is_paused && frame->label->is_kept && !frame->is_unselected;
}

static inline void frame_note_child(struct frame *parent, struct label *label, uint64_t duration)
{
    if (duration <= parent->biggest_child.duration)
        return;
    label_release(parent->biggest_child.label);
    parent->biggest_child = (struct child){label_hold(label), duration};
}

/* Whether the begin or end is that of a scope, or of a paired span, which nests as strictly. */
static inline bool event_is_scope(const struct event *event)
{
    return event->kind == EVENT_BEGIN ? event->begin.is_scope
                                      : event->kind != EVENT_END || event->end.is_scope;
}
