/* The distinct span names, and the statistics of each. */
#include "lib/spans/state.h"

#define MAX_LABELS 50000
#define MAX_BUCKETS (64 * MIB / sizeof(uint64_t)) /* in all histograms together */

struct listed_label {
    struct label label;
    struct row row;
};

/* The key is the name, a NUL and the group. */
static void init_label(struct builder *builder, struct label *label, char *storage, struct text key,
                       size_t name_size)
{
    memcpy(storage, key.data, key.size);
    *label = (struct label){.name = {storage, name_size},
                            .group = {storage + name_size + 1, key.size - name_size - 1}};
    label->in_default_group = text_equal(label->group, DEFAULT_GROUP);
    label->kept = filter_keeps(builder->filter, label->name, label->group);
}

static struct label *add_listed(struct builder *builder, struct text key, size_t name_size)
{
    struct listed_label *listed = malloc(sizeof *listed + key.size);

    if (!listed)
        return NULL;
    init_label(builder, &listed->label, (char *)(listed + 1), key, name_size);
    listed->row = (struct row){.name = listed->label.name, .group = listed->label.group};
    listed->label.row = &listed->row;
    if (table_add(&builder->labels, listed, listed + 1, key.size))
        return &listed->label;
    free(listed);
    return NULL;
}

static struct label *find_or_add(struct builder *builder, struct process *process, struct text name,
                                 struct text group)
{
    char buffer[2 * NAME_MAX_BYTES + 1];
    char *end = buffer;

    if (name.size > NAME_MAX_BYTES || group.size > NAME_MAX_BYTES)
        return NULL;
    name = text_copy(&end, name);
    *end++ = 0;
    text_copy(&end, group);

    struct text key = {buffer, (size_t)(end - buffer)};
    struct label *label = table_find(&builder->labels, key.data, key.size);
    if (label)
        return label;
    if (table_count(&builder->labels) < MAX_LABELS)
        return add_listed(builder, key, name.size);
    label = budget_alloc(builder, process, sizeof *label + key.size);
    if (label) {
        init_label(builder, label, (char *)(label + 1), key, name.size);
        label->row = &builder->pooled;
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

static struct label **cache_slot(struct builder *builder, struct text name, struct text group)
{
    return &builder->recent_labels[recent_slot(glance_at(name) + group.size)];
}

struct label *label_recent(struct builder *builder, struct text name, struct text group)
{
    struct label *label = name.data ? *cache_slot(builder, name, group) : NULL;

    return label && text_equal(name, label->name) &&
                   (group.size ? text_equal(group, label->group) : label->in_default_group)
               ? label
               : NULL;
}

struct label *label_get(struct builder *builder, struct process *process, struct text name,
                        struct text group)
{
    name = name.data ? name : UNKNOWN_NAME;

    struct label *label = label_recent(builder, name, group);
    if (label)
        return label;
    label = find_or_add(builder, process, name, group.size ? group : DEFAULT_GROUP);
    if (label && !label->pooled)
        *cache_slot(builder, name, group) = label;
    return label;
}

void label_release(struct builder *builder, struct process *process, struct label *label)
{
    if (label && label->pooled)
        budget_free(builder, process, label);
}

static void add_times(struct row *row, const struct sched_times *times)
{
    row->sched.cpu += times->cpu;
    row->sched.runnable += times->runnable;
    row->sched.blocked += times->blocked;
    row->sched.switches += times->switches;
    row->scheduled++;
}

/* `recursive` is the part of the span that inner spans have already added to this row's total. */
void labels_count(struct builder *builder, struct row *row, const struct span *span,
                  uint64_t recursive)
{
    struct ranking *ranking = &builder->slowest[span->depth == 0];
    uint64_t duration = span->duration;

    builder->totals.spans++;
    if (builder->buckets > MAX_BUCKETS && row != &builder->pooled && !span->incomplete &&
        row->durations.used == row->durations.capacity) {
        count_capped(builder, CAP_NAMES, 2);
        row = &builder->pooled;
    }
    uint32_t capacity = row->durations.capacity;
    if (span->incomplete) {
        builder->totals.incomplete++;
        row->incomplete++;
        row->longest_open = later(row->longest_open, span->incomplete == NO_END ? duration : 0);
    } else if (histogram_add(&row->durations, duration)) {
        builder->buckets += row->durations.capacity - capacity;
        row->sum += duration;
        row->total += duration - recursive;
        row->self += span->self;
        if (span->sched)
            add_times(row, span->sched);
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
    return order ? order : compare_text(a->group, b->group);
}

static bool is_used(const struct row *row)
{
    return row->durations.count || row->incomplete;
}

/* The caller frees the array. */
const struct row **labels_sorted_rows(struct builder *builder, size_t *count)
{
    const struct row **rows = calloc(table_count(&builder->labels) + 1, sizeof(void *));

    *count = 0;
    if (!rows)
        return NULL;
    TABLE_EACH (&builder->labels, struct label, label) {
        if (is_used(label->row))
            rows[(*count)++] = label->row;
    }
    if (is_used(&builder->pooled))
        rows[(*count)++] = &builder->pooled;
    qsort(rows, *count, sizeof(void *), compare_rows);
    return rows;
}

void labels_free(struct builder *builder)
{
    TABLE_EACH (&builder->labels, struct label, label)
        histogram_free(&label->row->durations);
    histogram_free(&builder->pooled.durations);
    table_free(&builder->labels);
}
