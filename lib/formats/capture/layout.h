/* The layout of a capture, which its writer and its reader share. docs/capture.md specifies it. */
#ifndef LIB_FORMATS_CAPTURE_LAYOUT_H
#define LIB_FORMATS_CAPTURE_LAYOUT_H

#include "lib/model/event.h"

#include <endian.h>
#include <zlib.h>

#define CAPTURE_VERSION 1
#define CAPTURE_MAGIC "\211TBPF\r\n\032"
#define CHUNK_MAGIC "\211CHK"
#define MAX_PAYLOAD (UINT32_C(1) << 20)
#define MAX_SLOTS 16384
#define MAX_STOP_REASON 63

/* The numbers in both headers are little-endian. */
struct capture_header {
    char magic[8];
    uint32_t version;
};

struct chunk_header {
    char magic[4];
    uint32_t version;
    uint32_t size; /* of the payload */
    uint32_t sequence;
    uint64_t start;    /* of the trace */
    uint64_t earliest; /* of its markers, or 0 */
    uint64_t fired;    /* markers, recorded or lost, before it */
    uint32_t payload_sum, header_sum;
};

_Static_assert(sizeof(struct capture_header) == 12 && sizeof(struct chunk_header) == 48,
               "the headers have no padding");

/* A record starts with one of these. From RECORD_FIRST_EVENT on, two values belong to each slot. */
enum {
    RECORD_COMPLETION = 0,
    RECORD_FIRST_EVENT = 16,
};

/* Bits in the mask of what an event changes. The busiest come first, to fit one byte. */
enum field {
    FIELD_THREAD = 0,
    FIELD_NUMBER = 1,
    FIELD_TEXT = 2,
    FIELD_MAX_RSS = 3,
    FIELD_MINOR_FAULTS = 4,
    FIELD_MAJOR_FAULTS = 5,
    FIELD_FLAGS = 6,
    FIELD_NAME = 7,
    FIELD_GROUP = 8,
    FIELD_KIND = 9,
    FIELD_ORIGIN = 10,
    FIELD_MODULE = 11,
    FIELD_TYPE = 12,
    FIELD_CUT = 13,
    FIELD_PROCESS = 14,
    FIELD_PID = 15,
    FIELD_TID = 16,
    FIELD_UNTIL = 17,
    FIELD_HINT = 18,
    FIELD_COUNT,
    FIELD_FIRST_LATER_STRING = 48, /* fields yet to be defined are numbers below this */
};

enum {
    FLAG_SCOPED = 1,
    FLAG_PAUSED = 2,
    FLAG_MEMORY = 4,
    FLAG_REPEAT = 8, /* only says again what an earlier chunk did */
    FLAG_EXTRA = 16,
    FLAG_EXACT = 32,
};

/* Each kind and type, and its number in a file, which never changes. */
#define CAPTURE_KINDS(ROW)      \
    ROW(EVENT_UNKNOWN, 0)       \
    ROW(EVENT_BEGIN, 1)         \
    ROW(EVENT_END, 2)           \
    ROW(EVENT_ARGUMENT, 3)      \
    ROW(EVENT_ASYNC_BEGIN, 4)   \
    ROW(EVENT_ASYNC_END, 5)     \
    ROW(EVENT_INSTANT, 6)       \
    ROW(EVENT_LOG, 7)           \
    ROW(EVENT_COUNTER, 8)       \
    ROW(EVENT_FLOW_OUT, 9)      \
    ROW(EVENT_FLOW_IN, 10)      \
    ROW(EVENT_PAUSE, 11)        \
    ROW(EVENT_RESUME, 12)       \
    ROW(EVENT_SNAPSHOT, 13)     \
    ROW(EVENT_THREAD, 32)       \
    ROW(EVENT_GAP, 33)          \
    ROW(EVENT_EXEC, 34)         \
    ROW(EVENT_THREAD_EXIT, 35)  \
    ROW(EVENT_PROCESS_EXIT, 36) \
    ROW(EVENT_BLIND, 37)        \
    ROW(EVENT_HOST, 38)         \
    ROW(EVENT_OFF_CPU, 39)      \
    ROW(EVENT_ON_CPU, 40)       \
    ROW(EVENT_WAKE, 41)         \
    ROW(EVENT_WAIT, 42)         \
    ROW(EVENT_STACK, 43)        \
    ROW(EVENT_SWITCH_GAP, 44)   \
    ROW(EVENT_CARRIED_TURN, 45) \
    ROW(EVENT_CARRIED_SUMS, 46) \
    ROW(EVENT_UNFIRED, 47)      \
    ROW(EVENT_TICK, 48)         \
    ROW(EVENT_OPTIONS, 49)      \
    ROW(EVENT_SKIPPED, 50)      \
    ROW(EVENT_SKIPPED_ARGUMENTS, 51)

#define CAPTURE_TYPES(ROW) \
    ROW(VALUE_INT, 0)      \
    ROW(VALUE_DOUBLE, 1)   \
    ROW(VALUE_STRING, 2)

/* How many markers, recorded or lost, an event stands for. */
static inline uint64_t markers_in(const struct event *event)
{
    return event->kind == EVENT_GAP ? event->number : event->kind < EVENT_THREAD && !event->extra;
}

static inline uint32_t capture_sum(const void *data, size_t size)
{
    return htole32((uint32_t)crc32_z(0, data, size));
}

static inline uint32_t chunk_header_sum(const struct chunk_header *header)
{
    return capture_sum(header, offsetof(struct chunk_header, header_sum));
}

#endif
