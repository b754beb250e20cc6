#include "loader/attach/coverage.h"

#include "loader/attach/membership.h"
#include "loader/bpf/features.h"
#include "loader/os/files.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/probes/finder.h"
#include "loader/sources/fast/pool.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static uint64_t *widened_at(const struct coverage *coverage, pid_t pid)
{
    for (size_t i = 0; target_is_narrow(coverage->target) && i < coverage->target->pid_count; i++) {
        if (coverage->target->pids[i] == pid)
            return &coverage->widened_at[i];
    }
    return NULL;
}

static void report_blind(struct coverage *coverage, const struct mapping *mapping, uint16_t module,
                         uint64_t until, const char *reason)
{
    notices_post(&coverage->notices, mapping->pid, module,
                 mapping->time ? mapping->time : coverage->scan_time, until, mapping->path, reason);
}

static void report_unreadable(struct coverage *coverage, const struct mapping *mapping, int error)
{
    bool is_gone = error == -ENOENT || error == -ESRCH;

    /* Markers from before the trace began are not missing from it. */
    if (error == -EALREADY || (is_gone && !coverage->start))
        return;

    struct string failed = string_format("could not be read (%s)", strerror(-error));
    const char *reason = error == -E2BIG     ? "is past the cap on instrumented files and sites"
                         : error == -ETXTBSY ? OVERWRITE_REASON
                         : is_gone           ? "was gone before it could be read"
                                             : failed.text;
    if (!*coverage->unread)
        snprintf(coverage->unread, sizeof coverage->unread, "%.300s %.200s", mapping->path, reason);
    report_blind(coverage, mapping, 0, is_gone ? clock_now() : TO_THE_END, reason);
}

static bool is_wanted_file(const struct coverage *coverage, const struct file_stamp *stamp)
{
    return file_watch_find(&coverage->file, stamp->device, stamp->inode) != NULL;
}

const struct arming *coverage_arm(struct coverage *coverage, struct module *module, pid_t pid,
                                  bool hot)
{
    static const struct arming no_memory = {.error = -ENOMEM}, forbidden = {.error = -ESRCH};
    const struct arming *arming = module_arming(module, pid, hot);
    bool adopt =
        coverage->target->kind == TARGET_ALL || is_wanted_file(coverage, &module->file.stamp);

    if (arming)
        return arming;
    if (hazards_forbid(coverage, module, pid))
        return &forbidden;
    arming = modules_arm(&coverage->modules, module, pid, hot, adopt);
    arming = arming ? arming : &no_memory;
    if (!arming->error) {
        coverage->armed++;
    } else if (arming->error != -ESRCH) {
        coverage->error = coverage->error ? coverage->error : arming->error;
        log_warn("cannot attach to %s: %s; %s", module->path, strerror(-arming->error),
                 diagnose(arming->error));
    }
    return arming;
}

static void cover_module(struct coverage *coverage, struct module *module,
                         const struct mapping *mapping)
{
    const uint64_t *widened = widened_at(coverage, mapping->pid);
    pid_t pid = widened && !*widened ? mapping->pid : 0;
    uint64_t mapped = mapping->time ? mapping->time : coverage->scan_time;
    /* The builder needs the blind interval before the first marker that follows it. */
    bool is_late = coverage->start && !module_arming(module, pid, false);

    if (is_late)
        report_blind(coverage, mapping, module->id, 0, NULL);
    const struct arming *arming = coverage_arm(coverage, module, pid, false);
    if (arming->fast && !mapping->time)
        pool_revoke_stale(mapping->tid);
    uint64_t armed = widened && *widened > arming->time ? *widened : arming->time;
    bool is_reported = coverage->last_late.pid == mapping->pid &&
                       coverage->last_late.module == module->id &&
                       coverage->last_late.until == armed;
    if (is_late || (coverage->start && armed > coverage->start && armed > mapped && !is_reported)) {
        report_blind(coverage, mapping, module->id, armed ? armed : clock_now(),
                     "was mapped before its probes were attached");
        coverage->last_late = (__typeof__(coverage->last_late)){mapping->pid, module->id, armed};
    }
    if (arming->error && arming->error != -ESRCH)
        report_blind(coverage, mapping, 0, TO_THE_END, "could not be attached to");
    else if (!arming->error && !mapping->time &&
             !modules_landed(&coverage->modules, module, arming, mapping))
        report_blind(coverage, mapping, 0, TO_THE_END,
                     "did not take its probes; if it changed on an overlay, restart the process");
}

struct census {
    const struct file_watch *file;
    size_t all, wanted;
};

static void count_mapping(void *context, const struct mapping *mapping)
{
    struct census *census = context;

    census->all++;
    census->wanted += file_watch_find(census->file, 0, mapping->inode) != NULL;
}

/* For -x: an exec maps the new program a moment before the process ceases to be a target. */
static bool is_leaving(const struct coverage *coverage, const struct mapping *mapping)
{
    struct census census = {.file = &coverage->file};

    if (coverage->target->kind == TARGET_FILE && mapping->time)
        proc_each_mapping(mapping->pid, count_mapping, &census);
    return census.all && !census.wanted;
}

static void report_valgrind(struct coverage *coverage, const struct module *module,
                            const struct mapping *mapping)
{
    const char *reason = "runs under valgrind, where no probe can fire";

    if (coverage->last_late.pid == mapping->pid && coverage->last_late.module == module->id)
        return;
    coverage->last_late = (__typeof__(coverage->last_late)){mapping->pid, module->id, TO_THE_END};
    hazards_note(coverage, mapping->path, reason);
    report_blind(coverage, mapping, 0, TO_THE_END, reason);
}

static void cover_mapping(void *context, const struct mapping *mapping)
{
    struct coverage *coverage = context;
    void *found;
    int error = finder_mapping(&coverage->modules.finder, mapping, &found);
    struct module *module = found;

    if (error)
        report_unreadable(coverage, mapping, error);
    if (error || !module || is_leaving(coverage, mapping))
        return;
    module->unused_since = 0;
    module->was_looked_for = false;
    if (is_under_valgrind(mapping->pid)) {
        report_valgrind(coverage, module, mapping);
        return;
    }
    if (module->is_withheld && !target_is_narrow(coverage->target))
        return;
    if (module->cold_count)
        cover_module(coverage, module, mapping);
    if (module->hot_count)
        hot_cover_mapping(coverage, module, mapping);
}

static void cover_process(struct coverage *coverage, pid_t pid)
{
    int error = proc_each_mapping(pid, cover_mapping, coverage);

    coverage->unreadable += error == -EACCES || error == -EPERM;
}

/* For -x: a process becomes a target when it maps the file. */
static void adopt_if_wanted(void *context, const struct mapping *mapping)
{
    struct coverage *coverage = context;
    struct file_stamp stamp = {.device = mapping->device, .inode = mapping->inode};
    struct bystander bystander;

    if (!file_watch_find(&coverage->file, 0, mapping->inode) ||
        program_is_target(coverage->program, mapping->pid, NULL))
        return;
    /* On overlayfs and btrfs, /proc shows another device than stat does. */
    if (!is_wanted_file(coverage, &stamp))
        stamp_of(proc_mapping_path(mapping).text, &stamp);
    if (!is_wanted_file(coverage, &stamp) || !family_add(coverage->program, mapping->pid))
        return;
    if (bpf_map_lookup_elem(coverage->program->bystanders, &mapping->pid, &bystander) == 0) {
        bpf_map_delete_elem(coverage->program->bystanders, &mapping->pid);
        report_blind(coverage, mapping, 0, clock_now(), "was mapped before the process was traced");
    }
}

bool coverage_has(const struct coverage *coverage, pid_t pid)
{
    return coverage->target->kind == TARGET_ALL ||
           program_is_target(coverage->program, pid, NULL) ||
           program_was_target(coverage->program, pid, NULL);
}

static void scan_process(void *context, pid_t pid)
{
    struct coverage *coverage = context;

    if (coverage->target->kind == TARGET_FILE)
        proc_each_mapping(pid, adopt_if_wanted, coverage);
    if (coverage_has(coverage, pid))
        cover_process(coverage, pid);
}

void coverage_scan_process(struct coverage *coverage, pid_t pid, uint64_t since)
{
    coverage->scan_time = since;
    cover_process(coverage, pid);
}

void coverage_scan(struct coverage *coverage, uint64_t since)
{
    coverage->scan_time = since;
    if (!target_is_narrow(coverage->target)) {
        proc_each(scan_process, coverage);
        return;
    }
    for (size_t i = 0; i < coverage->target->pid_count; i++)
        scan_process(coverage, coverage->target->pids[i]);
}

/* Links for a PID hang on its main thread. The new ones go up before the process switches over. */
static void widen(struct coverage *coverage, pid_t pid, uint64_t leader_exit)
{
    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        if (module_arming(module, pid, false) && program_is_target(coverage->program, pid, NULL))
            coverage_arm(coverage, module, 0, false);
    }
    program_request(coverage->program, CONTROL_WIDEN, pid);
    *widened_at(coverage, pid) = clock_now();
    log_debug("the main thread of pid %d has exited; switched to file-wide links", pid);
    if (coverage->start && !coverage->program->features.multi)
        notices_post(&coverage->notices, pid, 0, leader_exit, clock_now(), "",
                     "its main thread exited");
}

void coverage_check_leaders(struct coverage *coverage)
{
    struct traced_process state;

    for (size_t i = 0; target_is_narrow(coverage->target) && i < coverage->target->pid_count; i++) {
        pid_t pid = coverage->target->pids[i];

        /* One that has gone by now may still have fired markers that the trace lacks. */
        if (!*widened_at(coverage, pid) &&
            (program_is_target(coverage->program, pid, &state) ||
             program_was_target(coverage->program, pid, &state)) &&
            state.leader_exit)
            widen(coverage, pid, state.leader_exit);
    }
}

/* For -a: the tracer's executable has markers, and is mapped anew by each tbpf-symbols. */
static bool is_own_executable(const struct mapping *mapping)
{
    struct file_stamp own;

    return stamp_of("/proc/self/exe", &own) == 0 && own.inode == mapping->inode &&
           strcmp(link_target("/proc/self/exe").text, mapping->path) == 0;
}

void coverage_add_mapping(void *context, const struct mapping *mapping)
{
    struct coverage *coverage = context;

    if (mapping->pid == getpid() ||
        (coverage->target->kind == TARGET_ALL && is_own_executable(mapping)) ||
        (coverage->start && mapping->time > coverage->program->shared->until))
        return;
    hazards_see_mapping(coverage, mapping);
    if (mapping->time > coverage->file.looked_at)
        coverage_follow_path(coverage);
    const struct file_version *version = file_watch_find(&coverage->file, 0, mapping->inode);
    if (version) {
        adopt_if_wanted(coverage, mapping);
        coverage->scan_time = mapping->time;
        bool is_seen = coverage_has(coverage, mapping->pid);
        if (is_seen && !is_leaving(coverage, mapping))
            cover_process(coverage, mapping->pid);
        if (!is_seen && coverage->start && mapping->time < version->covered_at)
            report_blind(coverage, mapping, 0, version->covered_at,
                         "was run before the tracer found it at the path");
    }
    if (!coverage_has(coverage, mapping->pid))
        return;
    coverage_check_leaders(coverage);
    cover_mapping(coverage, mapping);
}

void coverage_add_file(struct coverage *coverage, const char *path, const char *shown_as)
{
    void *found;

    /* A failure is reported if a target ever maps the file. */
    if (finder_path(&coverage->modules.finder, path, shown_as, &found) || !found)
        return;
    struct module *module = found;
    if (module->path_state == PATH_REPLACED) /* A deployment has been rolled back. */
        module->path_state = PATH_UNSEEN;
    if (module->cold_count)
        coverage_arm(coverage, module, 0, false);
    if (module->hot_count)
        hot_cover_targets(coverage, module);
}

void coverage_rescan(struct coverage *coverage, uint64_t since, const char *reason)
{
    coverage_scan(coverage, since);
    if (!target_is_narrow(coverage->target))
        notices_post(&coverage->notices, 0, 0, since, clock_now(), "", reason);
}

static void add_expected_file(void *coverage, const char *path)
{
    coverage_add_file(coverage, path, path);
}

static void cover_version(struct coverage *coverage, struct file_version *version, uint64_t since)
{
    uint64_t inodes[2];

    if (program_inodes(coverage->program, version->fd, inodes) == 0) {
        coverage->program->shared->adopt_inodes[0] = inodes[0];
        coverage->program->shared->adopt_inodes[1] = inodes[1];
    }
    needed_each(coverage->file.path, add_expected_file, coverage);
    version->covered_at = version->covered_at ? version->covered_at : clock_now();
    coverage_scan(coverage, since);
}

void coverage_follow_path(struct coverage *coverage)
{
    struct file_watch *watch = &coverage->file;
    const struct file_version *before = watch->current;
    uint64_t since = watch->looked_at;
    int error = watch->path ? file_watch_look(watch) : 0;

    if (error) {
        log_warn("cannot follow %s any more: %s; trace it again after the next deployment",
                 watch->path, strerror(-error));
        notices_post(&coverage->notices, 0, 0, since, TO_THE_END, watch->path,
                     "could not be looked up any more");
        watch->path = NULL;
    }
    if (!watch->path || !watch->current || (watch->current == before && before->covered_at))
        return;
    /* A file that is still being copied there has no notes yet, and cannot be run either. */
    if (coverage->start && file_has_writer(watch->current->fd))
        return;
    cover_version(coverage, watch->current, since);
    if (coverage->start)
        log_info("%s has been replaced; tracing the new file as well.", watch->path);
}

static bool add_pids(struct coverage *coverage)
{
    const struct target *target = coverage->target;
    struct process_info info;

    for (size_t i = 0; i < target->pid_count; i++) {
        if (!family_add(coverage->program, target->pids[i]))
            return log_failure(
                "process %d exited before tracing began; launch short programs with `--`",
                target->pids[i]);
        if (target_is_narrow(target) && proc_info(target->pids[i], &info) && info.leader_exited)
            widen(coverage, target->pids[i], 0);
    }
    if (target->kind == TARGET_PIDS && target->follow)
        family_add_descendants(coverage->program);
    return true;
}

bool coverage_begin(struct coverage *coverage)
{
    const struct target *target = coverage->target;
    volatile struct shared *shared = coverage->program->shared;

    modules_init(&coverage->modules, coverage->program, &coverage->registry,
                 target->kind != TARGET_FILE && target->kind != TARGET_ALL);
    file_watch_open(&coverage->file, target->kind == TARGET_FILE ? target->file : NULL);
    coverage->widened_at = calloc(target->pid_count + 1, sizeof *coverage->widened_at);
    shared->follow = shared->start_wide = !target_is_narrow(target);
    shared->leave_on_exec = target->kind == TARGET_FILE;
    if (!coverage->widened_at || !add_pids(coverage) ||
        (target->selectors && !joins_start(coverage)))
        return false;
    if (target->kind == TARGET_FILE)
        coverage_follow_path(coverage);
    else if (target->kind == TARGET_COMMAND)
        needed_each(target->file, add_expected_file, coverage);
    else
        coverage_scan(coverage, 0);
    return true;
}

void coverage_end(struct coverage *coverage)
{
    modules_close(&coverage->modules);
    file_watch_close(&coverage->file);
    joins_close(&coverage->joins);
    free(coverage->widened_at);
}
