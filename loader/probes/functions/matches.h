/* The functions of one file that --function names. */
#ifndef LOADER_PROBES_FUNCTIONS_MATCHES_H
#define LOADER_PROBES_FUNCTIONS_MATCHES_H

#include "loader/probes/functions/extents.h"
#include "loader/probes/specs/patterns.h"

#define MAX_MATCHES 1000

struct match {
    uint64_t address;
    uint64_t patterns;       /* a bit for each that it matches */
    const char *problem;     /* completes "it ..." */
    const struct rule *rule; /* the spec that asks for it, or NULL */
    bool is_from_debug_file;
    char name[NAME_MAX_BYTES + 1];
};

/* Starts zeroed. */
struct matches {
    struct match *items; /* one for each address */
    size_t count;
    bool too_many;
};

/* `file` is the last part of its path. Also gives the extents of its own function symbols. */
void matches_find(struct matches *matches, struct extents *symbols, const struct image *image,
                  struct patterns *patterns, const char *file, pid_t task);

/* Adds the function of a call() spec, if the file has it. */
void matches_add_call(struct matches *matches, const struct image *image, const struct rule *rule);

#endif
