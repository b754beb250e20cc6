/*
 * How lib/explain/ works. Means add up, so each instance is cut into disjoint cells of time, and
 * the tail's mean is compared with that of typical instances, cell by cell.
 *
 *   first reading    subjects.c  the slowest instances of each name, and a random sample
 *                    samples.c   which of those to look at, and how many each stands for
 *   second reading   store.c     all that overlaps them, sorted by thread and time
 *   for each sample  legs.c      the work that it started, on any thread
 *                    path.c      which of that it waited for: its critical path
 *                    pieces.c    that path, span by span
 *                    cells.c     its time by path and state, and its arguments
 *                    steps.c     or the same in order, for people; and strip.c, as a picture
 *   for each name    causes.c, marks.c, flames.c
 *   for each cause   culprits.h  who or what it was
 *   on request       sought.c    the steps of any other spans
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/nearest.h"
#include "lib/base/paged.h"
#include "lib/explain/explain.h"

#define NONE UINT32_MAX

/* subjects.c */

/* An instance, as the first reading knows it. */
struct pick {
    uint64_t busy, duration, begin;
    uint32_t pid, tid;
};

static inline bool is_slower(const struct pick *a, const struct pick *b)
{
    if (a->busy != b->busy)
        return a->busy > b->busy;
    return a->begin != b->begin ? a->begin < b->begin : a->tid < b->tid;
}

/* Starts zeroed. */
struct pick_pool {
    uint64_t count;
    struct pick *random; /* those whose hash has no bit of `mask` */
    size_t random_count;
    uint64_t mask;
    struct pick *slowest; /* only once `mask` leaves some out: all that are slower than `bar` */
    size_t slowest_count;
    struct pick bar;
};

/* The spans of one name, and with --by of one value. */
struct subject {
    struct table_node node;
    uint64_t key;
    struct text name, group, values;
    bool is_async, is_idle;
    struct pick_pool all, matching, open; /* the last two match --where */
    uint64_t longest_open;
    double cost; /* of its tail, beyond typical instances */
};

#define SUBJECT_CACHE_BITS 8
#define MAX_SUBJECTS_KEPT 32

/* Starts zeroed, but for the first three members. */
struct survey {
    const struct filter *filter;
    const char *span;
    const struct span_start *instance; /* as in struct question */
    struct findings *findings;

    struct table subjects;
    struct {
        uint64_t key;
        struct subject *subject; /* NULL if it is not wanted */
    } cache[1 << SUBJECT_CACHE_BITS];
    uint64_t spans, bytes;
    bool has_span, has_failed;
    char other_match[NAME_MAX_BYTES + 1]; /* the outermost other span that --where keeps */
    uint64_t other_duration;
    /* The pools of so many subjects did not fit. Another reading is needed, for `wanted` alone. */
    bool has_overflowed;
    uint64_t wanted[MAX_SUBJECTS_KEPT];
    size_t wanted_count;
    char nearest[NEAREST_COUNT][NAME_MAX_BYTES + 1];
};

struct sink survey_sink(struct survey *survey);
void survey_restart(struct survey *survey);
void survey_free(struct survey *survey);

/* samples.c */

enum rank {
    RANK_TAIL,
    RANK_HIGH,
    RANK_TYPICAL,
    RANK_LOW,
};

struct span_sample {
    struct pick pick;
    double weight; /* how many instances it stands for */
    double scale;  /* their mean against its own time */
    enum rank rank;
    uint32_t node;   /* in the store */
    uint32_t number; /* which stays as the samples are sorted */
    size_t first_share, share_count;
    const struct cell *slow_in; /* outside the tail: where it is slow all the same, or NULL */
};

struct span_samples {
    struct span_sample *list; /* slowest first */
    size_t count;
};

/* Slowest first. */
int compare_picks(const void *left, const void *right);
uint64_t tail_size(uint64_t count, uint32_t percentile);
/* All that the pool holds. Fails for lack of memory. */
bool samples_draw(struct span_samples *samples, const struct pick_pool *pool);
/* Sorts them, and calls the slowest `tail` instances the tail. */
void samples_rank(struct span_samples *samples, uint64_t tail);
/* Merges neighbours, but for the first `spared`, until all last about `time` together. */
void samples_thin(struct span_samples *samples, double time, size_t spared);
struct population samples_population(const struct span_samples *samples, enum rank rank);

/* store.c */

enum node_kind {
    NODE_STACK,
    NODE_VISIT, /* in which its thread worked for an async span, whose name it has */
    NODE_ASYNC,
    NODE_SUSPENDED,
};

/* Stored items are sorted by these two. */
struct position {
    uint64_t group, time;
};

#define THREAD_STATES (TIME_UNKNOWN + 1)

/* The ways in which spans can name an async span as their parent. */
enum {
    ID_SERIAL,
    ID_KEY, /* which nested async spans share, as in Chrome JSON */
    ID_KINDS,
};

/* A thread's nodes are in pre-order, so the first child of one is the next. */
struct node {
    uint64_t group, begin, end;
    struct name *name;
    const struct named_thread *thread;
    uint64_t arguments;           /* their place in the store, plus 1; or 0 */
    uint64_t times[TIME_UNKNOWN]; /* with those of its children */
    enum node_kind kind;
    bool has_times, is_open;
    union {
        struct {
            uint32_t parent, after; /* the second is the first node that is not inside it */
            uint64_t own_length, own[TIME_UNKNOWN];
        };
        struct {
            uint64_t ids[ID_KINDS];
            uint64_t key;
            const struct named_thread *end_thread; /* or NULL */
        };
    };
};

enum link_kind {
    LINK_SENT,     /* a flow, by its sender */
    LINK_RECEIVED, /* the same, by its receiver */
    LINK_OWNED,    /* a span or a visit, by an id of its async parent */
};

struct link {
    uint64_t group, time;
    union {
        struct {
            struct position other; /* the flow's other end */
            uint64_t id;
        };
        struct {
            uint64_t group, end;
            enum node_kind kind;
        } owned;
    };
};

struct time_window {
    uint64_t begin, end;
    bool has_losses;
};

#define LAST_ASYNC_BITS 12

/* Starts zeroed, but for `findings`. */
struct store {
    struct findings *findings;
    struct time_window *windows;
    size_t window_count, last_window;
    struct sorter *sorter;
    struct paged nodes, links, arguments, details;
    uint32_t node_count, link_count, detail_count;
    size_t detail_name_bytes;
    bool has_throttling;
    bool keeps_states;            /* so there are details of DETAIL_STATE */
    struct table last_statements; /* by thread: see details.c */
    struct {
        uint64_t key;
        struct name *name;
    } names[1024];
    struct {
        uint64_t key, end;
    } last_async[1 << LAST_ASYNC_BITS];
    struct named_thread *last_thread;
    struct name spare_name;
    bool lacks_threads;
    int error;
};

/* First say which stretches of time to keep, and then read the trace into the sink. */
void store_keep(struct store *store, uint64_t begin, uint64_t end);
struct sink store_sink(struct store *store);

void store_free(struct store *store);
/* With no memory left, or past the cap on names, a name that stands for all others. */
struct name *store_name(struct store *store, struct text text, struct text group, bool is_async);

/* For the other sinks of the second reading. The second gives NULL if there are too many. */
bool store_keeps(struct store *store, uint64_t begin, uint64_t end);
struct named_thread *store_thread(struct store *store, uint32_t pid, uint32_t tid);

/* Returns 0, or the first negative errno. */
static inline int store_error(const struct store *store)
{
    return store->error ?: store->nodes.error ?: store->links.error ?: store->arguments.error ?: store->details.error;
}

static inline uint64_t node_group(const struct named_thread *thread, bool is_async)
{
    return (uint64_t)is_async << 32 | thread->number;
}

static inline uint64_t link_group(enum link_kind kind, uint64_t key)
{
    return (uint64_t)(kind + 1) << 60 | (key & ((UINT64_C(1) << 60) - 1));
}

/* details.c: what the scheduler and the samples say of each thread. */

/* Those of one kind on one thread do not overlap. */
enum detail_kind {
    DETAIL_WAIT, /* or the part of one that had one holder */
    DETAIL_STALL,
    DETAIL_SAMPLE,
    DETAIL_STATEMENT,
    DETAIL_STATE,
};

struct detail {
    uint64_t group, begin, end;
    uint64_t time; /* that it stands for, which need not be its length */
    union {
        struct blame blame;
        enum time_state state; /* of DETAIL_STATE */
    };
};

static inline uint64_t detail_group(enum detail_kind kind, uint32_t thread_number)
{
    return link_group(LINK_OWNED + 1 + kind, thread_number);
}

/* It goes before the store's own sink, which sorts what both have added. */
struct sink details_sink(struct store *store);

/* nesting.c: the `finish` of the sink. */
void store_nest(void *state, const struct report *report);

/* lookup.c */

/* An index past the last gives an item in no group. */
struct node store_node(struct store *store, uint32_t index);
struct link store_link(struct store *store, uint32_t index);
/* The index of the first at or after the position. */
uint32_t store_first_node(struct store *store, uint64_t group, uint64_t time);
uint32_t store_first_link(struct store *store, uint64_t group, uint64_t time);
struct detail store_detail(struct store *store, uint32_t index);
/* The index of the first that ends after the time. */
uint32_t store_first_detail(struct store *store, uint64_t group, uint64_t time);
uint32_t store_find_pick(struct store *store, const struct pick *pick, const struct name *name);
bool store_has_losses(const struct store *store, uint64_t time);

/* A stretch of a thread in which no span begins or ends. */
struct thread_segment {
    uint32_t node; /* the innermost around it, or NONE */
    uint64_t begin, end;
};

struct thread_segment store_segment(struct store *store, uint64_t group, uint64_t time);
/* The first child of `parent`, which may be NONE, that ends after `time`; or one that is none. */
uint32_t store_child_at(struct store *store, uint64_t group, uint32_t parent, uint64_t time);

#define MAX_STORED_ARGUMENTS 4096 /* bytes, for one span */

/* As it is stored. A string follows it. The last has no key. */
struct stored_argument {
    const struct name *key;
    uint64_t bits; /* a number, or the size of the string */
    enum value_type type;
};

/* Reads the argument at `*at`, as in struct node, and moves on. `string` takes a string's bytes. */
const struct name *store_argument(struct store *store, uint64_t *at, struct value *value,
                                  char string[TEXT_MAX_BYTES]);
/* In one block, for the caller to free. NULL if there are none. */
struct argument *store_copy_arguments(struct store *store, uint64_t at);

/* legs.c */

enum leg_kind {
    LEG_SPAN,   /* a span on a thread's stack, or a visit */
    LEG_THREAD, /* all that a thread did while an async span had it to itself */
    LEG_START,  /* what follows an async span's begin on its thread, for the flows that it sends */
    LEG_ASYNC,
};

/* A stretch of work that the instance started. The first is the instance itself. */
struct leg {
    enum leg_kind kind;
    uint32_t node; /* for LEG_THREAD and LEG_START, the span around it or NONE */
    const struct named_thread *thread;
    uint64_t from, until;
    uint64_t end;     /* which may be later than `until`, if it outlasts the instance */
    uint32_t starter; /* a leg, or NONE */
    uint64_t started;
    uint64_t last_sent; /* when its last flow left, or 0 */
    bool came_by_flow, has_sent, has_waited, has_worker;
    uint64_t unplaced[TIME_UNKNOWN]; /* of an async span's own times, those that no leg has */
    const struct name_path *path;    /* that its spans are directly below, once that is known */
};

/* A place where the critical path may pass from the work of `leg` to whoever waited for it. */
struct join {
    uint64_t left, arrived;
    uint32_t leg;
    uint32_t receiver; /* of a flow; NONE where the leg simply ends */
    bool has_voted;
};

/* A part of the critical path. */
struct stretch {
    uint32_t leg;
    uint64_t from, until;
    bool is_queue, is_flow;
    const struct name *sender, *receiver;
};

/* One instance at a time. Starts zeroed, but for `store`. */
struct walk {
    struct store *store;
    struct leg *legs;
    struct join *joins;
    struct stretch *stretches; /* the last first */
    size_t leg_count, join_count, stretch_count;
    struct table legs_by_node;
    struct table votes;  /* by pair of names, whether the one waits for the other: see path.c */
    bool is_learning;    /* so paths add to the votes, and do not yet follow them */
    uint32_t own_thread; /* the LEG_THREAD, or NONE */
    bool lacks_legs; /* some were lost or left out, so a stretch without one need not be a queue */
};

void legs_find(struct walk *walk, uint32_t root);
/* Whether `leg` is `starter`, or was started by it, at any remove. */
bool leg_descends(const struct walk *walk, uint32_t leg, uint32_t starter);
/* Adds the spans of all legs to the findings' `chosen`. */
void legs_choose(struct walk *walk);
void walk_free(struct walk *walk);

/* path.c: fills in the stretches. */
void path_find(struct walk *walk);

/* pieces.c */

/* A span on the critical path, or a stretch of it that is in no span of its own. */
struct piece {
    const struct name_path *path;
    const struct node *node; /* NULL for such a stretch, unless it is an async span's */
    const struct name *from, *to;
    const struct named_thread *thread; /* NULL for a queue */
    uint64_t begin, end;
    uint64_t own[TIME_STATES]; /* what the pieces inside it leave */
    uint32_t depth;
    uint32_t first_child; /* of a span: as from store_child_at() */
    bool is_span;
};

/* In order of time, outer ones first. */
void pieces_visit(struct walk *walk, void (*visit)(void *context, const struct piece *piece),
                  void *context);
/* Visits the details that lie in the piece's own time, each cut to that. */
void piece_each_detail(struct store *store, const struct piece *piece, enum detail_kind kind,
                       void (*visit)(void *context, const struct detail *detail), void *context);
/* The same for the kind of detail that tells why the piece was in that state, if there is one. */
void piece_each_reason(struct store *store, const struct piece *piece, enum time_state state,
                       void (*visit)(void *context, const struct detail *detail), void *context);
const struct name_path *path_below(struct findings *findings, const struct name_path *parent,
                                   const struct name *name);

/* steps.c */
void steps_list(struct walk *walk, struct instance *instance);
void instance_free(struct instance *instance);

/* strip.c */
void strip_fill(struct walk *walk, struct instance *instance);

/* flames.c */
void flames_find(struct walk *walk, const struct span_samples *samples,
                 struct explanation *explanation);
/* Takes NULL too. */
void flames_free(struct flame_frame *root);

/* sought.c */

/* Starts zeroed, but for the first two members and the store's `findings`. */
struct sought_job {
    const struct slow_span *const *spans;
    size_t count;
    uint32_t *nodes; /* NONE for one that is left out */
    struct store store;
};

/* Before the second reading, of a trace with so many spans. Fails for lack of memory. */
bool sought_keep(struct sought_job *job, uint64_t spans);
/* After it. Moves the walk to the job's store, with what it has learnt. Returns 0 or -ECANCELED. */
int sought_list(struct sought_job *job, struct walk *walk, const struct observer *observer);
void sought_free(struct sought_job *job);

/* cells.c */

/* The time of one path in one state. */
struct cell {
    struct table_node node;
    struct tail_cause cause;
    /* For causes.c. */
    double typical, excess, moved_in, leads, others, others_time, others_excess;
    struct cell *moved_to; /* or NULL */
    /* Of the present sample. */
    uint64_t time, spans;
    struct cell *next_touched;
};

struct cell_share {
    struct cell *cell;
    uint64_t time, spans;
};

/* Something that is true of a sample: an argument of a span on its path, or a thread on it. */
struct sample_fact {
    long double value; /* a string's hash */
    const struct name *span, *key;
    union {
        uint64_t stored; /* the argument's place in the store */
        const struct named_thread *thread;
    };
    uint64_t time; /* of its span */
    uint32_t sample;
    uint8_t kind; /* enum mark_kind */
    bool is_number;
};

/* All that is known of one subject's samples. Starts zeroed, but for `store`. */
struct evidence {
    struct store *store;
    struct span_samples samples;
    struct table cells;
    struct cell_share *shares;
    struct sample_fact *facts;
    size_t share_count, fact_count;
};

/* Adds the sample's shares and facts, and takes the idle time that it finds out of its `busy`. */
void evidence_add(struct evidence *evidence, struct walk *walk, struct span_sample *sample);
/* NULL for lack of memory. */
struct cell *evidence_cell(struct evidence *evidence, const struct tail_cause *key);
/* The cell that has the piece's time in that state, or NULL. */
struct cell *evidence_find_cell(struct evidence *evidence, const struct piece *piece,
                                enum time_state state);
/* Frees all but the samples. */
void evidence_trim(struct evidence *evidence);
void evidence_free(struct evidence *evidence);

/* marks.c: returns whether any is more than a single instance's oddity. Reorders the facts. */
bool marks_find(struct evidence *evidence, struct explanation *explanation);

/* causes.c */
void causes_find(struct evidence *evidence, struct explanation *explanation);
void causes_sort(struct explanation *explanation);
/* After causes_find(): whether the tail is more than the upper end of the usual spread. */
bool causes_are_real(struct evidence *evidence, const struct explanation *explanation,
                     bool is_marked);
