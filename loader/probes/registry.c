#include "loader/probes/registry.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SEEN 16384

struct full_name {
    char text[2 * (MAX_WORD + 1)];
};

static struct full_name full_name(const char *provider, const char *probe)
{
    struct full_name name;

    snprintf(name.text, sizeof name.text, "%s:%s", provider, probe);
    return name;
}

bool registry_has_seen(const struct site_registry *registry, const char *provider,
                       const char *probe)
{
    struct full_name name = full_name(provider, probe);

    return table_find(&registry->seen, name.text, strlen(name.text)) != NULL;
}

static void add_offer(struct site_registry *registry, const struct offer *offer)
{
    struct full_name name = full_name(offer->provider, offer->name);
    size_t size = strlen(name.text);
    struct seen_probe *seen = calloc(1, sizeof *seen + size + 1);

    if (seen && !table_add(&registry->seen, seen, memcpy(seen->name, name.text, size), size))
        free(seen);
}

void registry_add_offers(struct site_registry *registry, const struct usdt_probes *usdt)
{
    pthread_mutex_lock(&registry->lock);
    for (size_t i = 0; i < usdt->offer_count && table_count(&registry->seen) < MAX_SEEN; i++) {
        if (!registry_has_seen(registry, usdt->offers[i].provider, usdt->offers[i].name))
            add_offer(registry, &usdt->offers[i]);
    }
    pthread_mutex_unlock(&registry->lock);
}

int registry_add_sites(struct site_registry *registry, const struct usdt_probes *usdt,
                       uint32_t *first)
{
    *first = registry->site_count;
    if (*first + usdt->count > MAX_REGISTERED_SITES)
        return -E2BIG;
    /* It never moves, so it needs no lock; pages that stay untouched cost nothing. */
    if (usdt->count && !registry->sites &&
        !(registry->sites = calloc(MAX_REGISTERED_SITES, sizeof *registry->sites)))
        return -ENOMEM;
    for (size_t i = 0; i < usdt->count; i++) {
        registry->sites[*first + i] = usdt->sites[i].meaning;
        registry->found[usdt->sites[i].meaning.hook->number] = true;
    }
    registry->site_count += (unsigned)usdt->count;
    return 0;
}

const struct site_meaning *registry_site(const struct site_registry *registry, uint32_t number)
{
    return number < registry->site_count ? &registry->sites[number] : NULL;
}

void registry_free(struct site_registry *registry)
{
    table_free(&registry->seen);
    free(registry->sites);
    registry->sites = NULL;
    registry->site_count = 0;
}
