/*
 * What the parts of the Chrome JSON reader offer each other. An event passes through them in order:
 *
 *   input    bytes to yajl, with bounds and small repairs
 *   fields   yajl's tokens to the fields of one event
 *   records  those fields to a record in a sorter, on a lane (a thread)
 *   pairs    begins and ends, sorted by lane or by id, to finished spans
 *   replay   everything, sorted by time, to a stack on each lane
 *   emit     a record to the builder's events
 */
#ifndef LIB_FORMATS_CHROME_IMPORT_H
#define LIB_FORMATS_CHROME_IMPORT_H

#include "lib/base/sorter.h"
#include "lib/base/table.h"
#include "lib/base/units.h"
#include "lib/stream/source.h"

#include <yajl/yajl_parse.h>

#define MAX_LANES 65536
#define MAX_JSON_DEPTH 1000
#define MAX_PATH_BYTES 4096
#define LANE_NAME_MAX 64
#define MAX_EVENT_ARGUMENTS 68 /* the builder's limit, and those that become fields */
#define ARGUMENT_BYTES (96 * KIB)
#define MAX_NEXT_FLOWS 16
/* Times lie within this either way, so that the sum of two, nudged, fits 63 bits. */
#define TIME_LIMIT INT64_C(4600000000000000000)
/* Leaves room before the file's first event for spans with no begin. */
#define FIRST_ORDER (UINT64_C(1) << 62)
/* Begins and ends sort by stack: each lane's, then this for X events with no end, then async ids.
 */
#define UNFINISHED_STACK MAX_LANES

enum field {
    FIELD_PH,
    FIELD_TS,
    FIELD_PID,
    FIELD_TID,
    FIELD_NAME,
    FIELD_CAT,
    FIELD_DUR,
    FIELD_ID,
    FIELD_LOCAL_ID,
    FIELD_GLOBAL_ID,
    FIELD_SCOPE,
    FIELD_BP,
    FIELD_BIND_ID,
    FIELD_FLOW_IN,
    FIELD_FLOW_OUT,
    FIELD_COUNT,
    /* Keys that hold no single value. */
    FIELD_ARGS,
    FIELD_ID2,
    FIELD_EVENTS,
    FIELD_SAMPLES,
    FIELD_OTHER,
};

/* Arguments packed one after another, which arguments_take() reads back. */
struct arguments {
    size_t size, count;
    char data[ARGUMENT_BYTES];
};

/* One event as it stands in the file. Numbers are still text. */
struct fields {
    struct text value[FIELD_COUNT];
    unsigned cut;
    char storage[FIELD_COUNT][NAME_MAX_BYTES];
    struct arguments arguments;
};

/* Where the parser is. Depths count the open objects and arrays; 0 is "not inside one". */
struct walk {
    unsigned depth, list_depth, event_depth, args_depth;
    enum field field, id_field;
    bool in_id2, has_keys;
    bool has_list;             /* an array of events has begun */
    bool is_wrapper;           /* the present top-level object holds that array */
    char path[MAX_PATH_BYTES]; /* the key of the present argument */
    size_t path_size;
    struct {
        uint32_t path_size, index;
        bool is_array;
    } levels[MAX_JSON_DEPTH + 1];
};

enum record_kind {
    RECORD_SPAN,
    RECORD_END,
    RECORD_ASYNC,
    RECORD_INSTANT,
    RECORD_COUNTER,
    RECORD_FLOW,
};

/* Followed by its name, its group and its arguments. */
struct record {
    int64_t time, end;
    uint64_t order, end_order; /* places in the file; 0 for the end of an X event */
    uint64_t id;               /* of an async span or a flow; a counter's value */
    uint32_t lane, argument_size;
    uint8_t kind, incomplete, name_size, group_size, cut;
    bool named : 1, text_id : 1, is_real : 1, flow_in : 1, flow_out : 1;
    bool binds_next : 1; /* a flow that ends at the next span to begin */
    _Alignas(8) char data[];
};

#define RECORD_MAX (sizeof(struct record) + 2 * (size_t)NAME_MAX_BYTES + ARGUMENT_BYTES)

/* A process or a thread. One whose id is no 32-bit number is given one once all are known. */
struct task {
    struct table_node node;
    struct {
        uint64_t parent, id; /* `id` is a hash if the task is renumbered */
    } key;
    uint32_t serial, number;
    bool renumbered;
    uint8_t name_size;
    char name[LANE_NAME_MAX];
};

struct lane {
    struct task task;
    struct task *process;
    int64_t last;      /* no record on it ends later */
    int64_t surplus;   /* its B events less its E events */
    int64_t top_began; /* when its latest span did */
    struct open_span *open;
    uint64_t *next_flows;
    uint32_t depth, capacity, next_flow_count;
    uint32_t heap_place; /* from 1; 0 while the builder does not know it */
};

/* What is counted, and warned of at the end. */
enum oddity {
    ODD_PHASE,
    ODD_TIME,
    ODD_VALUE,
    ODD_LANES,
    ODD_DEPTH,
    ODD_OVERLAP,
    ODD_COUNT,
};

/* What our own files say about themselves. */
struct own {
    bool started, completed, has_options;
    uint64_t origin, duration, lost, capped, filtered;
    uint64_t wall, anchored_at; /* both clocks at one time, or 0 */
    char stop_reason[NAME_MAX_BYTES + 1];
    char options[NAME_MAX_BYTES + 1];
    char host[NAME_MAX_BYTES + 1], kernel[NAME_MAX_BYTES + 1];
};

struct import {
    struct source *source;
    int error;
    struct walk walk;
    struct fields fields;
    struct own own;
    uint64_t events; /* objects that have a phase */
    uint64_t oddities[ODD_COUNT];
    char skipped_phases[16];
    uint64_t samples, dropped_arguments;
    bool is_cut; /* in the middle of an event, or by zero bytes */

    struct table processes, threads;
    struct lane *lanes[MAX_LANES];
    struct lane *recent_lane;
    uint32_t highest_id, renumbered;

    /* Begins and ends; what keeps its file order at a tie; what goes by length at a tie. */
    struct sorter *unpaired, *ordered, *measured;
    uint64_t stored, handled; /* records, for progress */
    int64_t first, last;
    struct record *scratch;

    struct builder *builder;
    uint64_t offset; /* from the file's times to the builder's */
    uint64_t placed_losses;
};

static inline struct text record_name(const struct record *record)
{
    return record->named ? (struct text){record->data, record->name_size} : text_of(NULL);
}

static inline struct text record_group(const struct record *record)
{
    return (struct text){record->data + record->name_size, record->group_size};
}

static inline struct text record_arguments(const struct record *record)
{
    return (struct text){record->data + record->name_size + record->group_size,
                         record->argument_size};
}

static inline size_t record_size(const struct record *record)
{
    return sizeof *record + record->name_size + record->group_size + record->argument_size;
}

/* Keeps the order of signed times. */
static inline uint64_t time_key(int64_t time)
{
    return (uint64_t)time ^ UINT64_C(1) << 63;
}

/* chrome.c. The first error stays in import->error, and stops every stage. */
void import_fail(struct import *import, int error);
void import_store(struct import *import, struct sorter *sorter, struct sort_key key,
                  const struct record *record);
/* NULL at the end, or after an error. */
const struct record *import_next(struct import *import, struct sorter *sorter,
                                 struct sort_key *key);
void import_progress(struct import *import, double share);

/* chrome_input.c */
void input_parse(struct import *import);

/* chrome_fields.c. Their context is the import. */
extern const yajl_callbacks field_callbacks;

/* chrome_values.c */
bool value_time(struct text microseconds, int64_t *ns);
bool value_id(struct text text, uint64_t *id);
bool value_number(struct text text, struct argument *number);
uint64_t value_hash(uint64_t seed, struct text text);
bool arguments_add(struct arguments *arguments, const struct argument *argument);
bool arguments_take(struct text *packed, struct argument *argument);
bool arguments_find(struct text packed, struct text key, struct argument *argument);

/* chrome_records.c */
void records_add(struct import *import);

/* chrome_lanes.c. NULL past the limit, or after an error. */
struct task *lanes_process(struct import *import);
struct lane *lanes_thread(struct import *import);
void lanes_rename(struct task *task, struct text name);
uint32_t lanes_id(const struct import *import, const struct task *task);
void lanes_free(struct import *import);

/* chrome_pairs.c */
void pairs_store(struct import *import, const struct record *record);
void pairs_match(struct import *import);

/* chrome_replay.c */
void replay_all(struct import *import);

/* chrome_emit.c */
void emit_host(struct import *import);
void emit_lane(struct import *import, const struct lane *lane, enum event_kind kind);
bool emit_blind(struct import *import, const struct lane *lane, const struct record *record);
bool emit_band(struct import *import, const struct lane *lane, const struct record *record);
enum incomplete emit_begin(struct import *import, const struct record *record);
void emit_end(struct import *import, const struct lane *lane, int64_t time, enum incomplete flag);
void emit_flow(struct import *import, const struct record *record);
void emit_async(struct import *import, const struct record *record);
void emit_point(struct import *import, const struct record *record);

#endif
