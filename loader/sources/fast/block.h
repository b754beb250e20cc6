/* Reads one block of a pool, any byte of which its process may change at any moment. */
#pragma once

#include "bpf/record.h"
#include "lib/stream/source.h"
#include "loader/sources/fast/clock.h"
#include "loader/sources/records.h"
#include "usdt/tracebpf/pool.h"

#define KNOWN_MARKERS 1024
#define KNOWN_WORDS 7

#define LEASE_NS 20000000

/* What all the blocks of a process share. */
struct owner {
    bool paused;
    bool has_fibers; /* so a span may go on in another thread, and all markers need their order */
    uint32_t losses;
    uint32_t costs[2];            /* of a marker that has nothing to copy, and of any other; or 0 */
    struct conversion conversion; /* a recent one */
};

struct block {
    struct heap_node merged;
    uint32_t thread;        /* that has the lease, or 0 */
    uint32_t position, end; /* in words */
    uint8_t expected_fence; /* the lease's number, until its fence has been read */
    bool damaged;
    uint64_t *words;
    struct owner *owner;
    struct conversion conversion;
    struct {
        uint64_t first; /* the time of the first of them */
        uint32_t count;
    } calibrations;        /* in a row */
    uint64_t frame;        /* of the last marker */
    uint64_t last, latest; /* the next marker's time lies between these */

    /* The rest belongs to merge.c. */
    unsigned char *state;
    bool listed, held, closing;
    bool inherited; /* a thread took it under an earlier tracer */
    bool seen_full;
    uint32_t seen_end;
    uint32_t left_by, left_at; /* the thread that has left it since its last lease, and how full */
    uint64_t polled;
    struct block *prev, *next;
};

/* A marker with short strings, decoded once for all that are like it. */
struct known_marker {
    uint64_t head, words[KNOWN_WORDS];
    uint64_t used_in;   /* the last batch whose events point to `words` */
    struct event event; /* unless it has a value or an anchor */
    struct marker marker;
};

/* Starts zeroed. */
struct block_reader {
    struct batch *batch;                /* or NULL, to pass the markers over */
    const struct source_sites *modules; /* by module, or NULL */
    uint64_t batch_number;
    uint32_t last_token;
    uint64_t until; /* later markers are passed over */

    uint64_t markers, lost, damaged;
    struct known_marker known[KNOWN_MARKERS];
};

/* Says where events go from now on. */
void block_reader_use(struct block_reader *reader, struct batch *batch);

void block_lease(struct block *block, uint32_t thread, uint32_t position, uint8_t number,
                 uint64_t time);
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

/*
 * merge.c: puts the markers in the pools' blocks in order among the kernel's records. Only the
 * kernel's lease records say which thread writes where, so nothing in a block is trusted for
 * identity or order. Each thread's order is exact: a position record precedes each marker that goes
 * through the kernel, and a fence in the block starts each lease. Between threads, time decides.
 */
/* The pool of one process. */
struct pool_blocks {
    struct owner owner;
    struct block blocks[TRACEBPF_MAILBOX_];
};

/* Starts zeroed. */
struct pool_merge {
    struct block_reader reader;
    struct block *leased; /* a list */
    struct merge queue;   /* of the blocks with markers to take */
};

/* Starts on a pool with no leases, of which the process may use `usable` blocks. */
void pool_merge_adopt(struct pool_blocks *source, struct tracebpf_pool_ *pool, size_t usable);

void pool_merge_add_block(struct pool_blocks *source);

/* Looks for new markers, but not in blocks whose lease ended long ago. */
void pool_merge_poll(struct pool_merge *merge, uint64_t now);
/* Notes how far every block is filled, to find markers whose lease record was lost. */
void pool_merge_survey(struct pool_blocks *source);
/* Once the kernel's records up to the survey are handled, takes, counts or frees what it saw. */
void pool_merge_sweep(struct pool_merge *merge, struct pool_blocks *source, uint64_t time);
/* Takes the markers seen so far that precede `time`. Returns false if the batch fills first. */
bool pool_merge_advance(struct pool_merge *merge, uint64_t time);

void pool_merge_position(struct pool_merge *merge, struct pool_blocks *source,
                         const struct pool_record *record);
void pool_merge_lease(struct pool_merge *merge, struct pool_blocks *source,
                      const struct pool_record *record);
/* Takes the rest of what a thread wrote, or with 0 every thread, and forgets their blocks. */
void pool_merge_end(struct pool_merge *merge, struct pool_blocks *source, uint32_t thread,
                    uint64_t time);
