/*
 * The builder's state, and what the files in this folder offer each other. They are listed from the
 * bottom up: each file calls only those before it.
 */
#pragma once

#include "lib/base/units.h"
#include "lib/spans/builder.h"

/* What --sched keeps for each thread. */

/* A marker that is preempted after taking its timestamp arrives after later time slices. */
#define KEPT_SLICES 4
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
    struct sched_counts *begins; /* of the open spans */
    uint32_t capacity;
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

/* An open span, on a stack or async. */
struct frame {
    struct label *label;
    struct argument *text;
    struct argument_list arguments;
    struct flow_end *flows;
    struct measurements *readings; /* at its begin, or NULL */
    uint64_t begin;
    uint64_t fired;    /* its begin before any nudge */
    uint64_t children; /* time spent in complete spans inside it */
    struct child biggest_child;
    uint64_t first_child;
    uint32_t origin;
    uint32_t paired_depth; /* by its source's count; 0 once the source has given it up */
    uint16_t module, flow_count;
    uint16_t label_bytes; /* charged to its process, if it was the first with its label */
    bool is_paired;
    bool is_scope; /* or paired: no plain end can close it */
    bool is_async, entered;
    bool is_paused;  /* or, once it has ended, outside the time range */
    bool is_trusted; /* its function is known to end spans that others began */
};

struct open_async {
    struct table_node node;
    struct frame frame;
    struct thread *latest_of; /* the thread that began it, until that begins another, or NULL */
    uint32_t thread, tid, losses;
    uint16_t name_size, key_size;
    char key[]; /* the value's type, the name, a NUL, and the value */
};

struct process {
    struct table_node node;
    struct builder *builder;
    uint32_t serial, pid;
    struct task_name name;
    struct table async;
    uint64_t born, paused_since;
    uint64_t plotted[MEASUREMENT_COUNT];
    size_t memory;
    uint32_t threads;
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
    uint64_t culprits;       /* a bit for the hash of each function seen to skip an end */
};

struct thread {
    struct table_node node;
    uint32_t serial, tid;
    struct builder *builder;
    struct process *process;
    struct task_name name;
    struct frame *frames;
    uint32_t depth, capacity;
    uint64_t overflow; /* open spans above `frames` that a cap dropped */
    uint64_t now;      /* rises strictly, so that no viewer has to break a tie */
    uint64_t clock;    /* the time of the last begin or end, before any nudge */

    /* Stands for the spans that began before we could see them: at attach, fork or a gap. */
    struct frame unseen;
    enum incomplete unseen_flag;
    uint32_t height; /* levels drawn since then */
    bool is_fresh;   /* no marker since then */

    bool is_named, is_imported;      /* as in struct thread_event */
    struct argument_list pending;    /* for its next marker */
    struct schedule *schedule;       /* with --sched */
    struct open_async *latest_async; /* that it began, while that is open */
    struct lookahead lookahead;
    uint64_t stretch_begin; /* these three measure its rate of markers */
    uint32_t stretch_events, stretch_usdt;
};

struct builder {
    const struct filter *filter;
    struct totals *totals;
    uint64_t from, until; /* the filter's range, in absolute times */
    struct thread *recent_thread;
    size_t memory;
    uint64_t backlog;
    bool wants_enter, allows_fast_path;
    struct span bare_span;           /* see fast_path.c */
    struct sinks measuring, drawing; /* those of `sinks` that have `measure`, and `span` */
    struct sinks sinks;

    struct table threads, processes, labels;
    uint32_t retired[256]; /* the serials of the last processes to go, as a ring */
    size_t retired_count;
    size_t sweep_at; /* the count of labels at which to free those with no references */
    /* Caches, since hashing names would dominate. */
    struct label *labels_by_name[1 << LABEL_CACHE_BITS];
    struct {
        uint32_t token;
        struct label *label;
    } labels_by_token[1 << LABEL_CACHE_BITS];

    uint64_t switches_whole_from; /* no scheduler record has been lost since */
    struct table waits, call_stacks;
    size_t stack_bytes;
    uint64_t last_stack_id;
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
    return !frame->is_paused && frame->label->is_kept;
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

/* budget.c: memory that a process makes us hold. Each fails once the process has had its share. */
bool budget_take(struct process *process, size_t size);
void budget_return(struct process *process, size_t size);
void *budget_alloc(struct process *process, size_t size);
void budget_free(struct process *process, void *memory);

/* arguments.c */
struct argument *argument_new(struct process *process, struct text key, struct value value);
/* Takes the argument out of its list, and frees it. There may be none. */
void argument_remove(struct process *process, struct argument **link);
/* The link to the argument with this key, or else the NULL at the end. */
struct argument **arguments_find_link(struct argument_list *list, struct text key);
/* For an EVENT_ARGUMENT. A repeated key keeps its last value. */
void arguments_set(struct process *process, struct argument_list *list, const struct event *event);
/* Adds all of `from` to `to`, or with `to` NULL drops it. */
void arguments_move(struct process *process, struct argument_list *to, struct argument_list *from);

/* labels.c */
/* Adds none, so gives NULL for a name that is new. */
struct label *label_find(struct builder *builder, struct text name, struct text group,
                         bool is_async);
/* Gives the frame this label, in place of any other. Fails if the process is out of memory. */
bool frame_set_label(struct process *process, struct frame *frame, struct text name,
                     struct text group);
void frame_drop_label(struct process *process, struct frame *frame);

/* measurements.c */
/* Sets the scheduler's measurements so that the times sum to the duration; runnable is the rest. */
void measurements_fit_times(struct measurements *measured, uint64_t duration,
                            struct sched_sums sums, uint64_t unknown);
/* Adds what the span's two readings give: to `measured`, or as arguments in `storage`. */
void measurements_subtract(struct span *span, struct measurements *measured,
                           struct argument storage[MEASUREMENT_COUNT]);
/* Draws the readings that are of the whole process as counters. */
void measurements_plot(struct process *process, const struct event *event);
/* Takes the measurements of an imported thread's top span back from its arguments. */
void measurements_import(struct thread *thread, struct measurements *measured);

/* flows.c */
void flows_add(struct thread *thread, const struct event *event);
/* The frame's span has just been emitted, or dropped. */
void flows_settle(struct builder *builder, struct frame *frame, bool drawn);
unsigned flows_arriving(const struct frame *frame);
void flows_forget(struct builder *builder);

/* frame.c */
/* Names a frame that has no label yet. Fails if the process has used up its memory. */
bool frame_open(struct process *process, struct frame *frame, const struct span_edge *edge);
/* Replaces the strings that an end has, and counts the end. */
void frame_amend(struct process *process, struct frame *frame, const struct span_edge *edge);
/* Emits a span whose times and place the caller has set. Returns whether it is drawn. */
bool frame_close(struct process *process, struct frame *frame, struct span *span,
                 struct measurements *measured, bool too_deep);
void frame_discard(struct process *process, struct frame *frame);

/* points.c */
void points_instant(struct thread *thread, const struct event *event);
void points_counter(struct thread *thread, const struct event *event);

/* async.c */
struct argument async_key(const struct open_async *async);
void async_begin(struct thread *thread, const struct event *event);
void async_end(struct thread *thread, const struct event *event);
void async_add_span(struct thread *thread, const struct event *event);
/* Gives an argument to the thread's latest async span. Returns false if that is not open. */
bool async_take_argument(struct thread *thread, const struct event *event);
void async_forget_latest(struct thread *thread);
void async_cut(struct process *process, uint64_t time);

/* schedule.c. All but the first need a thread that has a schedule. */
void schedule_start(struct thread *thread, uint32_t cpu);
void schedule_apply(struct thread *thread, const struct event *event);
void schedule_seen_running(struct thread *thread, uint64_t time);
void schedule_see_marker(struct thread *thread, const struct event *event);
/* For the top span, at the thread's clock. The second fails if the span's times are unknown. */
void schedule_begin_span(struct thread *thread);
bool schedule_end_span(struct thread *thread, struct measurements *measured);
/* Draws the present state up to `time`, and forgets it. */
void schedule_cut(struct thread *thread, uint64_t time, bool exited);
void schedule_free(struct thread *thread);
/* 0 unless it is blocked. */
uint64_t schedule_blocked_since(const struct thread *thread);
void schedule_lose(struct thread *thread, uint64_t until);

/* waits.c */
void waits_place(struct thread *thread, const struct event *event);
void waits_add_stack(struct builder *builder, const struct event *event);
/* Writes the stacks that have come before their waits. */
void waits_checkpoint(const struct builder *builder, const struct checkpoint_writer *writer);
/* Gives up on the stacks that have not come. */
void waits_settle(struct builder *builder);

/* stack.c */
void stack_restart(struct thread *thread, uint64_t time, enum incomplete flag);
/* For an event whose turn has come: a marker of the thread's stack, or one from the scheduler. */
void stack_apply(struct thread *thread, const struct event *event);
/* Closes the spans above `depth`. */
void stack_unwind(struct thread *thread, uint32_t depth, uint64_t time, enum incomplete flag);
void stack_cut(struct thread *thread, uint64_t time, enum incomplete flag);
void stack_make_async(struct thread *thread, const struct event *event);

/* lookahead.c */
void lookahead_add(struct thread *thread, const struct event *event);
/* Applies the held events, since no more evidence will come. */
void lookahead_settle(struct thread *thread, bool thread_ended);

/* tasks.c */
void tasks_describe(struct builder *builder, const struct event *event);
void tasks_name_thread(struct thread *thread, struct text name);
void tasks_pause(struct process *process, uint64_t time, bool paused);
void tasks_gap(struct thread *thread, const struct event *event);
void tasks_exec(struct thread *thread, uint64_t time);
void tasks_end_thread(struct thread *thread, uint64_t time, bool exited);
void tasks_end_process(struct builder *builder, const struct event *event);

/* fast_path.c: returns whether it took the event. */
bool fast_path_add(struct builder *builder, struct thread *thread, const struct event *event);
