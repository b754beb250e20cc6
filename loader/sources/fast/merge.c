#include "loader/sources/fast/block.h"

#include <utlist.h>

/* A lease may be taken up late, and a thread may be preempted in the middle of a marker. */
#define LONG_AGO (10 * (uint64_t)LEASE_NS)

#define WITHHELD 3 /* a state of a block that only we use: it is past --buffer-size */

/* Without memory, the block is left to a later poll or lease. */
static void queue(struct pool_merge *merge, struct block *block)
{
    if (!block->merged.index)
        merge_update(&merge->queue, block, block_next(&merge->reader, block));
}

void pool_merge_adopt(struct pool_blocks *source, struct tracebpf_pool_ *pool, size_t usable)
{
    for (size_t i = 1; i < TRACEBPF_MAILBOX_; i++) {
        struct block *block = &source->blocks[i];

        block->words = (uint64_t *)pool + i * TRACEBPF_BLOCK_WORDS_;
        block->state = &pool->block_states[i];
        block->owner = &source->owner;
        block->position = 1;
        /* A thread may still be in the middle of a marker there. */
        block->inherited = __atomic_load_n(block->state, __ATOMIC_ACQUIRE) == TRACEBPF_HELD_;
        if (!block->inherited)
            *block->state = usable ? TRACEBPF_FREE_ : WITHHELD;
        usable -= usable && !block->inherited;
    }
}

void pool_merge_add_block(struct pool_blocks *source)
{
    for (size_t i = 1; i < TRACEBPF_MAILBOX_; i++) {
        if (__sync_bool_compare_and_swap(source->blocks[i].state, WITHHELD, TRACEBPF_FREE_))
            return;
    }
}

static void list(struct pool_merge *merge, struct block *block, bool wanted)
{
    if (wanted && !block->listed)
        DL_APPEND(merge->leased, block);
    else if (!wanted && block->listed)
        DL_DELETE(merge->leased, block);
    block->listed = wanted;
}

static bool is_full(const struct block *block)
{
    /* Pairs with the release by which a thread gives it up. */
    return __atomic_load_n(block->state, __ATOMIC_ACQUIRE) == TRACEBPF_FULL_;
}

static void release(struct pool_merge *merge, struct block *block)
{
    list(merge, block, false);
    block->thread = block->seen_end = block->end = 0;
    block->position = 1;
    block->closing = block->inherited = block->seen_full = block->damaged = false;
    block->words[0] = 0;
    /* We must be done reading before another thread may take it. */
    __atomic_store_n(block->state, TRACEBPF_FREE_, __ATOMIC_RELEASE);
}

static void look_at(struct pool_merge *merge, struct block *block)
{
    if (block->closing && is_full(block)) {
        release(merge, block);
        return;
    }
    block_refresh(block);
    queue(merge, block);
}

void pool_merge_poll(struct pool_merge *merge, uint64_t now)
{
    for (struct block *block = merge->leased, *next; block; block = next) {
        next = block->next;
        if (block->polled > block->latest + LONG_AGO)
            list(merge, block, false);
        else
            look_at(merge, block);
        block->polled = now;
    }
}

void pool_merge_survey(struct pool_blocks *source)
{
    for (struct block *block = source->blocks + 1; block < source->blocks + TRACEBPF_MAILBOX_;
         block++) {
        block->seen_full = is_full(block);
        if (!block->inherited && (block->seen_full || *block->state == TRACEBPF_HELD_)) {
            block_refresh(block);
            block->seen_end = block->end;
        }
    }
}

void pool_merge_sweep(struct pool_merge *merge, struct pool_blocks *source, uint64_t time)
{
    for (struct block *block = source->blocks + 1; block < source->blocks + TRACEBPF_MAILBOX_;
         block++) {
        if (block->position < block->seen_end)
            block_flush(&merge->reader, block, block->seen_end, time, block->thread);
        if (block->seen_full)
            release(merge, block);
    }
}

static uint64_t take(void *reader, void *block, uint64_t until, uint64_t others,
                     UNUSED struct batch *batch)
{
    block_take(reader, block, until, others);
    return block_next(reader, block);
}

bool pool_merge_advance(struct pool_merge *merge, uint64_t time)
{
    merge->queue.take = take;
    merge->queue.context = &merge->reader;
    return merge_until(&merge->queue, time, merge->reader.batch);
}

static struct block *find(struct pool_blocks *source, unsigned index)
{
    bool exists = index && index < TRACEBPF_MAILBOX_;

    return exists && !source->blocks[index].inherited ? &source->blocks[index] : NULL;
}

/*
 * The block that the thread has been writing to, or NULL if it has told us before that it leaves
 * it. A signal handler then jumped away, and the block may have been freed in the meantime.
 */
static struct block *find_current(struct pool_blocks *source, const struct pool_record *record)
{
    struct block *block = find(source, record->block);

    return block && block->left_by == record->head.thread && block->left_at == record->used ? NULL
                                                                                            : block;
}

static void catch_up(struct pool_merge *merge, struct block *block,
                     const struct pool_record *record)
{
    block_refresh(block);
    /* An interrupted marker may have moved on without saying so yet. */
    block_flush(&merge->reader, block,
                record->interrupted && block->end < record->used ? block->end : record->used,
                record->head.time, record->head.thread);
}

void pool_merge_position(struct pool_merge *merge, struct pool_blocks *source,
                         const struct pool_record *record)
{
    struct block *block = find_current(source, record);

    /* A signal handler that interrupts a request may name a block that the thread just left. */
    if (!block || (record->interrupted && block->thread != record->head.thread))
        return;
    catch_up(merge, block, record);
    /*
     * A signal handler has interrupted a marker that is still to be written. Hold the block until
     * the thread's next position record, or that marker could be placed among the handler's own.
     */
    block->held = record->interrupted;
}

void pool_merge_lease(struct pool_merge *merge, struct pool_blocks *source,
                      const struct pool_record *record)
{
    struct block *block = find_current(source, record);
    struct block *next = find(source, record->next);

    if (block)
        catch_up(merge, block, record);
    if (block && block != next) {
        block->thread = 0;
        block->closing = true;
        block->left_by = record->head.thread;
        block->left_at = record->used;
        list(merge, block, true);
        look_at(merge, block);
    }
    if (!next)
        return;
    next->left_by = 0;
    block_lease(next, record->head.thread, next == block ? record->used : 1, record->leases,
                record->head.time);
    list(merge, next, true);
    look_at(merge, next);
}

void pool_merge_end(struct pool_merge *merge, struct pool_blocks *source, uint32_t thread,
                    uint64_t time)
{
    if (!thread)
        pool_merge_survey(source);
    for (struct block *block = source->blocks + 1; block < source->blocks + TRACEBPF_MAILBOX_;
         block++) {
        if (thread && block->thread != thread)
            continue;
        if (block->thread)
            block_refresh(block);
        /* Markers past a fence belong to the block's next thread, unless the process has ended. */
        if (thread)
            block_take_all(&merge->reader, block, time);
        else
            block_flush(&merge->reader, block, block->end, time, block->thread);
        block->thread = 0;
        list(merge, block, false);
        if (!thread)
            merge_update(&merge->queue, block, MERGE_NOTHING);
    }
}
