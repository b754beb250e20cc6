/*
 * What one trace has learnt of other providers' probes. The attacher writes it; the drain reads a
 * site only after a record has named it, and so after it was written.
 */
#ifndef LOADER_PROBES_REGISTRY_H
#define LOADER_PROBES_REGISTRY_H

#include "lib/base/table.h"
#include "loader/probes/usdt.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_REGISTERED_SITES 262144

struct seen_probe {
    struct table_node node;
    char name[]; /* provider:probe */
};

/* Starts zeroed, but for `rules`, which may be NULL. */
struct site_registry {
    const struct rules *rules;
    struct site_meaning *sites;
    atomic_uint site_count;
    unsigned usdt_spec_count;
    atomic_bool found[MAX_HOOKS]; /* it has a site in some file */
    bool fired[MAX_HOOKS];
    atomic_bool refused;
    pthread_mutex_t lock; /* for `seen` */
    struct table seen;
};

/* Remembers the names, for advice. */
void registry_add_offers(struct site_registry *registry, const struct usdt_probes *usdt);
/* The caller holds the lock. */
bool registry_has_seen(const struct site_registry *registry, const char *provider,
                       const char *probe);

/* Numbers the sites from `*first` on. Returns 0 or a negative errno. */
int registry_add_sites(struct site_registry *registry, const struct usdt_probes *usdt,
                       uint32_t *first);
/* NULL if there is no such site. */
const struct site_meaning *registry_site(const struct site_registry *registry, uint32_t number);

void registry_free(struct site_registry *registry);

#endif
