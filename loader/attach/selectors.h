/* --name, --cgroup and --unit. The kernel matches processes against them; see bpf/selectors.h. */
#pragma once

#include "bpf/selector_record.h"
#include "lib/base/text.h"

enum selector_kind {
    SELECT_NAME,
    SELECT_CGROUP,
    SELECT_UNIT,
};

struct selector {
    enum selector_kind kind;
    char *glob;    /* a unit's has its suffix; a cgroup's is as in /proc/PID/cgroup */
    int hierarchy; /* as in struct cgroup_path */
};

/* Starts zeroed. */
struct selectors {
    struct selector *list;
    size_t count;
    struct glob_automaton globs[GLOB_SUBJECTS];
};

/* Says what is wrong if it fails. */
bool selectors_add(struct selectors *selectors, enum selector_kind kind, const char *word);
/* Takes NULL too. */
void selectors_free(struct selectors *selectors);

/* Such as "unit shop.service, processes named cart*", for messages. */
struct string selectors_describe(const struct selectors *selectors);

/* Warns of each that matches nothing now, and names what is nearest. */
void selectors_report_absent(const struct selectors *selectors);
