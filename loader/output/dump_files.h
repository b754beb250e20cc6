/*
 * The files of the flight recorder's dumps: trace.json becomes trace.1.json, trace.2.json, ... With
 * --keep, the oldest are removed.
 */
#pragma once

#include "loader/output/outputs.h"

#define MAX_KEPT_DUMPS 10000

/* What tells a file from another that has taken its name. */
struct kept_dump {
    uint64_t number, inode, born;
    uint64_t modified; /* 0 until it is whole */
};

/* The dumps of one output that tracebpf wrote, oldest first. A hidden file beside them lists them.
 */
struct manifest {
    struct created file;
    struct kept_dump *dumps;
    size_t count;
};

/* Starts zeroed, but for the first three members. */
struct dump_files {
    const struct destination *outputs;
    size_t count;
    uint64_t keep; /* or 0 to remove none */
    struct identity user;
    uint64_t number; /* of the present dump, whose files these are: */
    struct destination destinations[MAX_OUTPUTS];
    char paths[MAX_OUTPUTS][PATH_MAX];
    struct manifest manifests[MAX_OUTPUTS];
};

/* Checks that each output can take many dumps, and says what is wrong. */
bool dump_files_check(const struct destination *outputs, size_t count);

/* Says why if it fails. Call dump_files_close() either way. */
bool dump_files_open(struct dump_files *files);
void dump_files_close(struct dump_files *files);

/* Moves on to the next number under which no output exists. */
void dump_files_next(struct dump_files *files);

/* These do nothing without --keep. The first is for files that are open and still empty. */
void dump_files_add(struct dump_files *files, const struct outputs *outputs);
/* Once they are closed: removes the oldest dumps, or else this one if it is not whole. */
void dump_files_settle(struct dump_files *files, bool is_whole);
