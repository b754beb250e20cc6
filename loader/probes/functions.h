/* --function: probe sites for a file's functions, which need no markers. */
#ifndef LOADER_PROBES_FUNCTIONS_H
#define LOADER_PROBES_FUNCTIONS_H

#include "loader/elf/image.h"
#include "loader/probes/foreign.h"
#include "loader/specs/patterns.h"

/* Adds to the file's sites, and warns of each match that it refuses. `patterns` may be NULL. */
void functions_add_sites(struct foreign *foreign, const struct image *image,
                         const struct rules *rules);

#endif
