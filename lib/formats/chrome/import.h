/*
 * What the parts of the Chrome JSON reader offer each other. An event passes through them in order:
 *
 *   input    bytes to json-c, in pieces of bounded size
 *   fields   json-c's values to the fields of one event
 *   records  those fields to a record in a sorter, of its thread
 *   pairs    begins and ends, sorted by thread or by id, to finished spans
 *   replay   everything, sorted by time, to a stack on each thread
 *   emit     a record to events
 */
#pragma once

#include "lib/base/sorter.h"
#include "lib/base/table.h"
#include "lib/base/units.h"
#include "lib/formats/common/file.h"
#include "lib/model/sink.h"
#include "lib/stream/source.h"

#include <json-c/json.h>

#define MAX_JSON_THREADS 65536
#define MAX_JSON_DEPTH 1000
#define MAX_PATH_BYTES 4096
#define LANE_NAME_MAX 64
#define MAX_EVENT_ARGUMENTS 68 /* the builder's limit, and those that become fields */
#define ARGUMENT_BYTES (96 * KIB)
#define MAX_NEXT_FLOWS 16
/* Times lie within this either way, so that the sum of two, nudged, fits 63 bits. */
#define TIME_LIMIT INT64_C(4600000000000000000)
/* Leaves numbers before the file's first event for spans with no begin. */
#define FIRST_ORDER (UINT64_C(1) << 62)
/* Begins and ends sort by stack: each thread's, this one for unfinished X events, async ids. */
#define UNFINISHED_STACK MAX_JSON_THREADS

enum json_key {
    KEY_PH,
    KEY_TS,
    KEY_PID,
    KEY_TID,
    KEY_NAME,
    KEY_CAT,
    KEY_DUR,
    KEY_ID,
    KEY_LOCAL_ID,
    KEY_GLOBAL_ID,
    KEY_SCOPE,
    KEY_BP,
    KEY_BIND_ID,
    KEY_FLOW_IN,
    KEY_FLOW_OUT,
    KEY_PLAIN_NAME,
    KEY_COUNT,
    /* Keys that hold no single value. */
    KEY_ARGS,
    KEY_ID2,
    KEY_EVENTS,
    KEY_SAMPLES,
    KEY_OTHER,
};

/* Arguments packed one after another, which arguments_take() reads back. */
struct packed_arguments {
    size_t size, count;
    char data[ARGUMENT_BYTES];
};

/* One event as it stands in the file. Numbers are still text. */
struct json_event {
    struct text value[KEY_COUNT];
    unsigned cut;
    char storage[KEY_COUNT][NAME_MAX_BYTES];
    struct packed_arguments arguments;
};

/* Where the parser is. Depths count the open objects and arrays; 0 is "not inside one". */
struct json_walk {
    unsigned depth, list_depth, event_depth, args_depth;
    enum json_key field, id_field;
    bool in_id2, has_keys;
    bool has_list;             /* an array of events has begun */
    bool is_wrapper;           /* the present top-level object holds that array */
    char path[MAX_PATH_BYTES]; /* the key of the present argument */
    size_t path_size;
    struct json_level {
        uint32_t path_size, index;
        bool is_array;
    } levels[MAX_JSON_DEPTH + 1];
};

enum json_record_kind {
    JSON_SPAN,
    JSON_END,
    JSON_ASYNC,
    JSON_ASYNC_BEGIN, /* a copy of one, at its begin, so that other spans can be its children */
    JSON_INSTANT,
    JSON_COUNTER,
    JSON_FLOW
};

/* Followed by its name, its group and its arguments. */
struct json_record {
    int64_t time, end;
    uint64_t order, end_order; /* places in the file; 0 for the end of an X event */
    uint64_t id;               /* of an async span or a flow; a counter's value */
    uint32_t thread, argument_size;
    uint32_t end_thread; /* plus 1, for an async span that another thread of its process ended */
    uint8_t kind, incomplete, name_size, group_size, cut;
    bool named : 1, text_id : 1, is_real : 1, flow_in : 1, flow_out : 1;
    bool binds_next : 1; /* a flow that ends at the next span to begin */
    _Alignas(8) char data[];
};

#define RECORD_MAX (sizeof(struct json_record) + 2 * (size_t)NAME_MAX_BYTES + ARGUMENT_BYTES)

/* A process or a thread. One whose id is no 32-bit number is given one once all are known. */
struct json_task {
    struct table_node node;
    uint64_t id; /* a hash if the task is renumbered */
    uint32_t serial, number;
    bool renumbered;
    uint8_t name_size;
    char name[LANE_NAME_MAX];
};

struct json_thread {
    struct json_task task;
    struct json_task *process;
    int64_t last;      /* no record on it ends later */
    int64_t surplus;   /* its B events less its E events */
    int64_t top_began; /* when its latest span did */
    struct json_open_span *open;
    uint64_t *next_flows;
    uint32_t depth, capacity, next_flow_count;
    struct heap_node end; /* in `thread_ends` while its thread is described and has not exited */
};

/* What is counted, and warned of at the end. */
enum oddity {
    ODD_PHASE,
    ODD_TIME,
    ODD_VALUE,
    ODD_THREADS,
    ODD_DEPTH,
    ODD_OVERLAP,
    ODD_COUNT
};

/* What our own files say about themselves. */
struct own_metadata {
    bool started, completed, has_options;
    bool has_async_parents;
    uint64_t origin, duration, lost, capped, filtered;
    uint64_t wall, anchored_at; /* both clocks at one time, or 0 */
    char stop_reason[NAME_MAX_BYTES + 1];
    char options[NAME_MAX_BYTES + 1];
    char host[NAME_MAX_BYTES + 1], kernel[NAME_MAX_BYTES + 1];
};

/* A sorter that is being read, and its next record, which is NULL at the end. */
struct sorted_records {
    struct sorter *sorter;
    const struct json_record *record;
    struct sort_key key;
};

struct import {
    struct source source;
    struct trace_file *file;
    int error;
    struct json_walk walk;
    struct json_event fields;
    struct own_metadata own;
    uint64_t events; /* objects that have a phase */
    uint64_t oddities[ODD_COUNT];
    char skipped_phases[16];
    uint64_t samples, dropped_arguments;
    bool is_cut; /* in the middle of an event, or by zero bytes */

    struct table processes, threads;
    struct json_thread *by_index[MAX_JSON_THREADS];
    struct json_thread *recent_thread;
    uint32_t highest_id, renumbered;

    /* Begins and ends; what keeps its file order at a tie; what goes by length at a tie. */
    struct sorter *unpaired;
    struct sorted_records ordered, measured;
    uint64_t stored, handled; /* records, for progress */
    int64_t first, last;
    struct json_record *scratch;

    struct batch *batch; /* that is being filled */
    bool is_replaying;
    struct merge thread_ends; /* the threads, by when they next have a span or a thread to end */
    size_t open_spans;
    uint64_t offset; /* from the file's times to the events' */
    uint64_t placed_losses;
};

static inline struct text record_name(const struct json_record *record)
{
    return record->named ? (struct text){record->data, record->name_size} : text_of(NULL);
}

static inline struct text record_group(const struct json_record *record)
{
    return (struct text){record->data + record->name_size, record->group_size};
}

static inline struct text record_arguments(const struct json_record *record)
{
    return (struct text){record->data + record->name_size + record->group_size,
                         record->argument_size};
}

static inline size_t record_size(const struct json_record *record)
{
    return sizeof *record + record->name_size + record->group_size + record->argument_size;
}

/* Keeps the order of signed times. */
static inline uint64_t time_key(int64_t time)
{
    return (uint64_t)time ^ UINT64_C(1) << 63;
}

/* import.c. The first error stays in import->error, and stops every stage. */
void import_fail(struct import *import, int error);
/* Zeroed memory. NULL fails the import. */
void *import_alloc(struct import *import, size_t size);
void import_store(struct import *import, struct sorter *sorter, struct sort_key key,
                  const struct json_record *record);
/* NULL at the end, or after an error. */
const struct json_record *import_next(struct import *import, struct sorter *sorter,
                                      struct sort_key *key);
void import_progress(struct import *import, double share);

/* input.c */
void input_parse(struct import *import);

/* fields.c. Its caller keeps to JSON's grammar and to MAX_JSON_DEPTH. */
void fields_open(struct import *import, bool is_array);
void fields_close(struct import *import);
void fields_key(struct import *import, struct text key);
void fields_scalar(struct import *import, struct text text, bool is_number);
void fields_value(struct import *import, struct json_object *value);

/* values.c */
bool value_time(struct text microseconds, int64_t *ns);
bool value_id(struct text text, uint64_t *id);
bool value_number(struct text text, struct value *number);
uint64_t value_hash(uint64_t seed, struct text text);
bool arguments_add(struct packed_arguments *arguments, const struct argument *argument);
bool arguments_take(struct text *packed, struct argument *argument);
bool arguments_find(struct text packed, struct text key, struct argument *argument);

/* records.c */
void records_add(struct import *import);

/* import.c. NULL past the limit, or after an error. */
struct json_task *import_process(struct import *import);
struct json_thread *import_thread(struct import *import);
void task_rename(struct json_task *task, struct text name);
uint32_t task_id(const struct import *import, const struct json_task *task);
void import_free_tasks(struct import *import);

/* pairs.c */
void pairs_store(struct import *import, const struct json_record *record);
void pairs_match(struct import *import);

/* replay.c */
/* Fills the batch. Returns whether the last record has been played. */
bool replay_some(struct import *import);

bool emit_band(struct import *import, const struct json_thread *thread,
               const struct json_record *record);
void emit_async(struct import *import, const struct json_record *record);

/* Reads Chrome JSON, ours or anyone's. */

/* Parses and sorts the whole file. Returns as a source's `next` does, but 0 for success. */
int chrome_open(struct trace_file *file, struct source **source);
