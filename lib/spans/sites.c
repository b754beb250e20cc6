/* Keeps one record for each site of a marker: its location, and what pairing has learnt of it. */
#include "lib/spans/parts.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_SITES 131072

struct site_key {
    uint32_t number, partner, module;
    char location[NAME_MAX_BYTES];
};

static struct marker_site *find_or_add(struct builder *builder, const struct place *place,
                                       uint16_t module)
{
    struct site_key key;
    size_t fixed = offsetof(struct site_key, location);
    size_t size = earlier(place->location.size, sizeof key.location);

    key.number = place->site;
    key.partner = place->partner;
    key.module = module;
    text_copy(&(char *){key.location}, (struct text){place->location.data, size});

    struct marker_site *site =
        table_get(&builder->sites, MAX_SITES, sizeof *site, &key, fixed + size);
    if (!site)
        return NULL;
    site->location = (struct text){(const char *)(site + 1) + fixed, size};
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
