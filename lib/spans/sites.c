/* Keeps one record for each site of a marker: its location, and what pairing has learnt of it. */
#include "lib/spans/parts.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_SITES 131072

#define MAX_LOCATIONS 262144
#define FEW_SITES 16384

struct site_key {
    const struct table_node *location;
    uint32_t number, partner;
    uint64_t module;
};

static struct marker_site *find_or_add(struct builder *builder, const struct place *place,
                                       uint16_t module)
{
    size_t size = earlier(place->location.size, NAME_MAX_BYTES);
    /* Sinks keep locations, so those outlast their sites. */
    struct site_key key = {table_get(&builder->locations, MAX_LOCATIONS, sizeof *key.location,
                                     size ? place->location.data : "", size),
                           place->site, place->partner, module};
    struct marker_site *site =
        key.location ? table_get(&builder->sites, MAX_SITES, sizeof *site, &key, sizeof key) : NULL;

    if (!site)
        return NULL;
    site->location = table_key(key.location);
    site->number = place->site;
    site->partner = place->partner;
    site->module = module;

    const char *colon = memrchr(site->location.data, ':', size);
    site->line = XXH3_64bits_withSeed(site->location.data, size, module);
    site->file = XXH3_64bits_withSeed(site->location.data,
                                      colon ? (size_t)(colon - site->location.data) : 0, module);
    return site;
}

struct marker_site *site_of(struct builder *builder, const struct event *event)
{
    const struct place *place = &event->place;
    struct marker_site **cached = &builder->sites_by_number[cache_index(
        (uint64_t)event->module << 32 | place->site, LABEL_CACHE_BITS)];

    if (!place->site)
        return NULL;
    /* In a merge, the modules of different traces share their numbers. */
    if (!*cached || (*cached)->number != place->site || (*cached)->module != event->module ||
        !text_equal((*cached)->location, place->location))
        *cached = find_or_add(builder, place, event->module);
    return *cached;
}

struct marker_site *site_at(struct builder *builder, struct text location)
{
    return find_or_add(builder, &(struct place){.location = location}, 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than parking, which frees them the same way */
static void mark_in_use(const struct frame *frame)
{
    if (frame->site)
        frame->site->is_in_use = true;
    for (const struct parked *parked = frame->parked; parked; parked = parked->next)
        mark_in_use(&parked->frame);
}

void sites_sweep(struct builder *builder)
{
    if (table_count(&builder->sites) < FEW_SITES + 2 * builder->sites_kept)
        return;
    TABLE_EACH (&builder->threads, const struct thread, thread) {
        mark_in_use(&thread->unseen);
        for (uint32_t i = 0; i < thread->depth; i++)
            mark_in_use(&thread->frames[i]);
    }
    TABLE_EACH (&builder->processes, const struct process, process) {
        TABLE_EACH (&process->async, const struct open_async, async)
            mark_in_use(&async->frame);
    }
    TABLE_EACH (&builder->sites, struct marker_site, site) {
        if (site->is_in_use)
            site->is_in_use = false;
        else
            table_delete(&builder->sites, site);
    }
    memset(builder->sites_by_number, 0, sizeof builder->sites_by_number);
    memset(builder->known_begins, 0, sizeof builder->known_begins);
    builder->sites_kept = table_count(&builder->sites);
}
