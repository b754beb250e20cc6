/*
 * Hot probes fire so often that no other process may pay for them. Unless the target is -x or -a,
 * they get links for each process, which a child has only some time after its fork.
 */
#ifndef LOADER_ATTACH_HOT_H
#define LOADER_ATTACH_HOT_H

#include "loader/attach/coverage.h"

/* For a file that a target has mapped. */
void hot_cover_mapping(struct coverage *coverage, struct module *module,
                       const struct mapping *mapping);
/* For a file that any of the present targets may be about to map. */
void hot_cover_targets(struct coverage *coverage, struct module *module);
/* A fork_visitor, whose context is the coverage. */
void hot_cover_child(void *context, pid_t parent, pid_t child, uint64_t time);

/* Releases the links of processes that have gone, and owns up to links that may have stopped. */
void hot_tend(struct coverage *coverage, bool is_last);

#endif
