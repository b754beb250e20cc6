/* What the files that write and read a capture share. docs/internals/capture.md specifies the
 * format. */
#pragma once

#include "lib/base/table.h"
#include "lib/formats/common/file.h"
#include "lib/stream/codec.h"

#include <endian.h>
#include <zlib.h>

/* The layout of a capture, which its writer and its reader share. docs/internals/capture.md
 * specifies it. */
#define CAPTURE_VERSION 2
#define CAPTURE_MAGIC "\211TBPF\r\n\032"
#define CHUNK_MAGIC "\211CHK"
#define MAX_PAYLOAD (UINT32_C(1) << 20)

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

/* How many markers, recorded or lost, an event stands for. */
static inline uint64_t markers_fired(const struct event *event)
{
    return event->kind == EVENT_GAP ? event->gap.lost : event_markers(event);
}

static inline uint32_t capture_sum(const void *data, size_t size)
{
    return htole32((uint32_t)crc32_z(0, data, size));
}

static inline uint32_t chunk_header_sum(const struct chunk_header *header)
{
    return capture_sum(header, offsetof(struct chunk_header, header_sum));
}

/* Reads a capture, and what the files that do so offer each other. */

/* The file must outlive the source. Returns as a source's `next` does, but 0 for success. */
int capture_open(struct trace_file *file, struct source **source);

/* chunks.c: finds the intact chunks, among any damage. Starts zeroed, but for the file. */
struct chunks {
    struct trace_file *file;
    uint64_t offset; /* in the file, of the first byte not yet taken */
    uint64_t wasted; /* bytes checksummed in vain */
    uint64_t next_progress;
    size_t first, last; /* of the bytes not yet taken */
    bool at_end, found_one;
    char buffer[2 * MAX_PAYLOAD];
};

struct chunk {
    struct chunk_header header; /* in this machine's byte order */
    const char *payload;        /* valid until the next call */
    uint64_t offset;
};

/* Takes the file's header if it has one. Returns 1 if so, 0, or a negative errno once reported. */
int chunks_start(struct chunks *chunks);
/* Returns 1 for a chunk, 0 at the end, -ECANCELED, or another negative errno once reported. */
int chunks_next(struct chunks *chunks, struct chunk *chunk);

/* version1.c: the state of reading a version 1 capture. Starts zeroed. */
struct version1 {
    struct table imported; /* threads; while there are any, every event must be passed here */
    uint32_t stack_thread; /* these are of the stack whose parts are being joined */
    uint64_t stack_time, parts_to_come;
    size_t stack_size;
    char stack[MAX_STACK_BYTES];
};

/* For the decoder. */
bool version1_upgrade(struct event_fields *fields);
/* Adds the event, in today's form, or keeps it to be joined. `fields` are as they were written. */
void version1_add(struct version1 *state, struct event event, const struct event_fields *fields,
                  struct batch *batch);
/* At a gap or at the end: adds what it has kept, unless `batch` is NULL, and forgets all. */
void version1_flush(struct version1 *state, struct batch *batch);
