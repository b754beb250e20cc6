#include "loader/attach/verdict.h"

#include "loader/bpf/diagnosis.h"
#include "loader/os/log.h"
#include "loader/probes/diagnostics.h"

/* Under -a, the processes so far may be the wrong ones. */
static bool check_rules(struct coverage *coverage, bool is_final)
{
    if (coverage->target->kind == TARGET_ALL)
        return true;
    return !coverage->registry.refused &&
           advise_unknown(&coverage->registry, LEVEL_ERROR, is_final);
}

bool verdict_on_start(struct coverage *coverage)
{
    const struct target *target = coverage->target;
    bool is_final = target_is_narrow(target) || target->kind == TARGET_FILE;

    if (coverage->unreadable) {
        log_line(target->kind == TARGET_PIDS ? LEVEL_ERROR : LEVEL_WARN,
                 "may not read the mappings of %zu process%s; use sudo, or add CAP_SYS_PTRACE",
                 coverage->unreadable, coverage->unreadable == 1 ? "" : "es");
        if (target->kind == TARGET_PIDS)
            return false;
    }
    if (!check_rules(coverage, is_final))
        return false;
    if (coverage->armed)
        return true;
    if (coverage->error) {
        log_error("no probe could be attached: %s", diagnose(coverage->error));
        return false;
    }
    if (is_final && *coverage->unread)
        log_error("nothing to trace, since %s; if access was denied, use sudo, or add "
                  "CAP_DAC_READ_SEARCH",
                  coverage->unread);
    else if (is_final)
        target_explain_no_markers(target, coverage->modules.finder.met_32_bit);
    else if (target->kind != TARGET_COMMAND)
        log_info("No markers so far; waiting for a process or a library that has some.");
    if (target->kind != TARGET_COMMAND)
        advise_alternatives(&coverage->registry);
    return !is_final;
}
