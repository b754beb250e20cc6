/* Makes the links for one arming of a module. */
#ifndef LOADER_ATTACH_SITES_H
#define LOADER_ATTACH_SITES_H

#include "loader/attach/modules.h"

/* Gives a new module's USDT sites their numbers and USDT specs. Returns 0 or a negative errno. */
int sites_register(const struct modules *modules, struct module *module);

size_t sites_count(const struct module *module, const struct arming *arming);

/* Returns 0 or a negative errno, in which case nothing is attached. */
int sites_attach(const struct modules *modules, const struct module *module, struct arming *arming,
                 union site_cookie cookie);

/* One of an arming's sites; if it has none, an offset of 0. */
struct sample_site {
    uint64_t offset;
    char first_byte; /* while it has no probe */
};
struct sample_site sites_sample(const struct modules *modules, const struct module *module,
                                const struct arming *arming);

#endif
