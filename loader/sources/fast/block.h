/* Reads one block of a pool, any byte of which its process may change at any moment. */
#ifndef LOADER_SOURCES_FAST_BLOCK_H
#define LOADER_SOURCES_FAST_BLOCK_H

#include "bpf/record.h"
#include "lib/stream/merge.h"
#include "loader/sources/fast/clock.h"
#include "loader/sources/markers.h"
#include "usdt/tracebpf/pool.h"

#define KNOWN_MARKERS 1024
#define KNOWN_WORDS 7

#define LEASE_NS 20000000

/* What all the blocks of a process share. */
struct owner {
    bool paused;
    uint32_t losses;
    struct conversion conversion; /* a recent one */
};

struct block {
    struct merge_input merged;
    uint32_t thread;        /* that has the lease, or 0 */
    uint32_t position, end; /* in words */
    bool expects_fence, damaged;
    uint64_t *words;
    const struct owner *owner;
    struct conversion conversion;
    uint64_t last, latest; /* the next marker's time lies between these */

    /* The rest belongs to merge.c. */
    unsigned char *state;
    bool listed, held, closing;
    bool inherited; /* a thread took it under an earlier tracer */
    bool seen_full;
    uint32_t seen_end;
    uint64_t polled;
    struct block *prev, *next;
};

/* A marker with short strings, decoded once for all that are like it. */
struct known_marker {
    uint64_t head, words[KNOWN_WORDS];
    uint64_t used_in; /* the last batch whose events point to `words` */
    bool has_value;
    struct event event; /* unless it has a value */
    struct marker marker;
};

/* Starts zeroed. */
struct block_reader {
    struct batch *batch; /* or NULL, to pass the markers over */
    uint64_t batch_number;
    uint32_t last_token;
    uint64_t until; /* later markers are passed over */

    uint64_t markers, lost, damaged;
    struct known_marker known[KNOWN_MARKERS];
};

/* Says where events go from now on. */
void block_reader_use(struct block_reader *reader, struct batch *batch);

void block_lease(struct block *block, uint32_t thread, uint32_t position, uint64_t time);
/* Finds how far it is written. */
void block_refresh(struct block *block);

/* The time of the next marker, or MERGE_NOTHING if there is none under this lease. */
uint64_t block_next(struct block_reader *reader, struct block *block);
/*
 * Takes markers before `time`, until the batch is full. Those that other threads could pair with
 * wait for `others` too.
 */
void block_take(struct block_reader *reader, struct block *block, uint64_t time, uint64_t others);
/* Takes the rest of the lease, all of which is known to precede `time`. */
void block_take_all(struct block_reader *reader, struct block *block, uint64_t time);
/*
 * Takes every marker before the word `end`, all of which are known to precede `time`. Those whose
 * lease the kernel could not report count as lost by `suspect`, which may be 0.
 */
void block_flush(struct block_reader *reader, struct block *block, uint32_t end, uint64_t time,
                 uint32_t suspect);

#endif
