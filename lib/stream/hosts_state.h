/*
 * The state of a merge of traces, and what its files offer each other.
 *
 *   clocks  puts all inputs on one clock
 *   ids     keeps their threads, processes, files and CPUs apart
 *   flows   pairs the ends of flows across them, and measures skew by those
 */
#pragma once

#include "lib/base/table.h"
#include "lib/base/units.h"
#include "lib/model/schema.h"
#include "lib/stream/hosts.h"
#include "lib/stream/source.h"

#define MERGED_CPUS 1024 /* as many as Perfetto draws */

/* Sums of times and offsets from untrusted files cannot overflow this. */
typedef __int128 wide_time;

/* From one input's numbers to the merged ones. */
struct id_map {
    struct table threads, processes, large;
    struct table absent; /* threads that have exited or are yet to come, whose stacks can be here */
    struct table exited; /* processes, of which a thread can still be described late */
    struct serial *recent;
    uint16_t modules[MAX_MODULES];
    uint16_t cpus[MERGED_CPUS]; /* each one's merged number plus one, or 0 */
};

/* Of the flows from one input to another. */
struct route {
    uint64_t count, early;
    int64_t quickest; /* negative if one arrived before it was sent */
};

struct host_input {
    struct heap_node merged;
    struct hosts *hosts;
    struct saved_trace *trace;
    struct source *source;
    uint32_t index;
    uint64_t start, end; /* by its own clock */

    struct batch batch;
    size_t next; /* of the batch's events */
    bool is_last_batch, has_ended;

    bool has_anchor, warned_of_overlap;
    bool shares_flows;         /* their ids are the program's own, so may be in other inputs too */
    uint64_t switches_lost_at; /* the latest loss of scheduler records, or 0 */
    wide_time anchor;          /* the wall clock less its own */
    wide_time shift;           /* the merged clock less its own */
    const struct host_input *boot; /* the first input that shares its clock, which may be itself */
    uint64_t now; /* the latest time among its events so far, by the merged clock */
    struct text options;
    char options_text[TEXT_MAX_BYTES];
    struct id_map ids;
    struct route routes[MAX_MERGED]; /* by receiver */
};

struct hosts {
    struct source source;
    const struct observer *observer;
    struct merge merge;
    bool has_begun;
    int error;
    uint32_t last_serial, modules;
    struct table traced; /* which input has each real process */
    struct table flows;
    bool cpu_taken[MERGED_CPUS];
    uint64_t clashes; /* of flow ids */
    size_t count;
    struct host_input inputs[];
};

#define WARN_OF(input, format, ...) \
    observer_warn((input)->hosts->observer, "%.500s: " format, (input)->trace->name, __VA_ARGS__)

static inline uint64_t merged_time(const struct host_input *input, uint64_t time)
{
    wide_time shifted = time + input->shift;

    return shifted < 1 ? 1 : shifted > INT64_MAX ? INT64_MAX : (uint64_t)shifted;
}

/* hosts_clocks.c */
/* Needs each input's first batch. Returns the input that starts first, whose clock all will use. */
const struct host_input *clocks_align(struct hosts *hosts);
/* Adds the event that ties the merged clock to the wall clock, if any input has one. */
void clocks_add_anchor(const struct hosts *hosts, struct batch *batch);
/* "+1.5ms": exact, and as --offset takes it. */
struct figure clocks_offset(wide_time offset);

/* hosts_ids.c */
/* Renumbers an event whose times are merged. It may then point to `name`. False drops it. */
bool ids_translate(struct host_input *input, struct event *event, char name[HOSTED_MAX],
                   struct batch *batch);
/* Ends the threads and processes that are left. */
void ids_end_all(struct host_input *input, uint64_t time, struct batch *batch);
void ids_free(struct host_input *input);

/* hosts_flows.c */
void crossings_add(struct host_input *input, struct event *event);
void crossings_warn_of_skew(const struct hosts *hosts);
