/* Finds the whole chunks of a capture, among any damage. */
#ifndef LIB_FORMATS_CAPTURE_CHUNKS_H
#define LIB_FORMATS_CAPTURE_CHUNKS_H

#include "lib/formats/capture/layout.h"
#include "lib/stream/source.h"

/* Starts zeroed, but for the source. */
struct chunks {
    struct source *source;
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

#endif
