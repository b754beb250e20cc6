/* SNPE benchmark JSON: top-level spans are runs, spans inside them ops, and groups backends. */
#include "lib/base/array.h"
#include "lib/base/table.h"
#include "lib/base/units.h"
#include "lib/formats/common/json.h"
#include "lib/formats/common/writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define MAX_ENTRIES 50000 /* backends and ops together */
#define USER_PREFIX "user_"

struct snpe_figures {
    uint64_t count, min, max;
    unsigned __int128 sum;
};

/* A backend or an op. Its key is the name as a JSON parser will see it, so no two can collide. */
struct snpe_entry {
    struct table_node node;
    struct table ops;
    struct snpe_figures times;
};

struct snpe {
    struct writer writer;
    struct table backends;
    size_t entries;
    struct snpe_figures runs, rss, faults;
    uint64_t pooled;
};

static void add(struct snpe_figures *figures, uint64_t value)
{
    if (figures->count++ == 0 || value < figures->min)
        figures->min = value;
    if (value > figures->max)
        figures->max = value;
    figures->sum += value;
}

static struct snpe_entry *get_entry(struct snpe *snpe, struct table *table, struct text name)
{
    size_t before = table_count(table);
    struct snpe_entry *entry = writer_get_named(&snpe->writer, table, sizeof *entry, name);

    snpe->entries += table_count(table) - before;
    return entry;
}

static struct snpe_entry *get_op(struct snpe *snpe, struct text name, struct text group)
{
    char buffer[REPAIRED_SIZE(NAME_MAX_BYTES)];
    struct snpe_entry *backend = get_entry(snpe, &snpe->backends, text_repair(group, buffer));

    return backend ? get_entry(snpe, &backend->ops, text_repair(name, buffer)) : NULL;
}

static uint64_t cost_of(const struct snpe_entry *op)
{
    return (uint64_t)MIN(op->times.sum, UINT64_MAX);
}

static void remove_entry(struct snpe *snpe, struct table *table, struct snpe_entry *entry)
{
    table_delete(table, entry);
    snpe->entries--;
}

static void pool(struct snpe *snpe, struct snpe_figures *pooled, const struct snpe_figures *times)
{
    pooled->min = pooled->count ? MIN(pooled->min, times->min) : times->min;
    pooled->max = MAX(pooled->max, times->max);
    pooled->count += times->count;
    pooled->sum += times->sum;
    snpe->pooled += times->count;
}

/* Pools the cheaper half of the ops, so that one-off names cannot crowd out a costly one. */
static void pool_cheap_ops(struct snpe *snpe)
{
    struct snpe_entry *other = get_op(snpe, TEXT("(other names)"), TEXT("tracebpf"));
    uint64_t *costs = other ? writer_alloc(&snpe->writer, snpe->entries * sizeof *costs) : NULL;
    size_t count = 0;

    if (!costs)
        return;
    TABLE_EACH (&snpe->backends, struct snpe_entry, backend) {
        TABLE_EACH (&backend->ops, struct snpe_entry, op)
            costs[count++] = cost_of(op);
    }
    uint64_t median = array_select(costs, count, count / 2);
    free(costs);
    TABLE_EACH (&snpe->backends, struct snpe_entry, backend) {
        TABLE_EACH (&backend->ops, struct snpe_entry, op) {
            if (op == other || cost_of(op) > median)
                continue;
            pool(snpe, &other->times, &op->times);
            remove_entry(snpe, &backend->ops, op);
        }
        if (!table_count(&backend->ops))
            remove_entry(snpe, &snpe->backends, backend);
    }
}

static void add_memory(struct snpe *snpe, const struct measurements *readings)
{
    if (!measurements_have(readings, MEASUREMENT_MAX_RSS))
        return;
    add(&snpe->rss, readings->values[MEASUREMENT_MAX_RSS]);
    add(&snpe->faults, readings->values[MEASUREMENT_MINOR_FAULTS]);
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct snpe *snpe = state;

    if (!counts || !span->depth)
        return;
    add_memory(snpe, span->read_at_begin);
    add_memory(snpe, span->read_at_end);
    if (span->incomplete)
        return;
    if (span->depth == 1) {
        add(&snpe->runs, span->duration);
        return;
    }
    if (snpe->entries >= MAX_ENTRIES)
        pool_cheap_ops(snpe);
    struct snpe_entry *op = get_op(snpe, span->name, span->group);
    if (op)
        add(&op->times, span->duration);
}

/* "user_memory" moves along too, to leave its place to "memory". */
static bool is_reserved(struct text group)
{
    const struct text prefix = TEXT(USER_PREFIX);

    while (group.size > prefix.size && memcmp(group.data, prefix.data, prefix.size) == 0)
        group = (struct text){group.data + prefix.size, group.size - prefix.size};
    return text_equal(group, TEXT("memory")) || text_equal(group, TEXT("runtime"));
}

static void write_figures(struct output *output, struct text name,
                          const struct snpe_figures *figures, const char *quantity, uint64_t unit,
                          struct text runtime)
{
    json_string(output, "\n      ", name);
    output_printf(output,
                  ": {\"Avg_%s\": %" PRIu64 ", \"Max_%s\": %" PRIu64 ", \"Min_%s\": %" PRIu64
                  ", \"Runtime\": ",
                  quantity, (uint64_t)(figures->sum / figures->count) / unit, quantity,
                  figures->max / unit, quantity, figures->min / unit);
    json_string(output, "", runtime);
    output_end_record(output, "}");
}

static void write_backend(struct output *output, const struct snpe_entry *backend)
{
    char buffer[sizeof USER_PREFIX + REPAIRED_SIZE(NAME_MAX_BYTES)];
    char *end = buffer;

    if (is_reserved(table_key(backend)))
        text_copy(&end, TEXT(USER_PREFIX));
    text_copy(&end, table_key(backend));
    struct text key = {buffer, end - buffer};

    json_string(output, "    ", key);
    output_string(output, ": {");
    TABLE_EACH (&backend->ops, struct snpe_entry, op) {
        write_figures(output, table_key(op), &op->times, "Time", MICROSECOND, key);
        output_string(output, next_op ? "," : "");
    }
    output_string(output, "},\n");
}

static void on_finish(void *state, const struct report *report)
{
    const struct snpe *snpe = state;
    const struct totals *totals = report->totals;
    struct output *output = snpe->writer.output;

    output_string(output, "{\n  \"Execution_Data\": {\n");
    TABLE_EACH (&snpe->backends, struct snpe_entry, backend)
        write_backend(output, backend);
    output_string(output, "    \"memory\": {");
    if (snpe->rss.count) {
        write_figures(output, TEXT("maxrss"), &snpe->rss, "Size", 1, TEXT("NA"));
        output_string(output, ",");
        write_figures(output, TEXT("minflt"), &snpe->faults, "Size", 1, TEXT("NA"));
    }
    output_string(output, "},\n    \"runtime\": {");
    if (snpe->runs.count)
        write_figures(output, TEXT("Graph"), &snpe->runs, "Time", MICROSECOND, TEXT("runtime"));
    output_string(output, "}},\n");
    if (!report->is_whole || totals->incomplete || snpe->pooled)
        output_printf(output,
                      "  \"tracebpf\": {\"lost\": %" PRIu64 ", \"capped\": %" PRIu64
                      ", \"blind\": %" PRIu64 ", \"incomplete\": %" PRIu64 ", \"pooled\": %" PRIu64
                      ", \"whole\": %s},\n",
                      totals->lost, totals->capped, totals->blind_count, totals->incomplete,
                      snpe->pooled, report->is_whole ? "true" : "false");
    output_string(output, "  \"version\": \"2\"\n}\n");
}

static void release(void *state)
{
    struct snpe *snpe = state;

    TABLE_EACH (&snpe->backends, struct snpe_entry, backend)
        table_free(&backend->ops);
    table_free(&snpe->backends);
}

const struct format snpe_format = {
    .name = "snpe",
    .extension = ".snpe.json",
    .description = "mean, longest and shortest times, as SNPE benchmark JSON",
    .state_size = sizeof(struct snpe),
    .ops = {.measure = on_measure, .finish = on_finish},
    .release = release,
};
