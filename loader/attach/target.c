#include "loader/attach/target.h"

#include "loader/os/log.h"
#include "loader/os/open.h"
#include "loader/os/proc.h"
#include "loader/probes/probes.h"
#include "loader/probes/specs/patterns.h"
#include "loader/symbols/image.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static bool check_pid(pid_t *pid)
{
    struct process_info info;

    if (!proc_info(*pid, &info)) {
        log_error("no such process: PID %d; `tracebpf list -a` shows those that can be traced",
                  *pid);
        return false;
    }
    if (info.pid != *pid)
        log_info("%d is a thread of process %d; taking the whole process.", *pid, info.pid);
    *pid = info.pid;
    return true;
}

static bool check_file(const char *path)
{
    struct stamp stamp;
    struct probes probes;
    int fd = open_regular(path, &stamp);

    if (fd < 0) {
        log_error("cannot read %s: %s; give the path of an executable or a shared library", path,
                  fd == -ENOEXEC ? "not a regular file" : strerror(-fd));
        return false;
    }
    probes_read(&probes, fd, NULL, 0);
    close(fd);
    const char *problem = probes.problem;
    probes_free(&probes);
    if (problem == image_is_32_bit)
        log_error("%s %s", path, problem);
    else if (problem)
        log_error("%s %s; give an executable or a shared library, or launch a script with `--`",
                  path, problem);
    return !problem;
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
    char description[256];

    if (is_32_bit) {
        log_error("nothing to trace in %s, since it is a 32-bit program",
                  target_describe(target, description, sizeof description));
        return;
    }
    log_error("no markers in %s or its libraries; add them with #include <tracebpf.h>, and build "
              "without -DTRACEBPF_DISABLE, or trace functions with --function GLOB%s",
              target_describe(target, description, sizeof description),
              target->kind == TARGET_PIDS
                  ? ". If markers are in its children, or in a library that "
                    "it loads later, trace it with -f"
                  : "");
}

const char *target_describe(const struct target *target, char *buffer, size_t size)
{
    const char *descendants = target->follow ? " and descendants" : "";
    struct process_info info = {.name = "gone"};

    if (target->kind == TARGET_ALL)
        return "every instrumented process";
    if (target->kind != TARGET_PIDS)
        return target->kind == TARGET_FILE ? target->file : target->command[0];
    proc_info(target->pids[0], &info);
    if (target->pid_count == 1)
        snprintf(buffer, size, "pid %d (%s)%s", target->pids[0], info.name, descendants);
    else
        snprintf(buffer, size, "%zu processes%s", target->pid_count, descendants);
    return buffer;
}
