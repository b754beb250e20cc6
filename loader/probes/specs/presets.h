/* The options --span and --preset, and the presets that are built in. */
#ifndef LOADER_PROBES_SPECS_PRESETS_H
#define LOADER_PROBES_SPECS_PRESETS_H

#include "loader/probes/specs/rules.h"

struct preset {
    const char *name;
    const char *text; /* its first line is a comment that describes it */
};

/* Ends with a NULL name. */
extern const struct preset presets[];

/*
 * Both make `*rules` if it is NULL, and say what is wrong if they fail. The rules are never freed,
 * as a thread that is stuck on a slow file may outlive the trace.
 */
bool specs_add_span(struct rules **rules, const char *spec);
/* Takes the name of a preset, or the path of a file; either must outlive the rules. */
bool specs_add_preset(struct rules **rules, const char *name);

#endif
