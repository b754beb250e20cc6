/*
 * Puts the markers in the pools' blocks in order among the kernel's records.
 *
 * Only the kernel's lease records say which thread writes where, so nothing in a block is trusted
 * for identity or order. Each thread's order is exact: a position record precedes each marker that
 * goes through the kernel, and a fence in the block starts each lease. Between threads, time
 * decides.
 */
#ifndef LOADER_SOURCES_FAST_MERGE_H
#define LOADER_SOURCES_FAST_MERGE_H

#include "bpf/record.h"
#include "loader/sources/fast/block.h"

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

void pool_merge_free(struct pool_merge *merge);

#endif
