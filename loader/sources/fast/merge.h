/*
 * Puts the markers in processes' blocks in order among the kernel's records.
 *
 * The kernel says who may write where, so nothing in a block is trusted for identity or order.
 * Each thread's order is exact: its visits to the kernel and the fences in its block interlock.
 * Between threads, time decides.
 */
#ifndef LOADER_SOURCES_FAST_MERGE_H
#define LOADER_SOURCES_FAST_MERGE_H

#include "bpf/record.h"
#include "loader/sources/fast/block.h"

/* The pool of one process. */
struct source {
    struct owner owner;
    struct block blocks[TRACEBPF_LETTERBOX_];
};

/* Starts zeroed, but for what the reader needs. */
struct merge {
    struct block_reader reader;
    struct block *leased; /* a list */
    struct turn *heap;    /* blocks with markers to take, by the time of the next */
    size_t waiting, capacity;
};

/* For a zeroed source, whose process has no leases. It may use `usable` blocks. */
void merge_adopt(struct source *source, struct tracebpf_pool_ *pool, size_t usable);

void merge_add_block(struct source *source);

/* Looks for new markers, but not in blocks whose lease ended long ago. */
void merge_poll(struct merge *merge, uint64_t now);
/* Looks at every block. Sweep once the kernel's records up to now have been taken. */
void merge_survey(struct source *source);
/* Takes, counts or frees what the survey saw and no record has accounted for. */
void merge_sweep(struct merge *merge, struct source *source, uint64_t time);
/* Takes the markers seen so far that are earlier than `time`. */
void merge_advance(struct merge *merge, uint64_t time);

void merge_visit(struct merge *merge, struct source *source, const struct pool_record *record);
void merge_lease(struct merge *merge, struct source *source, const struct pool_record *record);
/* Takes the rest of what a thread wrote, or with 0 every thread, and forgets their blocks. */
void merge_end(struct merge *merge, struct source *source, uint32_t thread, uint64_t time);

void merge_free(struct merge *merge);

#endif
