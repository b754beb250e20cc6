/*
 * The thread that finds and attaches to markers, so that no slow file stalls the drain. It stops
 * and detaches as soon as markers are switched off.
 */
#pragma once

#include "loader/attach/coverage.h"
#include "loader/attach/gate.h"
#include "loader/os/watch.h"

enum attacher_phase {
    ATTACHER_STARTING,
    ATTACHER_READY,   /* all that is present has its probes */
    ATTACHER_SETTLED, /* it has stopped, or failed to start, and will post no more notices */
};

struct attacher {
    struct coverage coverage;
    struct watch watch;
    uint64_t watch_read_at;
    _Atomic uint64_t covered_until; /* all earlier mappings have their probes, or a notice */
    struct gate *gate;
    pthread_t thread;
    bool running;
    int wake, progress; /* eventfds */
    _Atomic enum attacher_phase phase;
    atomic_bool cancelled;
};

/* Returns 0 or a negative errno. */
int attacher_start(struct attacher *attacher, const struct target *target,
                   const struct program *program, struct gate *gate);

/* Returns the phase, once it is past `phase`, a signal arrives or the time is up. */
enum attacher_phase attacher_wait(struct attacher *attacher, enum attacher_phase phase,
                                  int milliseconds);

void attacher_cancel(struct attacher *attacher);
/* Waits until everything is detached. */
void attacher_join(struct attacher *attacher);

/* Has it look at the registry now, rather than at its next poll. */
void attacher_wake(struct attacher *attacher);
