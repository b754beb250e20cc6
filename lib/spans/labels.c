/* The distinct span names, and the statistics of each. */
#include "lib/base/row_key.h"
#include "lib/spans/state.h"

struct listed_label {
    struct label label;
    struct row row;
};

static void init_label(struct label *label, const struct label *wanted, char *storage,
                       struct text key)
{
    memcpy(storage, key.data, key.size);
    *label = *wanted;
    label->name.data = storage;
    label->group.data = storage + label->name.size + 1;
}

static void note_namesake(const struct builder *builder, struct row *row)
{
    char buffer[ROW_KEY_SIZE];
    struct text key = row_key(row->name, row->group, !row->is_async, buffer);
    const struct label *other = table_find(&builder->labels, key.data, key.size);

    if (other)
        (row->is_async ? row : other->row)->has_namesake = true;
}

static struct label *add_listed(struct builder *builder, const struct label *wanted,
                                struct text key, bool is_async)
{
    struct listed_label *listed = malloc(sizeof *listed + key.size);

    if (!listed)
        return NULL;
    init_label(&listed->label, wanted, (char *)(listed + 1), key);
    listed->row = (struct row){
        .name = listed->label.name, .group = listed->label.group, .is_async = is_async};
    listed->label.row = &listed->row;
    if (!table_add(&builder->labels, listed, listed + 1, key.size)) {
        free(listed);
        return NULL;
    }
    builder->kept_labels += wanted->kept;
    note_namesake(builder, &listed->row);
    return &listed->label;
}

/* Names that a filter leaves out have a cap of their own, so that they displace no other. */
static bool has_room(const struct builder *builder, bool kept)
{
    size_t unkept = table_count(&builder->labels) - builder->kept_labels;

    return (kept ? builder->kept_labels : unkept) < MAX_LABELS;
}

static struct label *find_or_add(struct builder *builder, struct process *process, struct text name,
                                 struct text group, bool is_async)
{
    char buffer[ROW_KEY_SIZE];

    if (name.size > NAME_MAX_BYTES || group.size > NAME_MAX_BYTES)
        return NULL;
    struct text key = row_key(name, group, is_async, buffer);
    struct label *label = table_find(&builder->labels, key.data, key.size);
    if (label)
        return label;

    const struct label wanted = {.name = name,
                                 .group = group,
                                 .kept = filter_keeps(builder->filter, name, group),
                                 .in_default_group = text_equal(group, DEFAULT_GROUP)};
    if (!has_room(builder, wanted.kept) && wanted.kept)
        evict_least_used(builder, NULL);
    else if (!has_room(builder, wanted.kept))
        evict_unkept(builder);
    if (has_room(builder, wanted.kept))
        return add_listed(builder, &wanted, key, is_async);
    label = budget_alloc(builder, process, sizeof *label + key.size);
    if (label) {
        init_label(label, &wanted, (char *)(label + 1), key);
        label->row = &builder->pooled[is_async];
        label->pooled = true;
    }
    return label;
}

/* Tells most names apart by their ends. */
static uint64_t glance_at(struct text name)
{
    uint64_t first = 0;
    uint64_t last = 0;

    if (name.size >= sizeof first) {
        memcpy(&first, name.data, sizeof first);
        memcpy(&last, name.data + name.size - sizeof last, sizeof last);
    } else {
        for (size_t i = 0; i < name.size; i++)
            first = first << 8 | (unsigned char)name.data[i];
    }
    return first + (last ^ last >> 29) * 31 + name.size;
}

/* Stack spans use the even slots, and async spans the odd ones. */
static struct label **cache_slot(struct builder *builder, struct text name, struct text group,
                                 bool is_async)
{
    return &builder->recent_labels[(recent_slot(glance_at(name) + group.size) & ~1U) | is_async];
}

static struct label *find_recent(struct builder *builder, struct text name, struct text group,
                                 bool is_async)
{
    struct label *label = name.data ? *cache_slot(builder, name, group, is_async) : NULL;

    return label && text_equal(name, label->name) &&
                   (group.size ? text_equal(group, label->group) : label->in_default_group)
               ? label
               : NULL;
}

struct label *label_recent(struct builder *builder, struct text name, struct text group)
{
    return find_recent(builder, name, group, false);
}

struct label *label_get(struct builder *builder, struct process *process, struct text name,
                        struct text group, bool is_async)
{
    name = name.data ? name : UNKNOWN_NAME;

    struct label *label = find_recent(builder, name, group, is_async);
    if (label)
        return label;
    label = find_or_add(builder, process, name, group.size ? group : DEFAULT_GROUP, is_async);
    if (label && !label->pooled)
        *cache_slot(builder, name, group, is_async) = label;
    return label;
}

void label_release(struct builder *builder, struct process *process, struct label *label)
{
    if (label && label->pooled)
        budget_free(builder, process, label);
}

static void add_times(struct row *row, const struct sched_times *times,
                      const struct sched_times *recursive)
{
    row->sched.cpu += times->cpu - recursive->cpu;
    row->sched.runnable += times->runnable - recursive->runnable;
    row->sched.blocked += times->blocked - recursive->blocked;
    row->sched.switches += times->switches - recursive->switches;
    row->sched.unknown += times->unknown - recursive->unknown;
    row->scheduled++;
}

/* Returns the row in which to count a span whose own row would need memory that is not there. */
__attribute__((noinline)) static struct row *row_at_cap(struct builder *builder, struct row *row,
                                                        const struct span *span)
{
    if (span->incomplete || row->durations.used < row->durations.capacity ||
        row == &builder->pooled[row->is_async])
        return row;
    evict_least_used(builder, span);
    if (builder->buckets <= MAX_BUCKETS)
        return row;
    count_capped(builder, CAP_NAMES, 2);
    return &builder->pooled[row->is_async];
}

void labels_count(struct builder *builder, struct row *row, const struct span *span)
{
    struct ranking *ranking = &builder->slowest[span->depth == 0];
    uint64_t duration = span->duration;

    builder->totals.spans++;
    if (builder->buckets > MAX_BUCKETS)
        row = row_at_cap(builder, row, span);
    uint32_t capacity = row->durations.capacity;
    if (span->incomplete) {
        builder->totals.incomplete++;
        row->incomplete++;
        row->cut += span->incomplete == ACROSS_GAP;
        row->longest_open = later(row->longest_open, span->incomplete == NO_END ? duration : 0);
    } else if (histogram_add(&row->durations, duration)) {
        builder->buckets += row->durations.capacity - capacity;
        row->sum += duration;
        row->total += duration - span->recursive;
        row->self += span->self;
        if (span->sched)
            add_times(row, span->sched, &span->recursive_sched);
        if (duration >= ranking->slow_enough)
            slowest_add(ranking, row, span);
    } else {
        count_capped(builder, CAP_NAMES, 2);
    }
}

static int compare_text(struct text a, struct text b)
{
    int order = memcmp(a.data, b.data, earlier(a.size, b.size));

    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = *(const struct row *const *)left;
    const struct row *b = *(const struct row *const *)right;

    if (a->total != b->total)
        return a->total < b->total ? 1 : -1;
    int order = compare_text(a->name, b->name);
    order = order ? order : compare_text(a->group, b->group);
    return order ? order : a->is_async - b->is_async;
}

static bool is_used(const struct row *row)
{
    return row->durations.count || row->incomplete;
}

/* The caller frees the array. */
const struct row **labels_sorted_rows(struct builder *builder, size_t *count)
{
    const struct row **rows =
        calloc(table_count(&builder->labels) + COUNT_OF(builder->pooled), sizeof(void *));

    *count = 0;
    if (!rows)
        return NULL;
    TABLE_EACH (&builder->labels, struct label, label) {
        if (is_used(label->row))
            rows[(*count)++] = label->row;
    }
    for (size_t i = 0; i < COUNT_OF(builder->pooled); i++) {
        if (is_used(&builder->pooled[i]))
            rows[(*count)++] = &builder->pooled[i];
    }
    qsort(rows, *count, sizeof(void *), compare_rows);
    return rows;
}

void labels_free(struct builder *builder)
{
    TABLE_EACH (&builder->labels, struct label, label)
        histogram_free(&label->row->durations);
    for (size_t i = 0; i < COUNT_OF(builder->pooled); i++)
        histogram_free(&builder->pooled[i].durations);
    table_free(&builder->labels);
}
