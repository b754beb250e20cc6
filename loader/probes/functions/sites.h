/* --function: probe sites for a file's functions, which need no markers. */
#ifndef LOADER_PROBES_FUNCTIONS_SITES_H
#define LOADER_PROBES_FUNCTIONS_SITES_H

#include "loader/probes/specs/patterns.h"
#include "loader/probes/usdt.h"
#include "loader/symbols/image.h"

/* Adds to the file's sites, and warns of each match that it refuses. `rules` may be NULL. */
void functions_add_sites(struct usdt_probes *usdt, const struct image *image,
                         const struct rules *rules, pid_t task);

#endif
