/*
 * What one trace has learnt of markers' sites and of other providers' probes. The attacher writes
 * it; the drain reads a site only after a record has named it, and so after it was written.
 */
#pragma once

#include "lib/base/table.h"
#include "lib/stream/source.h"
#include "loader/os/log.h"
#include "loader/probes/markers.h"
#include "loader/probes/usdt.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define MAX_REGISTERED_SITES 262144
#define MAX_GIVEN_UP 1024

struct seen_probe {
    struct table_node node;
    char name[]; /* provider:probe */
};

/* A function of --function whose probes cost too much. */
struct given_up {
    const char *name;
    uint64_t time;
    uint32_t percent;
};

enum numbering {
    NUMBERS_OF_SITES,
    NUMBERS_OF_SPECS,
    NUMBERINGS,
};

/* What a module's id stands for. Ids and numbers are used again, since a trace may last months. */
struct registered_module {
    _Atomic uint64_t used_until; /* 0 if the id is free, and UINT64_MAX while it has a file */
    struct {
        uint32_t first, count;
    } numbers[NUMBERINGS];
};

/* Starts zeroed, but for `rules`, which may be NULL. */
struct site_registry {
    const struct rules *rules;
    struct site_meaning *sites;
    atomic_uint site_count; /* above every number so far */
    struct registered_module modules[MAX_MODULES];
    atomic_uint highest_module, retired_count;
    atomic_bool found[MAX_HOOKS]; /* it has a site in some file */
    bool fired[MAX_HOOKS];
    atomic_bool refused;
    struct source_sites markers[MAX_MODULES];
    atomic_size_t marker_bytes;
    struct given_up
        given_up[MAX_GIVEN_UP]; /* the drain writes these, and the attacher reads them */
    atomic_size_t given_up_count;
    pthread_mutex_t lock; /* for `seen` */
    struct table seen;
};

/* Remembers the names, for diagnostics. */
void registry_add_probes(struct site_registry *registry, const struct usdt_probes *usdt);

/* Returns a free id, or 0. */
uint16_t registry_add_module(struct site_registry *registry);
/* Its probes have been off since `time`. */
void registry_retire_module(struct site_registry *registry, uint16_t module, uint64_t time);
/* For the drain, once it has had every record before `time`. Returns whether it freed an id. */
bool registry_free_retired(struct site_registry *registry, uint64_t time);

/* These two give the module's sites, or USDT specs, numbers from `*first` on. 0 or a negative
 * errno. */
int registry_add_sites(struct site_registry *registry, uint16_t module,
                       const struct usdt_probes *usdt, uint32_t *first);
int registry_add_specs(struct site_registry *registry, uint16_t module, uint32_t count,
                       uint32_t *first);
/* NULL if there is no such site. */
const struct site_meaning *registry_site(const struct site_registry *registry, uint32_t number);

/* Takes over the table. Returns 0 or a negative errno. */
int registry_add_markers(struct site_registry *registry, uint16_t module,
                         struct source_sites *table);

/* Whether the site is of a function that is among the first `count` to be given up. */
bool registry_has_given_up(const struct site_registry *registry, const struct site_meaning *site,
                           size_t count);

void registry_free(struct site_registry *registry);

/* Diagnostics about the probes that were asked for, and those that were seen. */
/*
 * Names each probe or preset that no file has, with the nearest names, and returns whether there
 * was none. Unless `is_final`, a provider that has not been seen at all may still come.
 */
bool diagnose_unknown_probes(struct site_registry *registry, enum log_level level, bool is_final);

/* Such as "--preset python, --preset python-calls"; empty if none fits what was seen. */
struct string find_fitting_presets(struct site_registry *registry);

/* Says what else could be traced, if anything. */
void suggest_presets(struct site_registry *registry);

/* Puts the probes that were found but never fired into the trace. */
void add_unfired_probes(struct site_registry *registry, uint64_t time, struct batch *batch);

/* listing.c: how `tracebpf list` shows the probes of other providers. */
/* Each probe with its arguments, then the pairs and presets that suit them. */
void listing_print_presets(FILE *out, const struct usdt_probes *usdt, const char *indent);
void listing_print(FILE *out, const struct usdt_probes *usdt, const char *indent);
/* A line for each provider, then the presets. */
void listing_print_briefly(FILE *out, const struct usdt_probes *usdt, const char *indent);

/* Whether any is from another provider than the C runtime, which every process would show. */
bool listing_stands_out(const struct usdt_probes *usdt);
