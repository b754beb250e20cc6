/* Turns the BPF programs' records into events. A target chooses much of what they hold. */
#pragma once

#include "bpf/sched_record.h"
#include "lib/stream/source.h"
#include "loader/probes/markers.h"

/* What one marker of tracebpf.h passed, whether through the kernel or through a pool of --fast. */
struct marker {
    uint8_t kind; /* as numbered in tracebpf.h */
    bool is_scoped;
    uint32_t origin; /* the calling function; for async markers, the process's losses so far */
    uint32_t site;   /* its distance from the semaphore, or 0 */
    uint64_t value, frame, anchor;
    struct text name, group, text; /* of any length */
};

/* Space for those of a marker's strings that have to be shortened. */
struct shortened_strings {
    char name[NAME_MAX_BYTES], group[NAME_MAX_BYTES], text[TEXT_MAX_BYTES];
};

/*
 * Leaves the time, thread, module, pause and cost to the caller. `sites` are its module's, or NULL.
 * Borrows from all three arguments.
 */
struct event marker_to_event(const struct marker *marker, const struct source_sites *sites,
                             struct shortened_strings *storage);

/* Takes the words of a record. Returns `storage`, or NULL if none of them was read. */
const struct measurements *decode_readings(const __u64 *words, size_t count,
                                           struct measurements *storage);

/* Borrows the names. */
struct other_thread decode_identity(const struct task_identity *task);
/* It starts with an ellipsis if it is not whole. */
struct string decode_path(const struct reversed_path *path);

/* The events borrow from `data`, which must be aligned to 8 bytes. `modules` may be NULL. */
void decode_record(struct batch *batch, const void *data, size_t size,
                   const struct source_sites *modules);
