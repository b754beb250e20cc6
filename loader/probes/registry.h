/*
 * What one trace has learnt of other providers' probes. The scout writes it; the drain reads a
 * site only after a record has named it, and so after it was written.
 */
#ifndef LOADER_PROBES_REGISTRY_H
#define LOADER_PROBES_REGISTRY_H

#include "lib/base/table.h"
#include "loader/probes/usdt.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_BOOKED_SITES 262144

struct seen_probe {
    struct table_node node;
    char name[]; /* provider:probe */
};

/* Starts zeroed, but for `rules`, which may be NULL. */
struct book {
    const struct rules *rules;
    struct site_meaning *sites;
    atomic_uint site_count;
    unsigned layout_count;
    atomic_bool found[MAX_HOOKS]; /* it has a site in some file */
    bool fired[MAX_HOOKS];
    atomic_bool refused;
    pthread_mutex_t lock; /* for `seen` */
    struct table seen;
};

/* Remembers the names, for advice. */
void book_add_offers(struct book *book, const struct foreign *foreign);
/* The caller holds the lock. */
bool book_has_seen(const struct book *book, const char *provider, const char *probe);

/* Numbers the sites from `*first` on. Returns 0 or a negative errno. */
int book_add_sites(struct book *book, const struct foreign *foreign, uint32_t *first);
/* NULL if there is no such site. */
const struct site_meaning *book_site(const struct book *book, uint32_t number);

void book_free(struct book *book);

#endif
