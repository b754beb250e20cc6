#include "loader/sources/fast/merge.h"

#include <stdlib.h>
#include <utlist.h>

/* A lease may be taken up late, and a thread may be preempted in the middle of a marker. */
#define LONG_AGO (10 * (uint64_t)LEASE_NS)

#define WITHHELD 3 /* a state of a block, beside the header's own: past --buffer-size */

struct turn {
    uint64_t time;
    struct block *block;
};

static void sift_down(struct merge *merge, size_t at, struct turn turn)
{
    for (size_t child; (child = 2 * at + 1) < merge->waiting; at = child) {
        child +=
            child + 1 < merge->waiting && merge->heap[child + 1].time < merge->heap[child].time;
        if (turn.time <= merge->heap[child].time)
            break;
        merge->heap[at] = merge->heap[child];
    }
    merge->heap[at] = turn;
}

/* Without memory, the block is left to a later poll or lease. */
static void queue(struct merge *merge, struct block *block)
{
    uint64_t time = block->queued ? NO_MARKER : block_next(&merge->reader, block);
    size_t at = merge->waiting;

    if (time == NO_MARKER)
        return;
    if (at == merge->capacity) {
        struct turn *larger = reallocarray(merge->heap, 2 * at + 1, sizeof *larger);
        if (!larger)
            return;
        merge->heap = larger;
        merge->capacity = 2 * at + 1;
    }
    for (; at && merge->heap[(at - 1) / 2].time > time; at = (at - 1) / 2)
        merge->heap[at] = merge->heap[(at - 1) / 2];
    merge->heap[at] = (struct turn){time, block};
    merge->waiting++;
    block->queued = true;
}

void merge_adopt(struct source *source, struct tracebpf_pool_ *pool, size_t usable)
{
    for (size_t i = 1; i < TRACEBPF_LETTERBOX_; i++) {
        struct block *block = &source->blocks[i];

        block->words = (uint64_t *)pool + i * TRACEBPF_BLOCK_WORDS_;
        block->state = &pool->states[i];
        block->owner = &source->owner;
        block->position = 1;
        /* A thread may still be in the middle of a marker there. */
        block->foreign = __atomic_load_n(block->state, __ATOMIC_ACQUIRE) == TRACEBPF_HELD_;
        if (!block->foreign)
            *block->state = usable ? TRACEBPF_FREE_ : WITHHELD;
        usable -= usable && !block->foreign;
    }
}

void merge_add_block(struct source *source)
{
    for (size_t i = 1; i < TRACEBPF_LETTERBOX_; i++) {
        if (__sync_bool_compare_and_swap(source->blocks[i].state, WITHHELD, TRACEBPF_FREE_))
            return;
    }
}

static void list(struct merge *merge, struct block *block, bool wanted)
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

static void release(struct merge *merge, struct block *block)
{
    list(merge, block, false);
    block->thread = block->seen_end = block->end = 0;
    block->position = 1;
    block->closing = block->foreign = block->seen_full = block->damaged = false;
    block->words[0] = 0;
    /* We must be done reading before another thread may take it. */
    __atomic_store_n(block->state, TRACEBPF_FREE_, __ATOMIC_RELEASE);
}

static void look_at(struct merge *merge, struct block *block)
{
    if (block->closing && is_full(block)) {
        release(merge, block);
        return;
    }
    block_refresh(block);
    queue(merge, block);
}

void merge_poll(struct merge *merge, uint64_t now)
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

void merge_survey(struct source *source)
{
    for (struct block *block = source->blocks + 1; block < source->blocks + TRACEBPF_LETTERBOX_;
         block++) {
        block->seen_full = is_full(block);
        if (!block->foreign && (block->seen_full || *block->state == TRACEBPF_HELD_)) {
            block_refresh(block);
            block->seen_end = block->end;
        }
    }
}

void merge_sweep(struct merge *merge, struct source *source, uint64_t time)
{
    for (struct block *block = source->blocks + 1; block < source->blocks + TRACEBPF_LETTERBOX_;
         block++) {
        if (block->position < block->seen_end)
            block_flush(&merge->reader, block, block->seen_end, time, block->thread);
        if (block->seen_full)
            release(merge, block);
    }
}

void merge_advance(struct merge *merge, uint64_t time)
{
    while (merge->waiting && merge->heap[0].time < time) {
        struct block *block = merge->heap[0].block;

        block->queued = false;
        if (--merge->waiting)
            sift_down(merge, 0, merge->heap[merge->waiting]);
        block_take(&merge->reader, block, time, merge->waiting ? merge->heap[0].time : NO_MARKER);
        queue(merge, block);
    }
}

static struct block *find(struct source *source, unsigned index)
{
    bool exists = index && index < TRACEBPF_LETTERBOX_;

    return exists && !source->blocks[index].foreign ? &source->blocks[index] : NULL;
}

static void catch_up(struct merge *merge, struct block *block, const struct pool_record *record)
{
    block_refresh(block);
    /* An interrupted marker may have moved on without saying so yet. */
    block_flush(&merge->reader, block,
                record->interrupted && block->end < record->used ? block->end : record->used,
                record->head.time, record->head.thread);
}

void merge_visit(struct merge *merge, struct source *source, const struct pool_record *record)
{
    struct block *block = find(source, record->block);

    /* A handler that interrupts a knock may name a block that the thread has just left. */
    if (!block || (record->interrupted && block->thread != record->head.thread))
        return;
    catch_up(merge, block, record);
    /* Or the marker that it interrupted could land among the handler's. A visit will follow. */
    block->held = record->interrupted;
}

void merge_lease(struct merge *merge, struct source *source, const struct pool_record *record)
{
    struct block *block = find(source, record->block);
    struct block *next = find(source, record->next);

    if (block)
        catch_up(merge, block, record);
    if (block && block != next) {
        block->thread = 0;
        block->closing = true;
        list(merge, block, true);
        look_at(merge, block);
    }
    if (!next)
        return;
    block_lease(next, record->head.thread, next == block ? record->used : 1, record->head.time);
    list(merge, next, true);
    look_at(merge, next);
}

static void unqueue(struct merge *merge, const struct source *source)
{
    size_t kept = 0;

    for (size_t i = 0; i < merge->waiting; i++) {
        if ((uintptr_t)merge->heap[i].block - (uintptr_t)source->blocks >= sizeof source->blocks)
            merge->heap[kept++] = merge->heap[i];
        else
            merge->heap[i].block->queued = false;
    }
    merge->waiting = kept;
    for (size_t i = kept / 2; i-- > 0;)
        sift_down(merge, i, merge->heap[i]);
}

void merge_end(struct merge *merge, struct source *source, uint32_t thread, uint64_t time)
{
    if (!thread)
        merge_survey(source);
    for (struct block *block = source->blocks + 1; block < source->blocks + TRACEBPF_LETTERBOX_;
         block++) {
        if (thread && block->thread != thread)
            continue;
        if (block->thread)
            block_refresh(block);
        /* Past a fence may be the next holder's, unless that is gone too. */
        if (thread)
            block_take_all(&merge->reader, block, time);
        else
            block_flush(&merge->reader, block, block->end, time, block->thread);
        block->thread = 0;
        list(merge, block, false);
    }
    if (!thread)
        unqueue(merge, source);
}

void merge_free(struct merge *merge)
{
    free(merge->heap);
}
