#include "loader/sources/fast/pool.h"

#include "lib/base/units.h"

#define RANGE_LIFE (200 * MILLISECOND)

static void publish(uint64_t value, tracebpf_word_ *word)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static void forget_range(struct approvals *approvals, size_t index)
{
    size_t last = --approvals->readable_count;

    approvals->readable[index] = approvals->readable[last];
    publish(approvals->readable[index].range, &approvals->pool->readable[index]);
    publish(0, &approvals->pool->readable[last]);
}

static bool starts_within(uint64_t range, uint64_t other)
{
    return (range >> TRACEBPF_RANGE_SHIFT_) - (other >> TRACEBPF_RANGE_SHIFT_) <
           other % (1U << TRACEBPF_RANGE_SHIFT_);
}

void approve_range(struct approvals *approvals, uint64_t range, uint64_t time)
{
    size_t index = 0;

    if (!range)
        return;
    /* A range that overlaps a known one means that the mapping has changed, so replaces it. */
    while (index < approvals->readable_count && approvals->readable[index].range != range) {
        uint64_t known = approvals->readable[index].range;

        if (starts_within(range, known) || starts_within(known, range))
            forget_range(approvals, index);
        else
            index++;
    }
    if (index == TRACEBPF_RANGES_)
        return;
    if (index == approvals->readable_count) {
        approvals->readable[approvals->readable_count++].range = range;
        publish(range, &approvals->pool->readable[index]);
    }
    approvals->readable[index].seen = time;
}

bool approve(struct approvals *approvals, const struct approval_record *request)
{
    struct tracebpf_pool_ *pool = approvals->pool;

    approve_range(approvals, request->range, request->head.time);
    publish((uint64_t)request->module_id << 32 | (uint32_t)request->head.module
                                                     << TRACEBPF_MODULE_SHIFT_,
            &pool->grants[request->module_id % TRACEBPF_GRANTS_]);
    /* A thread finds its slot by its id, so it must first learn where that is. */
    if (request->self && !pool->identity)
        __atomic_store_n(&pool->identity, (short)request->identity, __ATOMIC_RELEASE);
    if (!request->slot || request->slot > TRACEBPF_SLOTS_ || request->identity != pool->identity)
        return false;
    bool is_new = !pool->threads[request->slot - 1];
    __atomic_store_n(&pool->threads[request->slot - 1], request->own_id, __ATOMIC_RELEASE);
    return is_new;
}

void approvals_heartbeat(struct approvals *approvals, const struct terms *terms, uint64_t now)
{
    struct tracebpf_pool_ *pool = approvals->pool;

    /* Threads must be approved afresh for another clock. */
    if (pool->uses_vdso != terms->uses_vdso) {
        approvals->readable_count = 0;
        pool->uses_vdso = terms->uses_vdso;
        pool_revoke(pool);
    }
    publish(terms->length, &pool->length);
    publish(terms->deadline, &pool->deadline);
    publish(pool->heartbeat + 1, &pool->heartbeat);
    for (size_t i = approvals->readable_count; i-- > 0;) {
        if (now > approvals->readable[i].seen + RANGE_LIFE)
            forget_range(approvals, i);
    }
}
