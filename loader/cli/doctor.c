/* tracebpf doctor: tries each thing that tracing needs, and gives the remedy for what fails. */
#include "lib/base/units.h"
#include "loader/attach/gate.h"
#include "loader/bpf/features.h"
#include "loader/bpf/program.h"
#include "loader/cli/commands.h"
#include "loader/os/system.h"
#include "loader/os/watch.h"
#include "loader/sources/fast/clock.h"
#include "loader/sources/scheduler.h"
#include "loader/symbols/symbols.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define TRIAL_RING_SIZE (64 * KIB)

/* Prints one line, with `problem` if there is one, and returns whether there is none. */
static bool check(const char *verdict, const char *what, const char *problem)
{
    printf("%-8s %s%s%s\n", problem ? verdict : "ok", what, problem ? ": " : "",
           problem ? problem : "");
    return !problem;
}

#define need(what, problem) check("MISSING", what, problem)
#define want(what, problem) check("limited", what, problem)

static bool check_settings(void)
{
    struct utsname system = {0};
    bool usable = true;

    uname(&system);
    usable &= need(string_format("kernel %s", system.release).text, diagnose_bpf());
    usable &= need("BTF", diagnose_btf());
    usable &= need("no lockdown", diagnose_lockdown());
    usable &= need("capabilities", diagnose_capabilities());
    usable &= need("/proc", proc_is_ours() ? NULL : "mount one for this PID namespace");
    want("perf_event_paranoid", diagnose_paranoid());
    want("other users' processes",
         has_capability(CAP_SYS_PTRACE) ? NULL : "they need CAP_SYS_PTRACE; run it with sudo");
    want("deleted and replaced binaries",
         has_capability(CAP_SYS_ADMIN) || has_capability(CAP_CHECKPOINT_RESTORE)
             ? NULL
             : "such libraries need CAP_CHECKPOINT_RESTORE; run it with sudo");
    return usable;
}

static bool check_probes(void)
{
    struct program program;
    int error =
        program_load(&program, TRIAL_RING_SIZE, (struct settings){.memory = true, .usdt = true});
    struct features features = program.features;

    program_close(&program);
    log_debug("loading the BPF programs: %s", strerror(-error));
    if (!need("BPF programs", error ? diagnose(error) : NULL))
        return false;
    want("uprobe multi-links",
         features.multi ? NULL : "without them, detaching takes about 0.1 s a site");
    want("optimised nops", features.optimised ? NULL : "each marker takes a slower trap");
    error = features_try_perf();
    bool usable = check(features.multi ? "limited" : "MISSING", "perf uprobes",
                        error ? diagnose(error) : NULL);
    if (features.multi)
        printf("%-8s a traced marker costs about %s\n", "",
               format_time(features.costs[COST_MARKER]).text);
    return usable || features.multi;
}

static void check_discovery(void)
{
    struct watch watch;
    int error = watch_open(&watch);
    int fanotify = gate_permit();

    watch_close(&watch);
    want("later processes and libraries", error ? diagnose(error) : NULL);
    want("first marker of a launched command",
         fanotify >= 0 ? NULL
                       : "files that it loads later are attached late; that needs CAP_SYS_ADMIN "
                         "and CONFIG_FANOTIFY_ACCESS_PERMISSIONS");
    close_fd(&fanotify);
}

static void check_fast(void)
{
    enum stamp_clock clock = counter_choose();

    want("--fast", !has_capability(CAP_SYS_ADMIN) ? "it needs CAP_SYS_ADMIN; run it with sudo"
                   : clock == CLOCK_OF_KERNEL     ? NO_STAMP_CLOCK
                   : clock == CLOCK_OF_VDSO
                       ? "the kernel does not trust the CPU's counter, so a slower clock is used"
                       : NULL);
}

static void check_why(void)
{
    struct settings settings = {.sched = true, .stacks = true, .sample_period = SECOND};
    struct scheduler scheduler = {0};
    struct program program;
    int error = program_load(&program, TRIAL_RING_SIZE, settings);

    error = error ?: scheduler_start(&scheduler, &program, SECOND);
    if (want("--sched and --stacks", error ? diagnose(error) : NULL)) {
        error = sampler_start(&scheduler.sampler, &program);
        want("--profile", error ? sampler_diagnose(error) : NULL);
        want("cgroup throttling", program.scheduler.has_quotas
                                      ? NULL
                                      : "this kernel has no CPU quotas (CONFIG_CFS_BANDWIDTH)");
        want("page faults and kernel frames",
             symbols_of_kernel_are_shown()
                 ? NULL
                 : "the kernel hides its symbols; run it with sudo, and set "
                   "kernel.kptr_restrict below 2");
    }
    scheduler_close(&scheduler);
    program_close(&program);
}

static int run_command(UNUSED struct options *options)
{
    bool usable = check_settings();

    usable &= check_probes();
    check_discovery();
    check_fast();
    if (usable)
        check_why();
    puts(usable ? "\nTracing works here."
                : "\nTracing cannot work until what is MISSING is mended.");
    return usable ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command doctor_command = {
    .name = "doctor",
    .run = run_command,
    .usage = "  sudo tracebpf doctor                            what this machine supports",
};
