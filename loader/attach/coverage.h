/*
 * Decides which files get probes for which processes, and reports a blind interval where they come
 * too late.
 *
 * Plain -p uses links for each PID, which cost other processes nothing. Every other target needs
 * file-wide links, to catch new processes from their first marker; so does a process whose main
 * thread has exited.
 */
#pragma once

#include "loader/attach/file_watch.h"
#include "loader/attach/modules.h"
#include "loader/attach/target.h"
#include "loader/bpf/ring.h"
#include "loader/sources/notices.h"

#include <stdatomic.h>

/* With selectors. */
struct joins {
    struct ring ring; /* of processes that have become targets while they ran */
    int scan_link;
    uint64_t checked_at;
    uint64_t skipped, lost; /* the kernel's counts then, of hooks and of those records */
};

struct upgrades {
    uint64_t looked_at;
    uint64_t departures;   /* the kernel's count then */
    uint64_t awaits_until; /* a new file at a path, and so should be polled often; or 0 */
    bool has_departed;     /* its map of them was not empty */
};

struct coverage {
    const struct target *target;
    const struct program *program;
    struct site_registry registry;
    struct modules modules;
    struct notices notices;
    struct joins joins;
    struct upgrades upgrades;
    _Atomic uint64_t start;          /* when markers were switched on, or 0 */
    atomic_size_t armed;             /* how many times a file got its probes */
    atomic_size_t untraced_children; /* of plain -p targets, at the start */
    int error;                       /* the first failure to attach */
    char unread[512];       /* the first file that may have markers which we cannot see, and why */
    bool is_hazard;         /* that is because probes would harm a process */
    struct file_watch file; /* for -x */
    uint64_t *widened_at;   /* for each of the target's PIDs, or 0 */
    uint64_t scan_time;     /* the earliest that a scan's new mappings can have been made */
    uint64_t polled_at;     /* by hot_poll() */
    struct {
        pid_t pid;
        uint16_t module;
        uint64_t until;
    } last_late;       /* a file may have several mappings of code, but needs only one report */
    size_t unreadable; /* processes whose mappings we may not see */
};

/* Adds the target's present processes and files. Says why if it fails. */
bool coverage_begin(struct coverage *coverage);

/* A mapping_visitor, for any process's new mappings. */
void coverage_add_mapping(void *context, const struct mapping *mapping);
/* Attaches to a file before any target maps it. */
void coverage_add_file(struct coverage *coverage, const char *path, const char *shown_as);
/* Covers what the targets have mapped. Any that lacks probes has lacked them from `since`. */
void coverage_scan(struct coverage *coverage, uint64_t since);
void coverage_scan_process(struct coverage *coverage, pid_t pid, uint64_t since);
/* The same after the watch lost records, when whole processes may have come and gone. */
void coverage_rescan(struct coverage *coverage, uint64_t since, const char *reason);
void coverage_check_leaders(struct coverage *coverage);
/* For -x: takes up the file that is now at the path, beside those that were there before. */
void coverage_follow_path(struct coverage *coverage);

/* Whether the process is a target, or was until lately. */
bool coverage_has(const struct coverage *coverage, pid_t pid);
/* Attaches unless that has been tried, and warns if it fails. A PID of 0 means every process. */
const struct arming *coverage_arm(struct coverage *coverage, struct module *module, pid_t pid,
                                  bool hot);

void coverage_end(struct coverage *coverage);

/* joins.c. The first says why if it fails, and the second does nothing without selectors. */
bool joins_start(struct coverage *coverage);
void joins_poll(struct coverage *coverage);
void joins_close(struct joins *joins);

/* upgrades.c. All mappings from before `watched_until` have been covered. */
void upgrades_poll(struct coverage *coverage, uint64_t watched_until);

/* hazards.c: keeps probes away from processes that they would harm. */
bool is_under_valgrind(pid_t pid);
/* Keeps the reason, in case that leaves nothing to trace. */
void hazards_note(struct coverage *coverage, const char *path, const char *reason);
/* Before a module is armed for a process, or with 0 for all. Reports it if it must not be. */
bool hazards_forbid(struct coverage *coverage, struct module *module, pid_t pid);
/* For a new mapping of any process, be it a target or not. */
void hazards_see_mapping(struct coverage *coverage, const struct mapping *mapping);
/* Reports the functions that the drain has given up, and takes their probes off. */
void hazards_poll(struct coverage *coverage, bool is_last);

/*
 * hot.c: hot probes fire so often that no other process may pay for them. Unless the target is -x
 * or -a, they get links for each process, which a child has only some time after its fork.
 */
/* For a file that a target has mapped. */
void hot_cover_mapping(struct coverage *coverage, struct module *module,
                       const struct mapping *mapping);
/* For a file that any of the present targets may be about to map. */
void hot_cover_targets(struct coverage *coverage, struct module *module);
/* A fork_visitor, whose context is the coverage. */
void hot_cover_child(void *context, pid_t parent, pid_t child, uint64_t time);

/* Closes the links of processes that have gone, and reports those that may have stopped. */
void hot_poll(struct coverage *coverage, bool is_last);

/*
 * overwrite.c: probes sit at file offsets, so those of a file that is overwritten in place, as by
 * `cp`, would break other instructions. A lease holds the writer back until they are off, and they
 * return once it has closed the file. Where no lease is to be had, inotify tells us just after the
 * write.
 */
#define OVERWRITE_REASON "had its probes taken off while it was open for writing"

/* Call it before looking at any file, and when either descriptor of `modules` is readable. */
void overwrite_poll(struct coverage *coverage);
