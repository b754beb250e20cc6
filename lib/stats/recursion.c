/*
 * Keeps recursion from counting twice in a name's total, and in its scheduler times.
 *
 * A span's name is final only at its end, and an outer span may never end. So inner spans count
 * at once, and each thread remembers how much they added, for an outer one to subtract.
 */
#include "lib/spans/state.h"

#define MAX_ENTRIES 262144
#define KEPT_WHEN_IDLE 32 /* by each thread */
#define ALWAYS_KEPT 16384 /* by all together */
#define FIRST_RUNS 2

/* Time that was counted from `begin` on, under one and the same set of open spans. */
struct run {
    uint64_t begin, counted;
};

/* For one thread, and one of a row's sums. */
struct entry {
    struct table_node node;
    const uint64_t *sum;
    const struct row *row;
    struct run *runs;
    uint32_t count, capacity;
    struct run first_runs[FIRST_RUNS];
};

static size_t slot_of(const struct thread *thread, const uint64_t *sum)
{
    return recent_slot((uintptr_t)sum + ((uint64_t)thread->serial << 32));
}

static struct entry *note_recent(struct builder *builder, const struct thread *thread,
                                 const uint64_t *sum, struct entry *entry)
{
    size_t slot = slot_of(thread, sum);

    builder->recent_entries[slot].thread = thread;
    builder->recent_entries[slot].sum = sum;
    return builder->recent_entries[slot].entry = entry;
}

static struct entry *find_entry(struct builder *builder, const struct thread *thread,
                                const uint64_t *sum)
{
    size_t slot = slot_of(thread, sum);

    if (builder->recent_entries[slot].thread == thread && builder->recent_entries[slot].sum == sum)
        return builder->recent_entries[slot].entry;
    return note_recent(builder, thread, sum, table_find(&thread->recursion, &sum, sizeof(void *)));
}

__attribute__((noinline)) static struct entry *add_entry(struct builder *builder,
                                                         struct thread *thread,
                                                         const struct row *row, const uint64_t *sum)
{
    struct entry *entry = builder->recursion_entries < MAX_ENTRIES ? malloc(sizeof *entry) : NULL;

    if (!entry)
        return NULL;
    *entry =
        (struct entry){.sum = sum, .row = row, .runs = entry->first_runs, .capacity = FIRST_RUNS};
    if (!table_add(&thread->recursion, entry, &entry->sum, sizeof(void *))) {
        free(entry);
        return NULL;
    }
    builder->recursion_entries++;
    return note_recent(builder, thread, sum, entry);
}

/* Joins runs that no open span begins between, which leaves at most one for each level. */
__attribute__((noinline)) static void compact(struct entry *entry, const struct thread *thread)
{
    uint32_t kept = 0;
    uint32_t level = 0;

    for (uint32_t i = 0; i < entry->count; i++) {
        uint32_t before = level;

        while (level < thread->depth && thread->frames[level].begin < entry->runs[i].begin)
            level++;
        if (kept && level == before)
            entry->runs[kept - 1].counted += entry->runs[i].counted;
        else
            entry->runs[kept++] = entry->runs[i];
    }
    entry->count = kept;
}

static void free_runs(struct builder *builder, struct thread *thread, struct entry *entry)
{
    if (entry->runs != entry->first_runs)
        budget_free(builder, thread->process, entry->runs);
}

static bool make_room(struct builder *builder, struct thread *thread, struct entry *entry)
{
    if (entry->count < entry->capacity)
        return true;
    compact(entry, thread);
    if (entry->count <= entry->capacity / 2)
        return true;
    struct run *runs = budget_alloc(builder, thread->process, 2 * sizeof *runs * entry->capacity);
    if (!runs)
        return entry->count < entry->capacity;
    memcpy(runs, entry->runs, entry->count * sizeof *runs);
    free_runs(builder, thread, entry);
    entry->runs = runs;
    entry->capacity *= 2;
    return true;
}

static void remember(struct builder *builder, struct thread *thread, struct entry *entry,
                     struct run run)
{
    /* No open span can have use for what came before the outermost one. */
    if (entry && entry->count && entry->runs[entry->count - 1].begin < thread->frames[0].begin)
        entry->count = 0;
    if (entry && entry->count && entry->runs[entry->count - 1].begin > thread_top(thread)->begin)
        entry->runs[entry->count - 1].counted += run.counted;
    else if (entry && make_room(builder, thread, entry))
        entry->runs[entry->count++] = run;
    else
        builder->totals.recursion_capped = true;
}

/* Returns how much the spans inside this one have added to the sum. */
static uint64_t account(struct builder *builder, struct thread *thread, const struct row *row,
                        const uint64_t *sum, struct run run)
{
    struct entry *entry = thread->recursion.first ? find_entry(builder, thread, sum) : NULL;
    uint64_t inner = 0;

    while (entry && entry->count && entry->runs[entry->count - 1].begin > run.begin)
        inner += entry->runs[--entry->count].counted;
    if (thread->depth && run.counted)
        remember(builder, thread, entry ? entry : add_entry(builder, thread, row, sum), run);
    return inner;
}

__attribute__((noinline)) static void account_times(struct builder *builder, struct thread *thread,
                                                    const struct row *row, struct span *span)
{
#define ACCOUNT(member)                                                              \
    span->recursive_sched.member = account(builder, thread, row, &row->sched.member, \
                                           (struct run){span->begin, span->sched->member})
    ACCOUNT(cpu);
    ACCOUNT(runnable);
    ACCOUNT(blocked);
    ACCOUNT(switches);
    ACCOUNT(unknown);
#undef ACCOUNT
}

/* Sets what is `recursive` of a span that has just been taken off the stack. */
void recursion_account(struct builder *builder, struct thread *thread, const struct row *row,
                       struct span *span)
{
    span->recursive =
        account(builder, thread, row, &row->total, (struct run){span->begin, span->duration});
    if (span->sched)
        account_times(builder, thread, row, span);
    if (!thread->depth && builder->recursion_entries > ALWAYS_KEPT &&
        table_count(&thread->recursion) > KEPT_WHEN_IDLE)
        recursion_free(builder, thread);
}

static void drop_entry(struct builder *builder, struct thread *thread, struct entry *entry)
{
    note_recent(builder, thread, entry->sum, NULL);
    free_runs(builder, thread, entry);
    table_remove(&thread->recursion, entry);
    builder->recursion_entries--;
    free(entry);
}

void recursion_drop_evicted(struct builder *builder, struct thread *thread)
{
    TABLE_EACH (&thread->recursion, struct entry, entry) {
        if (entry->row->evicted_to)
            drop_entry(builder, thread, entry);
    }
}

__attribute__((noinline)) void recursion_free(struct builder *builder, struct thread *thread)
{
    TABLE_EACH (&thread->recursion, struct entry, entry)
        drop_entry(builder, thread, entry);
}
