/* Writes and explains a dump on a thread of its own, so that the drain goes on. */
#pragma once

#include "lib/flight/window.h"
#include "loader/output/dump_files.h"
#include "loader/session/options.h"
#include "loader/sources/notices.h"

/* Starts zeroed, but for the options. */
struct dumper {
    const struct options *options;
    struct notices *notices;
    struct dump *dump; /* the one in hand, or NULL */
    pthread_t thread;
    bool has_thread;
    atomic_bool is_done;
    bool is_whole;  /* the last one is; read it once that has been collected */
    bool has_error; /* in any so far; a stop at the disk's reserve is none */
    struct dump_files files;
    struct outputs outputs;
};

/* Checks that a dump could be written now, and says why not. Call dumper_close() either way. */
bool dumper_open(struct dumper *dumper);
void dumper_close(struct dumper *dumper);

void dumper_start(struct dumper *dumper, struct dump *dump, struct notices *notices);
/* Hands the dump back once it is written; else returns NULL, unless told to wait. */
struct dump *dumper_collect(struct dumper *dumper, bool wait);
