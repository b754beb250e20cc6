/* The values of --function, and what has come of each. Any thread may use them. */
#ifndef LOADER_PROBES_SPECS_PATTERNS_H
#define LOADER_PROBES_SPECS_PATTERNS_H

#include "lib/base/table.h"
#include "loader/os/log.h"
#include "loader/probes/specs/nearest.h"
#include "loader/probes/specs/rules.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_PATTERNS 64
#define CLUE_SIZE 64

struct pattern {
    const char *text, *glob;
    char file[MAX_WORD + 1]; /* a glob too */
    char clue[CLUE_SIZE];    /* a word that any matching symbol has even while mangled, or empty */
    atomic_bool saw_file, matched, traced;
    struct nearest nearest;
};

struct patterns {
    struct pattern items[MAX_PATTERNS];
    size_t count;
    struct rule rule; /* its two hooks stand for all exits and all entries */
    pthread_mutex_t lock;
    struct table names;
};

/* Makes `*rules` if it is NULL, and says what is wrong if it fails. `text` is borrowed. */
bool patterns_add(struct rules **rules, const char *text);

/* The one lasting copy of a name, or NULL. */
const char *patterns_keep(struct patterns *patterns, const char *name);

/* Adds to a pattern's nearest names those of one file, which are copied. */
void patterns_offer(struct patterns *patterns, struct pattern *pattern,
                    const struct nearest *found);

/* Says why for each pattern that traces nothing, and returns whether there is none. */
bool patterns_advise(struct patterns *patterns, enum log_level level);

#endif
