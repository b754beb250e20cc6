/* Leads each busy process from its first request to a pool that we read, and keeps that alive. */
#ifndef LOADER_SOURCES_FAST_CLIENTS_H
#define LOADER_SOURCES_FAST_CLIENTS_H

#include "lib/base/table.h"
#include "loader/sources/fast/approvals.h"
#include "loader/sources/fast/counter.h"
#include "loader/sources/fast/merge.h"
#include "loader/sources/fast/notes.h"
#include "loader/sources/fast/setup.h"

#define MAX_INVITATIONS 16

struct client {
    struct table_node node;
    uint32_t process;
    uint32_t image;    /* changes with exec */
    uint64_t retry_at; /* after a failure */
    unsigned failures;
    bool opening;
    uint64_t home, ahead;
    struct approvals approvals;
    struct pool_blocks *source; /* NULL until we have its pool */
};

/* Starts zeroed, but for the first three members. */
struct clients {
    const struct program *program;
    struct doors *doors;
    struct pool_merge *merge;
    struct table by_process;
    int porter;
    size_t errands;
    struct invitation invitations[MAX_INVITATIONS];
    struct notes notes;
    enum stamp_clock clock;
    uint64_t vdso_offset, beat_at;
    struct samples samples;
    bool has_read; /* a stamped marker, and said so */
};

/* Takes 10 ms. Returns a descriptor that is readable when there is work, or a negative errno. */
int clients_start(struct clients *clients);
/* Call it often: leases stop after a second without. */
void clients_tend(struct clients *clients, uint64_t now);

struct client *clients_find(struct clients *clients, uint32_t process);
void clients_hear(struct clients *clients, const struct request_record *request);
struct conversion clients_conversion(const struct clients *clients, const struct client *client,
                                     bool uses_vdso, uint64_t time);
/* Takes the rest of its markers, which precede `time`, and frees it. */
void clients_drop(struct clients *clients, struct client *client, uint64_t time);

/* Drops them all, and withdraws the invitations without waiting. */
void clients_finish(struct clients *clients);
void clients_close(struct clients *clients);

#endif
