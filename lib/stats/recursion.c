/*
 * Keeps recursion from counting twice in a row's total, and in its measurements.
 *
 * A span's name is final only at its end, and an outer span may never end. So inner spans count
 * at once, and each thread remembers how much they added, for an outer one to subtract.
 */
#include "lib/spans/builder.h"
#include "lib/stats/state.h"

#include <stdlib.h>

#define MAX_ENTRIES 262144
#define MAX_RUN_BYTES (64 * MIB)
#define KEPT_WHEN_IDLE 32 /* entries, by each thread */
#define ALWAYS_KEPT 16384 /* by all together */
#define FIRST_RUNS 2

/* What was added to a sum from `begin` on, under one and the same set of open spans. */
struct counted_run {
    uint64_t begin;
    struct amount counted;
};

/* For one thread, and one of a row's sums. */
struct recursion_entry {
    struct table_node node;
    const uint64_t *sum;
    struct row *row;
    struct counted_run *runs;
    uint32_t count, capacity;
    struct counted_run first_runs[FIRST_RUNS];
};

struct recursion_thread {
    struct table_node node;
    uint32_t serial;
    struct table entries;
};

static struct recursion_thread *find_thread(struct recursion *recursion, uint32_t serial)
{
    return table_find(&recursion->threads, &serial, sizeof serial);
}

static size_t cache_place(uint32_t thread, const uint64_t *sum)
{
    return cache_index((uintptr_t)sum + ((uint64_t)thread << 32), RECURSION_CACHE_BITS);
}

static struct recursion_entry *cache(struct recursion *recursion, uint32_t thread,
                                     const uint64_t *sum, struct recursion_entry *entry)
{
    size_t place = cache_place(thread, sum);

    recursion->cache[place].thread = thread;
    recursion->cache[place].sum = sum;
    return recursion->cache[place].entry = entry;
}

NOINLINE static struct recursion_entry *find_entry(struct recursion *recursion, uint32_t serial,
                                                   const uint64_t *sum)
{
    size_t place = cache_place(serial, sum);

    if (recursion->cache[place].thread == serial && recursion->cache[place].sum == sum)
        return recursion->cache[place].entry;

    const struct recursion_thread *thread = find_thread(recursion, serial);
    return cache(recursion, serial, sum,
                 thread ? table_find(&thread->entries, &sum, sizeof(void *)) : NULL);
}

NOINLINE static struct recursion_entry *add_entry(struct recursion *recursion, uint32_t serial,
                                                  struct row *row, const uint64_t *sum)
{
    struct recursion_thread *thread =
        table_get(&recursion->threads, SIZE_MAX, sizeof *thread, &serial, sizeof serial);
    struct recursion_entry *entry = NULL;

    if (thread)
        thread->serial = serial;
    if (thread && recursion->entries < MAX_ENTRIES)
        entry = table_add_new(&thread->entries, sizeof *entry, &sum, sizeof(void *));
    if (!entry)
        return NULL;
    entry->sum = sum;
    entry->row = row;
    entry->runs = entry->first_runs;
    entry->capacity = FIRST_RUNS;
    recursion->entries++;
    return cache(recursion, serial, sum, entry);
}

static void add_amount(struct amount *sum, struct amount amount)
{
    sum->value += amount.value;
    sum->overhead += amount.overhead;
}

/* Joins runs that no open span begins between, which leaves at most one for each level. */
static void compact(struct recursion_entry *entry, const struct span *span)
{
    uint32_t kept = 0;
    uint32_t level = 1;

    for (uint32_t i = 0; i < entry->count; i++) {
        uint32_t before = level;

        while (level < span->depth && span_ancestor_begin(span, level) < entry->runs[i].begin)
            level++;
        if (kept && level == before)
            add_amount(&entry->runs[kept - 1].counted, entry->runs[i].counted);
        else
            entry->runs[kept++] = entry->runs[i];
    }
    entry->count = kept;
}

static void free_runs(struct recursion *recursion, struct recursion_entry *entry)
{
    if (entry->runs == entry->first_runs)
        return;
    recursion->bytes -= entry->capacity * sizeof *entry->runs;
    free(entry->runs);
}

/* For an entry whose runs are full. Returns whether there is space for one more. */
NOINLINE static bool make_space(struct recursion *recursion, struct recursion_entry *entry,
                                const struct span *span)
{
    size_t size = 2 * sizeof *entry->runs * later(entry->capacity, FIRST_RUNS);

    compact(entry, span);
    if (entry->count <= entry->capacity / 2)
        return true;

    struct counted_run *runs = recursion->bytes + size <= MAX_RUN_BYTES ? malloc(size) : NULL;
    if (!runs)
        return entry->count < entry->capacity;
    memcpy(runs, entry->runs, entry->count * sizeof *runs);
    free_runs(recursion, entry);
    recursion->bytes += size;
    entry->runs = runs;
    entry->capacity *= 2;
    return true;
}

static bool remember(struct recursion *recursion, struct recursion_entry *entry,
                     const struct span *span, struct amount counted)
{
    /* No open span can have use for what came before the outermost one. */
    if (entry->count && entry->runs[entry->count - 1].begin < span_ancestor_begin(span, 1))
        entry->count = 0;
    if (entry->count &&
        entry->runs[entry->count - 1].begin > span_ancestor_begin(span, span->depth - 1))
        add_amount(&entry->runs[entry->count - 1].counted, counted);
    else if (entry->count < entry->capacity || make_space(recursion, entry, span))
        entry->runs[entry->count++] = (struct counted_run){span->begin, counted};
    else
        return false;
    return true;
}

/* The span adds `amount` to the sum. Returns how much of that the spans inside it have added. */
static struct amount account(struct stats *stats, struct row *row, const struct span *span,
                             const uint64_t *sum, struct amount amount)
{
    struct recursion *recursion = &stats->recursion;
    bool is_recent = sum == &row->total && row->recent_thread == span->thread;
    struct recursion_entry *entry =
        is_recent ? row->recent : find_entry(recursion, span->thread, sum);
    struct amount inner = {0};

    while (entry && entry->count && entry->runs[entry->count - 1].begin > span->begin)
        add_amount(&inner, entry->runs[--entry->count].counted);
    if (span->depth > 1 && amount.value) {
        entry = entry ? entry : add_entry(recursion, span->thread, row, sum);
        if (!entry || !remember(recursion, entry, span, amount))
            stats->totals->recursion_capped = true;
    }
    if (sum == &row->total) {
        row->recent_thread = span->thread;
        row->recent = entry;
    }
    return inner;
}

static void drop_entries(struct recursion *recursion, struct recursion_thread *thread,
                         bool only_evicted)
{
    TABLE_EACH (&thread->entries, struct recursion_entry, entry) {
        if (only_evicted && entry->row->label)
            continue;
        cache(recursion, thread->serial, entry->sum, NULL);
        entry->row->recent_thread = 0;
        free_runs(recursion, entry);
        table_delete(&thread->entries, entry);
        recursion->entries--;
    }
}

NOINLINE static void trim_idle(struct recursion *recursion, uint32_t serial)
{
    struct recursion_thread *thread = find_thread(recursion, serial);

    if (thread && table_count(&thread->entries) > KEPT_WHEN_IDLE)
        drop_entries(recursion, thread, false);
}

struct amount recursion_account_duration(struct stats *stats, struct row *row,
                                         const struct span *span)
{
    struct amount inner =
        account(stats, row, span, &row->total, (struct amount){span->duration, span->overhead});

    if (span->depth == 1 && stats->recursion.entries > ALWAYS_KEPT)
        trim_idle(&stats->recursion, span->thread);
    return inner;
}

void recursion_account(struct stats *stats, struct row *row, const struct span *span,
                       struct recursive *recursive)
{
    EACH_MEASUREMENT (measurements_known(span->measured), which)
        recursive->measured[which] =
            account(stats, row, span, &row->measured[which].sum,
                    (struct amount){.value = span->measured->values[which]})
                .value;
    recursive->duration = recursion_account_duration(stats, row, span);
}

void recursion_drop_evicted(struct recursion *recursion)
{
    TABLE_EACH (&recursion->threads, struct recursion_thread, thread)
        drop_entries(recursion, thread, true);
}

void recursion_end_thread(struct recursion *recursion, uint32_t serial)
{
    struct recursion_thread *thread = find_thread(recursion, serial);

    if (!thread)
        return;
    drop_entries(recursion, thread, false);
    table_delete(&recursion->threads, thread);
}

void recursion_free(struct recursion *recursion)
{
    TABLE_EACH (&recursion->threads, struct recursion_thread, thread)
        recursion_end_thread(recursion, thread->serial);
}
