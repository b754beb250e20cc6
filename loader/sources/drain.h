/* Moves all that the kernel side has to tell into the span builder. */
#ifndef LOADER_SOURCES_DRAIN_H
#define LOADER_SOURCES_DRAIN_H

#include "lib/spans/builder.h"
#include "loader/bpf/program.h"
#include "loader/bpf/ring.h"
#include "loader/sources/usdt/translate.h"

#define EXITS_AT_ONCE 256

struct drain {
    const struct program *program;
    struct ring ring, overflow;
    struct builder *builder;
    struct fast *fast; /* or NULL */
    struct translator translator;
    /* Asked after each record; false ends the drain for good. */
    bool (*may_continue)(void *context);
    void *context;
    const bool *may_ask_seldom; /* while true, --fast asks only every few markers */
    bool stopped;
    /* Exits that bypassed a full ring wait here for the records before them. */
    struct thread_record exits[EXITS_AT_ONCE];
    size_t exit_count;
    uint64_t exits_after;
};

/* For a drain with its program and callback set. Returns 0 or a negative errno. */
int drain_open(struct drain *drain);
void drain_close(struct drain *drain);

/* Takes a bounded batch of the records before `end`. Returns whether more are ready. */
bool drain_some(struct drain *drain, uint64_t end);

/* How many markers are known to be lost, whether or not the builder has heard. */
uint64_t drain_lost(const struct drain *drain);

/* Sleeps until the ring fills, a signal arrives or the time is up. */
void drain_wait(struct drain *drain, int milliseconds);

/* Once markers are switched off: takes the rest, and accounts for every loss. */
void drain_rest(struct drain *drain);

#endif
