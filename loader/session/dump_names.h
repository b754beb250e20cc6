/* The files of one dump: trace.json becomes trace.1.json, trace.2.json, ... */
#ifndef LOADER_SESSION_DUMP_NAMES_H
#define LOADER_SESSION_DUMP_NAMES_H

#include "loader/os/identity.h"
#include "loader/session/options.h"
#include <limits.h>

/* Starts zeroed. */
struct dump_names {
    unsigned number;
    struct destination destinations[MAX_OUTPUTS];
    char paths[MAX_OUTPUTS][PATH_MAX];
};

/* Checks that each output can take many dumps, and says what is wrong. */
bool dump_names_check(const struct options *options);

/* Moves on to the next number under which no output exists. */
void dump_names_next(struct dump_names *names, const struct options *options,
                     const struct identity *user);

#endif
