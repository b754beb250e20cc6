/* Reads a capture, and what the files that do so offer each other. */
#ifndef LIB_FORMATS_CAPTURE_READ_H
#define LIB_FORMATS_CAPTURE_READ_H

#include "lib/base/table.h"
#include "lib/formats/capture/layout.h"
#include "lib/formats/common/file.h"

/* The file must outlive the source. Returns as a source's `next` does, but 0 for success. */
int capture_open(struct trace_file *file, struct source **source);

/* chunks.c: finds the whole chunks, among any damage. Starts zeroed, but for the file. */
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

/* version1.c: what the events of a version 1 capture need beyond their own fields. Starts zeroed.
 */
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

#endif
