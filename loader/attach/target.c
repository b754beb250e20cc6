#include "loader/attach/target.h"

#include "loader/attach/selectors.h"
#include "loader/os/files.h"
#include "loader/os/log.h"
#include "loader/os/proc.h"
#include "loader/probes/probes.h"
#include "loader/probes/specs/rules.h"
#include "loader/symbols/image.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static bool check_pid(pid_t *pid)
{
    struct process_info info;

    if (!proc_info(*pid, &info))
        return log_failure(
            "no such process: PID %d; `tracebpf list -a` shows those that can be traced", *pid);
    if (info.pid != *pid)
        log_info("%d is a thread of process %d; taking the whole process.", *pid, info.pid);
    *pid = info.pid;
    return true;
}

static bool check_file(const char *path)
{
    struct file_stamp stamp;
    struct probes probes;
    int fd = open_regular(path, &stamp);

    if (fd < 0)
        return log_failure("cannot read %s: %s; give the path of an executable or a shared library",
                           path, fd == -ENOEXEC ? "not a regular file" : strerror(-fd));
    probes_read(&probes, fd, NULL, 0);
    close(fd);
    const char *problem = probes.problem;
    probes_free(&probes);
    if (problem == image_is_32_bit)
        return log_failure("%s %s", path, problem);
    return !problem ||
           log_failure(
               "%s %s; give an executable or a shared library, or launch a script with `--`", path,
               problem);
}

bool target_check(struct target *target)
{
    if (!proc_is_ours())
        return false;
    if (target->rules)
        target->rules->is_past_start = target_is_narrow(target);
    for (size_t i = 0; i < target->pid_count; i++) {
        if (!check_pid(&target->pids[i]))
            return false;
    }
    return target->kind != TARGET_FILE || check_file(target->file);
}

void target_explain_no_markers(const struct target *target, bool is_32_bit)
{
    if (is_32_bit) {
        log_error("nothing to trace in %s, since it is a 32-bit program",
                  target_describe(target).text);
        return;
    }
    log_error("no markers in %s or its libraries; add them with #include <tracebpf.h>, and build "
              "without -DTRACEBPF_DISABLE, or trace functions with --function GLOB%s",
              target_describe(target).text,
              target->kind == TARGET_PIDS
                  ? ". If markers are in its children, or in a library that "
                    "it loads later, trace it with -f"
                  : "");
}

struct string target_describe(const struct target *target)
{
    const char *descendants = target->follow ? " and descendants" : "";
    struct process_info info = {.name = "gone"};

    if (target->kind == TARGET_ALL)
        return string_format("every instrumented process");
    if (target->selectors)
        return string_format("%.4000s%s", selectors_describe(target->selectors).text, descendants);
    if (target->kind != TARGET_PIDS)
        return string_format("%s", target->kind == TARGET_FILE ? target->file : target->command[0]);
    proc_info(target->pids[0], &info);
    if (target->pid_count == 1)
        return string_format("pid %d (%s)%s", target->pids[0], info.name, descendants);
    return string_format("%zu processes%s", target->pid_count, descendants);
}
