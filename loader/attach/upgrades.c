/*
 * A trace that outlives its processes meets ever new versions of their files. This gives a file
 * that has replaced a traced one its probes before the service restarts, and lets go of files that
 * no target maps any more. Their descriptors would keep deleted files on the disk.
 */
#include "loader/attach/coverage.h"

#include "loader/os/files.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>

#define LOOK_EVERY (900 * MILLISECOND)
#define AWAITED_FOR (5 * SECOND)  /* a new file, once the old one has gone from its path */
#define DEPARTED_FOR (2 * SECOND) /* for records of their mappings that have yet to be read */
#define UNUSED_FOR (60 * SECOND)  /* for a file that may be run again, as in a container */
#define KEPT_UNUSED 8             /* of those that are still at their paths, which stay longer */

struct path_lookup {
    struct string path;
    struct file_stamp stamp;
    int fd;
    bool opens;
};

static void look_up(void *job)
{
    struct path_lookup *lookup = job;

    if (lookup->opens)
        lookup->fd = open_regular(lookup->path.text, &lookup->stamp);
    else
        stamp_of(lookup->path.text, &lookup->stamp);
}

static void discard(void *job)
{
    close_fd(&((struct path_lookup *)job)->fd);
}

/* Its stamp is zeroed if there is no file. */
static struct path_lookup look_at_path(const struct module *module, bool opens)
{
    struct path_lookup lookup = {string_format("%s", module->path), .fd = -1, .opens = opens};

    run_with_timeout(look_up, discard, &lookup, sizeof lookup);
    return lookup;
}

static bool is_own_file(const struct module *module, const struct file_stamp *stamp)
{
    return stamp->device == module->file.stamp.device && stamp->inode == module->file.stamp.inode;
}

/* Returns whether it has taken up a new file, which may have added or dropped modules. */
static bool follow_path(struct coverage *coverage, struct module *module)
{
    struct path_lookup lookup = look_at_path(module, false);
    bool is_own = is_own_file(module, &lookup.stamp);

    module->needs_look = false;
    if (is_own || module->path_state == PATH_UNSEEN) {
        module->path_state = is_own ? PATH_OWN : PATH_FOREIGN;
        return false;
    }
    if (module->path_state == PATH_OWN)
        coverage->upgrades.awaits_until = clock_now() + AWAITED_FOR;
    module->path_state = PATH_VACATED;
    if (lookup.stamp.inode)
        lookup = look_at_path(module, true);
    /* A file that is still being copied there has no notes yet. */
    bool is_ready = lookup.fd >= 0 && lookup.stamp.size && !file_has_writer(lookup.fd);
    if (is_ready) {
        module->path_state = PATH_REPLACED;
        log_info("%s has been replaced; tracing the new file as well.", module->path);
        coverage_add_file(coverage, fd_path(lookup.fd).text, lookup.path.text);
    }
    close_fd(&lookup.fd);
    return is_ready;
}

static void follow_paths(struct coverage *coverage, bool is_due)
{
    bool has_vacated = false;

    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
            enum path_state state = module->path_state;

            if ((state == PATH_UNSEEN || (state == PATH_OWN && module->needs_look) ||
                 (state == PATH_VACATED && is_due)) &&
                (has_changed = follow_path(coverage, module)))
                break;
        }
    }
    TABLE_EACH (&coverage->modules.by_inode, const struct module, module)
        has_vacated |= module->path_state == PATH_VACATED;
    if (!has_vacated || clock_now() > coverage->upgrades.awaits_until)
        coverage->upgrades.awaits_until = 0;
}

struct use_search {
    struct coverage *coverage;
    size_t doubted;
};

/* By inode alone, since /proc may show another device than stat does. */
static void see_mapping(void *context, const struct mapping *mapping)
{
    struct use_search *search = context;

    TABLE_EACH (&search->coverage->modules.by_inode, struct module, module) {
        if (module->is_in_doubt && module->file.stamp.inode == mapping->inode) {
            module->is_in_doubt = false;
            module->unused_since = 0;
            search->doubted--;
        }
    }
}

static void see_process(void *context, pid_t pid)
{
    struct use_search *search = context;

    if (search->doubted && coverage_has(search->coverage, pid))
        proc_each_mapping(pid, see_mapping, search);
}

static size_t count_newer_unused(const struct coverage *coverage, const struct module *module)
{
    size_t count = 0;

    TABLE_EACH (&coverage->modules.by_inode, const struct module, other)
        count += other->path_state == PATH_OWN && other->unused_since > module->unused_since;
    return count;
}

/* Whether it should go, if no target maps it. */
static bool is_outdated(const struct coverage *coverage, const struct module *module, uint64_t now)
{
    if (module->guard == GUARD_YIELDED)
        return false;
    if (!coverage->target->selectors)
        return file_is_deleted(module->file.fd) &&
               !(coverage->file.current && is_own_file(module, &coverage->file.current->stamp));
    if (module->path_state == PATH_REPLACED ||
        (module->path_state != PATH_VACATED && file_is_deleted(module->file.fd)))
        return true;
    return module->unused_since && now - module->unused_since > UNUSED_FOR &&
           (module->path_state != PATH_OWN || count_newer_unused(coverage, module) >= KEPT_UNUSED);
}

/* It takes two looks, as one could miss both a process that forks and exits, and its child. */
static void drop_unused(struct coverage *coverage, uint64_t now, bool has_departures)
{
    struct use_search search = {coverage, 0};

    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        bool is_open_question = has_departures || !module->was_looked_for;

        module->is_in_doubt = module->unused_since          ? is_outdated(coverage, module, now)
                              : coverage->target->selectors ? is_open_question
                                                            : is_outdated(coverage, module, now);
        module->was_looked_for = true;
        search.doubted += module->is_in_doubt;
    }
    if (search.doubted)
        proc_each(see_process, &search);
    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        if (module->is_in_doubt && module->unused_since) {
            if (!module_detach_slowly(module))
                continue;
            log_debug("no target maps %s any more; forgetting it", module->path);
            file_watch_forget(&coverage->file, &module->file.stamp);
            modules_drop(&coverage->modules, module);
        } else if (module->is_in_doubt) {
            module->unused_since = now;
        }
    }
}

/* Returns whether any are left. */
static bool forget_departed(const struct program *program, uint64_t before)
{
    struct traced_process state;
    uint32_t pid, kept;
    void *last_kept = NULL;

    for (int step = 0;
         step < MAX_PROCESSES && !bpf_map_get_next_key(program->departed, last_kept, &pid);
         step++) {
        if (program_was_target(program, (pid_t)pid, &state) && state.exited_at < before) {
            bpf_map_delete_elem(program->departed, &pid);
        } else {
            kept = pid;
            last_kept = &kept;
        }
    }
    return last_kept != NULL;
}

void upgrades_poll(struct coverage *coverage, uint64_t watched_until)
{
    struct upgrades *upgrades = &coverage->upgrades;
    uint64_t now = clock_now(), departures = coverage->program->shared->departures;
    bool is_due = now - upgrades->looked_at >= LOOK_EVERY;
    bool has_departures = departures != upgrades->departures;

    if (!target_outlives_processes(coverage->target))
        return;
    if (coverage->target->selectors)
        follow_paths(coverage, is_due || upgrades->awaits_until);
    if (!is_due)
        return;
    upgrades->departures = departures;
    drop_unused(coverage, now, has_departures);
    if (has_departures || upgrades->has_departed)
        upgrades->has_departed = forget_departed(coverage->program, watched_until - DEPARTED_FOR);
    upgrades->looked_at = clock_now();
}
