#include "lib/formats/html/page.h"

#include <math.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* The costliest rows get the finer maps. */
#define FINE_COLUMNS 60
#define FINE_LEVELS 16
#define COARSE_COLUMNS 15
#define COARSE_LEVELS 6

struct heat_map {
    struct table_node node;
    uint64_t key;
    uint32_t columns, levels;
    double low, levels_per_log; /* the levels divide the row's range on a logarithmic scale */
    uint32_t *counts;           /* column by column */
    uint64_t total;
};

static uint64_t key_of(const struct label *label, struct text values)
{
    uint64_t key = label->hash + label->is_async;

    return values.size ? XXH3_64bits_withSeed(values.data, values.size, key) : key;
}

static uint32_t column_of(const struct heat_maps *heat, uint64_t time, uint32_t columns)
{
    double share = (double)(later(time, heat->from) - heat->from) /
                   (double)(later(heat->until, heat->from) - heat->from + 1);

    return (uint32_t)fmin(share * columns, columns - 1);
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct heat_maps *heat = state;

    if (!counts || span->incomplete)
        return;

    uint64_t key = key_of(span->label, span->values);
    struct heat_map **cached = &heat->cache[cache_index(key, HEAT_CACHE_BITS)];
    if (!*cached || (*cached)->key != key)
        *cached = table_find(&heat->by_key, &key, sizeof key);

    struct heat_map *map = *cached;
    if (!map)
        return;

    double level = log(fmax((double)span->duration / map->low, 1)) * map->levels_per_log;
    map->counts[column_of(heat, span->begin, map->columns) * map->levels +
                (uint32_t)fmin(level, map->levels - 1)]++;
    map->total++;
}

static void on_band(void *state, const struct band *band)
{
    struct heat_maps *heat = state;

    for (uint32_t column = column_of(heat, band->begin, FINE_COLUMNS);
         column <= column_of(heat, band->end, FINE_COLUMNS); column++)
        heat->losses |= UINT64_C(1) << column;
}

static bool add_map(struct heat_maps *heat, size_t index)
{
    const struct row *row = heat->report->rows[index];
    struct heat_map *map = &heat->maps[index];
    bool is_fine = index < MAX_RANKED_ROWS;
    double low = fmax((double)row->durations.min, 1);
    double range = log(fmax((double)row->durations.max, 1) / low);

    *map = (struct heat_map){.key = key_of(row->label, row->values),
                             .columns = is_fine ? FINE_COLUMNS : COARSE_COLUMNS,
                             .levels = range <= 0 ? 1
                                       : is_fine  ? FINE_LEVELS
                                                  : COARSE_LEVELS,
                             .low = low};
    map->levels_per_log = range > 0 ? map->levels / range : 0;
    map->counts = calloc((size_t)map->columns * map->levels, sizeof *map->counts);
    return map->counts && table_add(&heat->by_key, map, &map->key, sizeof map->key);
}

struct sink heat_sink(struct heat_maps *heat, const struct report *report)
{
    static const struct sink_ops ops = {.measure = on_measure, .band = on_band};
    const struct totals *totals = report->totals;
    const struct filter *filter = report->filter;
    uint64_t length = totals->end - totals->start;

    heat->report = report;
    heat->from = totals->start + earlier(filter->from, length);
    heat->until = totals->start + earlier(filter->until ?: length, length);
    heat->maps = calloc(report->row_count + 1, sizeof *heat->maps);

    bool has_maps = heat->maps;
    for (size_t i = 0; has_maps && i < report->row_count; i++)
        has_maps = add_map(heat, i);
    return (struct sink){&ops, has_maps ? heat : NULL};
}

void heat_write_axis(struct output *output, const struct heat_maps *heat)
{
    if (!heat->maps)
        return;
    output_field(output, ",\"timeAxis\":{\"from\":", heat->from - heat->report->totals->start);
    page_number(output, "until", heat->until - heat->report->totals->start);
    output_string(output, ",\"losses\":\"");
    for (int column = 0; column < FINE_COLUMNS; column++)
        output_string(output, heat->losses >> column & 1 ? "1" : "0");
    output_string(output, "\"}");
}

/* A negative number stands for so many empty cells. */
void heat_write_map(struct output *output, const struct heat_maps *heat, size_t row)
{
    const struct heat_map *map = heat->maps ? &heat->maps[row] : NULL;
    const char *separator = "";

    if (!map || !map->total || map->total != heat->report->rows[row]->durations.count)
        return;
    output_field(output, ",\"heat\":{\"columns\":", map->columns);
    page_number(output, "levels", map->levels);
    output_string(output, ",\"cells\":[");
    for (uint32_t cell = 0, empty = 0; cell < map->columns * map->levels; cell++) {
        empty += !map->counts[cell];
        if (!map->counts[cell])
            continue;
        output_string(output, separator);
        if (empty)
            output_field(output, "-", empty);
        output_field(output, empty ? "," : "", map->counts[cell]);
        empty = 0;
        separator = ",";
    }
    output_string(output, "]}");
}

void heat_free(struct heat_maps *heat)
{
    TABLE_EACH (&heat->by_key, struct heat_map, map)
        table_remove(&heat->by_key, map);
    for (size_t i = 0; heat->maps && i < heat->report->row_count; i++)
        free(heat->maps[i].counts);
    free(heat->maps);
}
