/* What to tell the user about the probes that were asked for, and those that were seen. */
#ifndef LOADER_PROBES_DIAGNOSTICS_H
#define LOADER_PROBES_DIAGNOSTICS_H

#include "lib/stream/batch.h"
#include "loader/os/log.h"
#include "loader/probes/registry.h"

/*
 * Names each probe or preset that no file has, with the nearest names, and returns whether there
 * was none. Unless `is_final`, a provider that has not been seen at all may still come.
 */
bool advise_unknown(struct site_registry *registry, enum log_level level, bool is_final);

/* Such as "--preset python, --preset python-calls"; empty if none fits what was seen. */
struct fitting {
    char text[256];
};
struct fitting advise_presets(struct site_registry *registry);

/* Says what else could be traced, if anything. */
void advise_alternatives(struct site_registry *registry);

/* Puts the probes that were found but never fired into the trace. */
void advise_unfired(struct site_registry *registry, uint64_t time, struct batch *batch);

/* Names the probes that were never found, and if asked, the alternatives. */
void advise_at_end(struct site_registry *registry, bool wants_alternatives);

#endif
