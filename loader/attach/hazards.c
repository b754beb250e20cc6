/*
 * Keeps probes away from processes that they would harm. A probe is a breakpoint in the process's
 * code, which the kernel handles only where it put it. It kills a process that runs a copy of that
 * code: one that moves its code to huge pages, or valgrind, which translates it. A probe can also
 * be so hot that the process hardly runs.
 */
#include "loader/attach/coverage.h"

#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>

#define ON_VALGRIND "gets no probes, as they would kill a process that runs it under valgrind"
#define COPIED                                                                                   \
    "gets no probes, as it may copy its code to huge pages as it starts, where one would crash " \
    "it; attach with plain -p once it runs"

/* Its program is the tool, such as memcheck-amd64-linux. */
bool is_under_valgrind(pid_t pid)
{
    return fnmatch("*-a[mr][dm]64-linux*", basename(link_target(proc_path(pid, "exe").text).text),
                   0) == 0;
}

struct valgrind_search {
    const struct coverage *coverage;
    uint64_t inode;
    bool is_found;
};

static void check_mapping(void *context, const struct mapping *mapping)
{
    struct valgrind_search *search = context;

    search->is_found |= mapping->inode == search->inode;
}

static void check_process(void *context, pid_t pid)
{
    struct valgrind_search *search = context;
    const struct coverage *coverage = search->coverage;

    if (!is_under_valgrind(pid))
        return;
    /* A launched command's files get their probes before it maps them. */
    search->is_found |= coverage->target->kind == TARGET_COMMAND && coverage_has(coverage, pid);
    proc_each_mapping(pid, check_mapping, search);
}

void hazards_note(struct coverage *coverage, const char *path, const char *reason)
{
    if (*coverage->unread)
        return;
    snprintf(coverage->unread, sizeof coverage->unread, "%.300s %.200s", path, reason);
    coverage->is_hazard = true;
}

static void withhold(struct coverage *coverage, struct module *module, const char *reason)
{
    log_warn("%s %s", module->path, reason);
    notices_post(&coverage->notices, 0, 0, clock_now(), TO_THE_END, module->path, reason);
    hazards_note(coverage, module->path, reason);
    module->is_withheld = true;
}

bool hazards_forbid(struct coverage *coverage, struct module *module, pid_t pid)
{
    const struct probes *probes = &module->file.probes;
    struct valgrind_search search = {coverage, .inode = module->file.stamp.inode};

    if (pid && target_is_narrow(coverage->target))
        return false;
    if (pid && probes->needs_real_cpu && is_under_valgrind(pid))
        return true;
    if (!module->is_withheld && probes->may_be_copied)
        withhold(coverage, module, COPIED);
    if (!module->is_withheld && !pid && probes->needs_real_cpu)
        proc_each(check_process, &search);
    if (search.is_found)
        withhold(coverage, module, ON_VALGRIND);
    return module->is_withheld;
}

/* Valgrind reads a file's symbols before it runs any of it, which is time enough. */
void hazards_see_mapping(struct coverage *coverage, const struct mapping *mapping)
{
    TABLE_EACH (&coverage->modules.by_inode, struct module, module) {
        bool reaches_it =
            module_arming(module, 0, false) || module_arming(module, mapping->pid, true);

        if (module->file.stamp.inode != mapping->inode || !module->file.probes.needs_real_cpu ||
            !reaches_it || !is_under_valgrind(mapping->pid))
            continue;
        withhold(coverage, module, ON_VALGRIND);
        modules_detach(&coverage->modules, module);
    }
}

static void report_given_up(struct coverage *coverage, const struct given_up *function)
{
    struct string reason = string_format("was given up, as the probes of --function took %" PRIu32
                                         "%% of a thread's time; --max-overhead sets that limit",
                                         function->percent);

    log_warn("%s %s", function->name, reason.text);
    notices_post(&coverage->notices, 0, 0, function->time, TO_THE_END, function->name, reason.text);
}

void hazards_poll(struct coverage *coverage, bool is_last)
{
    struct modules *modules = &coverage->modules;
    size_t count = coverage->registry.given_up_count;
    bool multi = coverage->program->features.multi;
    struct links closing = {0};

    if (modules->given_up_count == count)
        return;
    while (modules->given_up_count < count)
        report_given_up(coverage, &coverage->registry.given_up[modules->given_up_count++]);
    if (is_last)
        return;
    modules->generation += multi;
    TABLE_EACH (&modules->by_inode, struct module, module) {
        for (struct arming *arming = module->armings; arming; arming = arming->next) {
            int error = multi ? sites_relink(modules, module, arming, &closing) : 0;

            if (!multi)
                sites_detach_given_up(modules, module, arming, &closing);
            if (error && error != -ESRCH)
                notices_post(&coverage->notices, arming->pid, 0, clock_now(), TO_THE_END,
                             module->path, "could not be attached to");
        }
    }
    coverage->program->shared->generation = modules->generation;
    links_close_later(&closing);
}
