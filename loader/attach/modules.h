/* The instrumented executables and libraries, and the links to their probe sites. */
#pragma once

#include "lib/model/event.h"
#include "loader/bpf/program.h"
#include "loader/probes/finder.h"
#include "loader/probes/registry.h"

/* An arming is the links of one file for one process, or for all. */
struct arming {
    struct arming *next;
    pid_t pid;
    bool fast;   /* on tracebpf:fast, rather than on the public sites */
    bool hot;    /* of the hot sites, rather than of all the others */
    bool forked; /* the delay since its fork has been reported */
    uint64_t time;
    int error;
    struct links links;
    union site_cookie cookie;
    bool has_usdt_link;
    uint64_t
        *cookies; /* without multi-links: of the last links, those of other providers' probes */
    size_t cookie_count;
};

/* How we learn that the file is overwritten; see overwrite.c. */
enum guard {
    GUARD_WATCHED,
    GUARD_LEASED,
    GUARD_YIELDED, /* a writer has it open, and it must get no probes */
};

/* What its path leads to in the tracer's own mount namespace; see upgrades.c. */
enum path_state {
    PATH_UNSEEN,
    PATH_FOREIGN, /* never to this file, as for that of a container */
    PATH_OWN,
    PATH_VACATED,
    PATH_REPLACED,
};

struct module {
    struct table_node node;
    uint64_t inodes[2]; /* the first is the key: two paths to one inode must share their probes */
    uint16_t id;
    enum guard guard;
    bool was_file_wide;     /* before it was yielded */
    bool is_withheld;       /* file-wide probes would kill some process, so it gets none */
    uint64_t yielded_until; /* at the least */
    int watch;
    enum path_state path_state;
    bool needs_look;       /* the file may have been moved or deleted */
    uint64_t unused_since; /* when no target was first found to map it, or 0 */
    bool was_looked_for;   /* among the targets' mappings, since one last mapped it */
    bool is_in_doubt;      /* during such a look: it has yet to be found */
    uint32_t first_site;   /* the site registry's number for its first USDT site */
    size_t cold_count, hot_count;
    struct found_file file;
    struct arming *armings;
    struct closer *closer; /* of its last links, or NULL */
    char path[];
};

struct modules {
    const struct program *program;
    struct site_registry *registry;
    bool hot_apart; /* hot sites get armings of their own */
    struct finder finder;
    struct table by_inode;
    int inotify, lease_signals; /* readable when a file has been written, or is about to be */
    uint8_t generation;         /* for new links; see bpf/usdt.bpf.c */
    size_t given_up_count;      /* of the registry's, those that new links leave out */
    size_t site_count;
    atomic_bool has_fast_sites[MAX_MODULES]; /* by id; the console reads it from another thread */
};

void modules_init(struct modules *modules, const struct program *program,
                  struct site_registry *registry, bool hot_apart);

/* A PID of 0 means every process. NULL if that has not been tried. */
struct arming *module_arming(const struct module *module, pid_t pid, bool hot);
/* Frees the arming, and moves its links to `closing`. */
void module_disarm(struct module *module, struct arming *arming, struct links *closing);
/* With `adopt`, any process that reaches a site becomes a target. NULL for lack of memory. */
const struct arming *modules_arm(struct modules *modules, struct module *module, pid_t pid,
                                 bool hot, bool adopt);
/* Whether the process really has the probes in this mapping; true if we cannot tell. */
bool modules_landed(const struct modules *modules, const struct module *module,
                    const struct arming *arming, const struct mapping *mapping);

/* Returns once all of its probes are off. */
void modules_detach(struct modules *modules, struct module *module);
/*
 * The same without the wait, in which new files would get no probes. Call it again until it returns
 * true. The module can be armed again meanwhile.
 */
bool module_detach_slowly(struct module *module);
/* Also frees it, so that the file is read afresh if a target maps it again. */
void modules_drop(struct modules *modules, struct module *module);

void modules_close(struct modules *modules);

/* sites.c: makes the links for one arming of a module. */
/* Gives a new module's USDT sites their numbers and USDT specs. Returns 0 or a negative errno. */
int sites_register(const struct modules *modules, struct module *module);

size_t sites_count(const struct module *module, const struct arming *arming);

/* Returns 0 or a negative errno, in which case nothing is attached. */
int sites_attach(const struct modules *modules, const struct module *module, struct arming *arming,
                 union site_cookie cookie);

/* Two ways to take off the probes of functions that are given up: without multi-links, and with. */
void sites_detach_given_up(const struct modules *modules, const struct module *module,
                           struct arming *arming, struct links *closing);
int sites_relink(const struct modules *modules, const struct module *module, struct arming *arming,
                 struct links *closing);

/* One of an arming's sites; if it has none, an offset of 0. */
struct sample_site {
    uint64_t offset;
    char first_byte; /* while it has no probe */
};
struct sample_site sites_sample(const struct modules *modules, const struct module *module,
                                const struct arming *arming);
