/* The builder's state, and what the files in this folder offer each other. */
#ifndef LIB_SPANS_STATE_H
#define LIB_SPANS_STATE_H

#include "lib/base/table.h"
#include "lib/base/units.h"
#include "lib/spans/builder.h"
#include "lib/spans/inspect.h"
#include "lib/spans/slowest.h"

#define DEFAULT_GROUP TEXT("Default")
#define OWN_GROUP TEXT("tracebpf")
#define UNKNOWN_NAME TEXT("(unknown)")
#define SPAN_OVERHEAD 256 /* generous for either timeline record, without its strings */
#define RECENT_SLOTS 1024

#define MAX_LABELS 50000
#define MAX_BUCKETS (64 * MIB / sizeof(uint64_t)) /* in all histograms together */
#define MAX_MEMOISED 8192
#define MAX_RETIRED 256

/*
 * A name and group. At the cap on names, eviction.c makes room. If it cannot, a label belongs to
 * one span, and shares a pooled row.
 */
struct label {
    struct table_node node;
    struct text name, group;
    struct row *row;
    bool kept; /* by --only and --exclude */
    bool pooled, in_default_group;
    bool is_memoised; /* a source may hold on to it, so it is never evicted */
};

/* An open span, on a stack or async. */
struct frame {
    struct label *label;
    struct argument *text;
    struct argument *arguments;
    struct flow_end *flows;
    struct memory_use *memory; /* at its begin, then at its end; zero where unknown */
    uint64_t begin;
    uint64_t fired;    /* its begin before any nudge */
    uint64_t children; /* time spent in complete spans inside it */
    struct child biggest_child;
    uint64_t first_child;
    uint64_t events;
    uint32_t origin;
    uint16_t module;
    uint16_t flow_count;
    bool scoped, exact, entered, is_async;
    bool paused;  /* or, once it has ended, outside the time range */
    bool trusted; /* its function is known to end spans that others began */
};

struct async {
    struct table_node node;
    struct frame frame;
    struct thread *latest_of; /* the thread that began it, until that begins another, or NULL */
    uint32_t thread, tid, losses;
    uint16_t name_size, key_size;
    char key[]; /* the value's type, the name, a NUL, and the value */
};

struct task_name {
    char data[TASK_NAME_MAX];
    size_t size;
};

struct process {
    struct table_node node;
    uint32_t serial, pid;
    struct task_name name;
    struct table async;
    uint64_t born;
    uint64_t paused_since;
    struct memory_use plotted;
    size_t memory;
    uint32_t threads;
    bool exited;
    bool hidden; /* by --pid */
};

struct held {
    struct held *next;
    struct event event;
};

/* Events held back behind an end whose span is in doubt; see lookahead.c. */
struct lookahead {
    struct held *first, *last;
    struct held *judged; /* the last one weighed so far */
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
    uint32_t height;            /* levels drawn since then */
    bool fresh;                 /* no marker since then */
    bool named;                 /* by the program, rather than by the kernel */
    bool paired;                /* see HINT_PAIRED */
    struct frame *next;         /* holds arguments with HINT_FOR_NEXT */
    struct schedule *schedule;  /* with --sched */
    struct async *latest_async; /* that it began, while that is open */
    struct table recursion;
    struct lookahead lookahead;
    uint64_t stretch_begin;
    uint32_t stretch_events, stretch_usdt;
};

struct builder {
    const struct filter *filter;
    const struct sink *sinks;
    size_t sink_count;
    bool wants_enter, wants_event, wants_measure, wants_span; /* by any sink */
    uint64_t from, until; /* the filter's range, in absolute times */
    bool allows_express;
    struct span bare_span;
    struct totals totals;
    struct table threads, processes, labels;
    struct thread *recent;
    uint32_t retired[MAX_RETIRED]; /* the serials of the last processes to go, as a ring */
    size_t retired_count;
    struct label *recent_labels[RECENT_SLOTS]; /* caches, since hashing would dominate */
    struct {
        const struct thread *thread;
        const uint64_t *sum;
        struct entry *entry; /* or NULL if the thread has none */
    } recent_entries[RECENT_SLOTS];
    struct row pooled[2]; /* of stack and of async spans */
    size_t kept_labels, memoised_labels;
    size_t eviction_delay; /* requests for room to refuse, after an eviction that made little */
    /* Async spans rank apart, or they would crowd out those that can be explained. */
    struct ranking slowest[2];
    uint64_t switches_whole_from; /* no scheduler record has been lost since */
    struct table waits, wait_sites;
    size_t wait_bytes;
    struct table flows_waiting, flows_delivered;
    size_t flow_ends;
    size_t recursion_entries;
    size_t buckets;
    size_t memory;
    uint64_t backlog;
    const char *(*reason_to_stop)(void *context, uint64_t backlog);
    void *stop_context;
    const char *stop_reason;
    struct band blind[MAX_LISTED_BLIND];
    size_t blind_listed;
    struct unfired unfired;
    struct snapshots snapshots;
    struct deaths deaths;
    struct text options;
    char options_text[TEXT_MAX_BYTES];
    uint64_t armed_at[MAX_MODULES]; /* for files that got their probes late */
};

#define EMIT(builder, callback, ...)                               \
    for (size_t sink_ = 0; sink_ < (builder)->sink_count; sink_++) \
        if ((builder)->sinks[sink_].ops->callback)                 \
    (builder)->sinks[sink_].ops->callback((builder)->sinks[sink_].state, __VA_ARGS__)

static inline void count_capped(struct builder *builder, enum cap cap, uint64_t events)
{
    builder->totals.capped += events;
    builder->totals.capped_by[cap] += events;
}

static inline uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline size_t recent_slot(uint64_t key)
{
    return (key * UINT64_C(0x9e3779b97f4a7c15) >> 54) % RECENT_SLOTS;
}

static inline uint64_t thread_tick(struct thread *thread, uint64_t time)
{
    return thread->now = later(time, thread->now + 1);
}

static inline bool in_range(const struct builder *builder, uint64_t begin, uint64_t end)
{
    return end >= builder->from && begin <= builder->until;
}

static inline enum incomplete flag_of(const struct event *end)
{
    return end->hint <= HINT_ACROSS_GAP ? (enum incomplete)end->hint : COMPLETE;
}

static inline struct frame *thread_top(struct thread *thread)
{
    return thread->depth ? &thread->frames[thread->depth - 1] : &thread->unseen;
}

static inline uint64_t label_backlog(const struct label *label)
{
    return label ? SPAN_OVERHEAD + 2 * (label->name.size + label->group.size) : 0;
}

static inline bool filter_thins(const struct filter *filter, const struct span *span)
{
    return span->duration < filter->min_duration || (filter->depth && span->depth > filter->depth);
}

static inline void note_child(struct frame *parent, const struct row *row, uint64_t duration)
{
    if (duration > parent->biggest_child.duration)
        parent->biggest_child = (struct child){row, duration};
}

/* Makes the times sum to the duration, trusting the CPU time most. Runnable time is the rest. */
static inline struct sched_times times_within(uint64_t duration, struct sched_times times)
{
    times.cpu = earlier(times.cpu, duration);
    times.blocked = earlier(times.blocked, duration - times.cpu);
    times.unknown = earlier(times.unknown, duration - times.cpu - times.blocked);
    times.runnable = duration - times.cpu - times.blocked - times.unknown;
    return times;
}

/* express.c */
bool express_add(struct builder *builder, struct thread *thread, const struct event *event);

/* budget.c: memory that a process makes us hold. NULL means that it has had its share. */
void *budget_alloc(struct builder *builder, struct process *process, size_t size);
void budget_free(struct builder *builder, struct process *process, void *memory);

/* labels.c */
struct label *label_get(struct builder *builder, struct process *process, struct text name,
                        struct text group, bool is_async);
/* For a stack span. Only looks in a cache, so may give NULL for a name that is known. */
struct label *label_recent(struct builder *builder, struct text name, struct text group);
void label_release(struct builder *builder, struct process *process, struct label *label);
void labels_count(struct builder *builder, struct row *row, const struct span *span);
const struct row **labels_sorted_rows(struct builder *builder, size_t *count);
void labels_free(struct builder *builder);

/* eviction.c. `ending` is a span that is no longer open but still in use, or NULL. */
void evict_unkept(struct builder *builder);
void evict_least_used(struct builder *builder, const struct span *ending);

/* frame.c */
struct argument argument_of(const struct event *event);
bool frame_open(struct builder *builder, struct process *process, struct frame *frame,
                const struct event *event);
void frame_amend(struct builder *builder, struct process *process, struct frame *frame,
                 const struct event *event);
void frame_set_argument(struct builder *builder, struct process *process, struct frame *frame,
                        const struct event *event);
void frame_remove_argument(struct builder *builder, struct process *process,
                           struct argument **slot);
bool frame_counts(const struct frame *frame);
bool frame_close(struct builder *builder, struct process *process, struct frame *frame,
                 struct span *span, bool too_deep);
void frame_discard(struct builder *builder, struct process *process, struct frame *frame);
void frame_hold_argument(struct builder *builder, struct thread *thread, const struct event *event);
void frame_take_held(struct builder *builder, struct thread *thread, struct frame *frame);
void frame_drop_held(struct builder *builder, struct thread *thread);

/* stack.c */
void stack_restart(struct thread *thread, uint64_t time, enum incomplete flag);
void stack_apply(struct builder *builder, struct thread *thread, const struct event *event);
void stack_unwind(struct builder *builder, struct thread *thread, uint32_t depth, uint64_t time,
                  enum incomplete flag);
void stack_cut(struct builder *builder, struct thread *thread, uint64_t time, enum incomplete flag);

/* lookahead.c */
void lookahead_add(struct builder *builder, struct thread *thread, const struct event *event);
void lookahead_settle(struct builder *builder, struct thread *thread, bool thread_ended);

/* recursion.c */
void recursion_account(struct builder *builder, struct thread *thread, const struct row *row,
                       struct span *span);
void recursion_drop_evicted(struct builder *builder, struct thread *thread);
void recursion_free(struct builder *builder, struct thread *thread);

/* memory.c */
#define MEMORY_ARGUMENTS 3
void memory_note(struct builder *builder, struct process *process, struct frame *frame,
                 const struct event *event);
void memory_describe(const struct frame *frame, struct span *span,
                     struct argument storage[MEMORY_ARGUMENTS]);
void memory_plot(struct builder *builder, struct process *process, const struct event *event);

/* schedule.c. All but the first need a thread that has a schedule. */
void schedule_start(struct builder *builder, struct thread *thread, uint32_t cpu);
void schedule_apply(struct builder *builder, struct thread *thread, const struct event *event);
void schedule_seen_running(struct builder *builder, struct thread *thread, uint64_t time);
void schedule_see_marker(struct builder *builder, struct thread *thread, const struct event *event);
/* For the top span, at the thread's clock. */
void schedule_begin_span(struct builder *builder, struct thread *thread);
bool schedule_end_span(struct builder *builder, struct thread *thread, struct sched_times *times);
/* Draws the present state up to `time`, and forgets it. */
void schedule_cut(struct builder *builder, struct thread *thread, uint64_t time, bool exited);
void schedule_free(struct builder *builder, struct thread *thread);
/* 0 unless it is blocked. */
uint64_t schedule_blocked_since(const struct thread *thread);
void schedule_lose(struct thread *thread, uint64_t until);

/* schedule_restate.c: the thread's CPU, its last turn on it, and its sums when an open span began.
 */
uint32_t schedule_cpu(const struct thread *thread);
#define MAX_TURN_EVENTS 4
size_t schedule_restate(const struct thread *thread, struct event events[MAX_TURN_EVENTS]);
struct event schedule_restate_span(const struct thread *thread, uint32_t index);

/* imported.c */
bool imported_times(struct builder *builder, struct thread *thread, struct sched_times *times);

/* waits.c */
void waits_place(struct builder *builder, struct thread *thread, const struct event *event);
void waits_add_stack(struct builder *builder, const struct event *event);
/* Repeats the stacks that have come before their waits. */
void waits_restate(const struct builder *builder, const struct restater *restater);
/* Gives up on the stacks that have not come. */
void waits_settle(struct builder *builder);
void waits_each_row(const struct builder *builder, void (*visit)(const struct row *row));
size_t waits_rank(const struct builder *builder, const struct wait_site *top[MAX_SLOWEST]);

/* points.c */
void points_instant(struct builder *builder, struct thread *thread, const struct event *event);
void points_counter(struct builder *builder, struct thread *thread, const struct event *event);

/* async.c */
struct argument async_key(const struct async *async);
void async_begin(struct builder *builder, struct thread *thread, const struct event *event);
void async_end(struct builder *builder, struct thread *thread, const struct event *event);
/* Gives an argument to the thread's latest async span. Returns false if that is not open. */
bool async_take_argument(struct builder *builder, struct thread *thread, const struct event *event);
void async_forget_latest(struct thread *thread);
void async_cut(struct builder *builder, struct process *process, uint64_t time);

/* injected.c: returns whether it took the event. */
bool injected_add(struct builder *builder, struct thread *thread, const struct event *event);

/* flows.c */
void flows_add(struct builder *builder, struct thread *thread, const struct event *event);
void flows_settle(struct builder *builder, struct frame *frame, bool drawn);
unsigned flows_arriving(const struct frame *frame);
void flows_forget(struct builder *builder);

/* tasks.c */
struct thread *tasks_find(struct builder *builder, uint32_t serial);
bool tasks_hidden(struct builder *builder, const struct thread *thread, const struct event *event);
void tasks_describe(struct builder *builder, const struct event *event);
void tasks_pause(struct builder *builder, struct process *process, uint64_t time, bool paused);
void tasks_gap(struct builder *builder, struct thread *thread, const struct event *event);
void tasks_exec(struct builder *builder, struct thread *thread, uint64_t time);
void tasks_end_thread(struct builder *builder, struct thread *thread, uint64_t time, bool exited);
void tasks_note_death(struct builder *builder, const struct event *exit);
void tasks_end_process(struct builder *builder, uint32_t serial, uint64_t time);

#endif
