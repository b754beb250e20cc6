/* Gets from a path or a mapping to the file's probes, reading each version of a file once. */
#pragma once

#include "lib/base/table.h"
#include "loader/os/files.h"
#include "loader/os/proc.h"
#include "loader/probes/probes.h"

#define MAX_STALLED_DEVICES 16

/* A file that has just been read. */
struct found_file {
    int fd;
    struct file_stamp stamp;
    struct probes probes;
};

/* Starts zeroed, but for the first three members. */
struct finder {
    /*
     * Called for each new file that has probes of any provider. It may take the descriptor and the
     * probes by resetting them. Sets what look-ups of this file give, and returns 0 or a negative
     * errno.
     */
    int (*keep)(void *context, struct found_file *file, const char *path, void **value);
    void *context;
    const struct rules *rules; /* may be NULL; must last as long as the process */
    struct table by_stamp, by_mapping;
    uint64_t stalled[MAX_STALLED_DEVICES];
    size_t stalled_count;
    bool met_32_bit; /* and has warned of it */
};

/* Both set `value` to NULL for a file without markers, and return 0 or a negative errno. */
int finder_path(struct finder *finder, const char *path, const char *shown_as, void **value);
/* Gives an error for a file only once, and -EALREADY afterwards. -ETXTBSY is given each time. */
int finder_mapping(struct finder *finder, const struct mapping *mapping, void **value);

/* Drops all that is remembered. */
void finder_clear(struct finder *finder);

/* The libraries that a file will load are guessed, without running it or its dynamic linker. */
/* Calls `visit` with the path of the file itself, and then of each library that is found. */
void needed_each(const char *path, void (*visit)(void *context, const char *path), void *context);
