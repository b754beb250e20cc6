/*
 * The thread that finds and attaches to markers, so that no slow file stalls the drain. It stops
 * and detaches as soon as markers are switched off.
 */
#ifndef LOADER_ATTACH_ATTACHER_H
#define LOADER_ATTACH_ATTACHER_H

#include "loader/attach/coverage.h"
#include "loader/attach/gate.h"
#include "loader/os/watch.h"

enum scout_phase {
    SCOUT_STARTING,
    SCOUT_READY,   /* all that is present has its probes */
    SCOUT_SETTLED, /* it has stopped, or failed to start, and will post no more notices */
};

struct scout {
    struct coverage coverage;
    struct watch watch;
    uint64_t watch_read_at;
    struct gate *gate;
    pthread_t thread;
    bool running;
    int wake, progress; /* eventfds */
    _Atomic enum scout_phase phase;
    atomic_bool cancelled;
    atomic_size_t untraced_children; /* of plain -p targets, at the start */
};

/* Returns 0 or a negative errno. */
int scout_start(struct scout *scout, const struct target *target, const struct program *program,
                struct gate *gate);

/* Returns the phase, once it is past `phase`, a signal arrives or the time is up. */
enum scout_phase scout_wait(struct scout *scout, enum scout_phase phase, int milliseconds);

void scout_cancel(struct scout *scout);
/* Waits until everything is detached. */
void scout_join(struct scout *scout);

#endif
