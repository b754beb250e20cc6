/* The processes under --fast: takes each through setup, opens its pool, and renews its leases. */
#ifndef LOADER_SOURCES_FAST_CLIENTS_H
#define LOADER_SOURCES_FAST_CLIENTS_H

#include "lib/base/table.h"
#include "loader/sources/fast/approvals.h"
#include "loader/sources/fast/counter.h"
#include "loader/sources/fast/merge.h"
#include "loader/sources/fast/notes.h"
#include "loader/sources/fast/setup.h"

#define MAX_SETUPS 16

struct client {
    struct table_node node;
    uint32_t process;
    uint32_t image;    /* changes with exec */
    uint64_t retry_at; /* after a failure */
    unsigned failures;
    bool opening;
    uint64_t process_state, clock_offset;
    struct approvals approvals;
    struct pool_blocks *source; /* NULL until we have its pool */
};

/* Starts zeroed, but for the first three members. */
struct clients {
    const struct program *program;
    struct setup_probes *setup_probes;
    struct pool_merge *merge;
    struct table by_process;
    int opener;
    size_t jobs;
    struct setup setups[MAX_SETUPS];
    struct notes notes;
    enum stamp_clock clock;
    uint64_t vdso_offset, heartbeat_at;
    struct samples samples;
    bool has_read; /* whether the first stamped marker has been logged */
};

/* Takes 10 ms. Returns a descriptor that is readable when there is work, or a negative errno. */
int clients_start(struct clients *clients);
/* Call it often: after a second without a call, processes take no more leases. */
void clients_poll(struct clients *clients, uint64_t now);

struct client *clients_find(struct clients *clients, uint32_t process);
void clients_handle(struct clients *clients, const struct approval_record *request);
struct conversion clients_conversion(const struct clients *clients, const struct client *client,
                                     bool uses_vdso, uint64_t time);
/* Takes the rest of its markers, which precede `time`, and frees it. */
void clients_drop(struct clients *clients, struct client *client, uint64_t time);

/* Drops every client, and ends the setups without waiting. */
void clients_finish(struct clients *clients);
void clients_close(struct clients *clients);

#endif
