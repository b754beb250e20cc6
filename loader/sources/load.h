/* Follows what probes cost the threads that hit them, and picks the functions to give up. */
#pragma once

#include "bpf/record.h"
#include "loader/probes/registry.h"

#define COSTLY_PERCENT 10

/* Starts zeroed, but for the first two members. */
struct load {
    struct site_registry *registry;
    double max_percent; /* for the probes of --function, or 0 for no limit */

    struct load_record worst; /* of the stretches over COSTLY_PERCENT, or all zero */
    struct {
        uint32_t thread;
        uint64_t time;
    } last_seen[1024]; /* by thread */
    /* The hits of those probes in all threads, since a time. */
    uint64_t since;
    uint64_t overhead, time; /* the second sums how long before each its thread was last seen */
    uint32_t percent;        /* the most of its CPU time that a thread has lost */
    struct table spent;      /* on each function */
};

/* How much of its CPU time the thread lost. */
uint32_t load_percent(const struct load_record *record);
bool load_exceeds(const struct load_record *record, double percent);

void load_add(struct load *load, const struct load_record *record);
/* Returns how long ago the thread was last seen, or 0. */
uint64_t load_see_thread(struct load *load, uint32_t thread, uint64_t time);
/* For each hit of a function's probe. Returns whether that function is still traced. */
bool load_see_call(struct load *load, uint32_t site, const struct marker_record *head,
                   uint32_t cost);
void load_free(struct load *load);
