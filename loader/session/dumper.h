/* Writes a dump on a thread of its own, so that the drain goes on. */
#ifndef LOADER_SESSION_DUMPER_H
#define LOADER_SESSION_DUMPER_H

#include "lib/flight/dump.h"
#include "loader/output/quota.h"
#include "loader/session/dump_names.h"
#include "loader/sources/notices.h"

/* Starts zeroed, but for the options. */
struct dumper {
    const struct options *options;
    struct identity user;
    struct notices *notices;
    struct dump *dump; /* the one in hand, or NULL */
    pthread_t thread;
    bool has_thread;
    atomic_bool is_done;
    unsigned failures;
    struct dump_names names;
    struct outputs outputs;
};

/* Checks that a dump could be written now, and says why not. Leaves no file. */
bool dumper_prepare(struct dumper *dumper);

void dumper_start(struct dumper *dumper, struct dump *dump, struct notices *notices);

/* Hands the dump back once it is written; else returns NULL, unless told to wait. */
struct dump *dumper_collect(struct dumper *dumper, bool wait);

#endif
