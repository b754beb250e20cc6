/* The flight recorder: keeps a window of events, and decides when a part of it is worth a dump. */
#pragma once

#include "lib/flight/thresholds.h"
#include "lib/flight/window.h"

struct flight_rules {
    uint64_t length;
    uint64_t memory; /* half for the window, and half for a dump that is being written */
    uint64_t cooldown, max_dumps;
    bool has_stacks;
    /* Optional: whether this signal is a request to stop, so that a death by it is no crash. */
    bool (*is_stop_signal)(int signal);
    /* Optional: a trigger has its first threshold for a name. */
    void (*on_learned)(const struct trigger *trigger, struct text name, uint64_t threshold);
    struct trigger triggers[MAX_TRIGGERS];
    size_t trigger_count;
};

struct flight_counts {
    uint64_t dumps;
    uint64_t skipped;           /* triggers in a cool-down, or past the cap on dumps */
    bool matched[MAX_TRIGGERS]; /* a span of that name was seen; known once the pipeline finishes */
    bool has_learned[MAX_TRIGGERS];
};

struct recorder;

/* The rules must outlive it. Returns NULL for lack of memory. */
struct recorder *recorder_new(const struct flight_rules *rules);
void recorder_free(struct recorder *recorder);

/* For a pipeline that thins nothing out, which recorder_start() must be given before any event. */
struct sink recorder_sink(struct recorder *recorder);
void recorder_start(struct recorder *recorder, const struct pipeline *pipeline);

/*
 * Call it often, between events. The pipeline has had every event before `settled`, and `lost` is
 * the kernel's count of losses.
 */
void recorder_poll(struct recorder *recorder, uint64_t settled, uint64_t lost);

/*
 * After recorder_poll(), true once for each dump with --stacks: it is now the time to announce the
 * stacks of threads that are still blocked. The dump waits a while for them.
 */
bool recorder_wants_stacks(struct recorder *recorder);

/* Stacks that were taken before `time` and have not come are lost, so no dump waits for them. */
void recorder_resolved(struct recorder *recorder, uint64_t time);

/* Asks for a dump, whatever the cool-down. */
void recorder_signal(struct recorder *recorder, uint64_t now);

/* Whether one is gathering events, or waits to be taken. */
bool recorder_has_dump(const struct recorder *recorder);
/* Returns a dump that is ready, or NULL. There is no other until recorder_done() frees this one. */
struct dump *recorder_take(struct recorder *recorder);
void recorder_done(struct recorder *recorder, struct dump *dump);

const struct flight_counts *recorder_counts(const struct recorder *recorder);
