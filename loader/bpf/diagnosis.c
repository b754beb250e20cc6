#include "loader/bpf/diagnosis.h"

#include "lib/base/units.h"
#include "loader/bpf/features.h"
#include "loader/bpf/types.h"
#include "loader/os/system.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *diagnose_capabilities(void)
{
    if (has_capability(CAP_SYS_ADMIN) || (has_capability(CAP_BPF) && has_capability(CAP_PERFMON)))
        return NULL;
    if (geteuid() == 0)
        return "this root user lacks CAP_BPF and CAP_PERFMON; give the container those "
               "capabilities, or trace it from the host with sudo";
    return "tracing needs root, or CAP_BPF and CAP_PERFMON; run it with sudo";
}

const char *diagnose_btf(void)
{
    if (access("/sys/kernel/btf/vmlinux", R_OK) == 0)
        return NULL;
    return "the kernel's BTF (/sys/kernel/btf/vmlinux) is missing; mount /sys, or use a kernel "
           "built with CONFIG_DEBUG_INFO_BTF=y";
}

const char *diagnose_lockdown(void)
{
    char modes[128];

    read_small_file("/sys/kernel/security/lockdown", modes, sizeof modes);
    if (!strstr(modes, "[confidentiality]"))
        return NULL;
    return "kernel lockdown is in confidentiality mode, which forbids BPF tracing; boot with "
           "lockdown=integrity";
}

const char *diagnose_paranoid(void)
{
    char level[16];

    read_small_file("/proc/sys/kernel/perf_event_paranoid", level, sizeof level);
    if (strtol(level, NULL, 10) <= 2 || has_capability(CAP_SYS_ADMIN))
        return NULL;
    return "kernel.perf_event_paranoid is above 2, at which Debian and Ubuntu allow perf events "
           "only with CAP_SYS_ADMIN; run it with sudo, or set that sysctl to 2";
}

/* Vendors port BPF to old kernels, so a version number tells nothing. */
const char *diagnose_bpf(void)
{
    if (features_lack_sleepable())
        return "this kernel has no sleepable uprobe programs; use Linux 6.1 or later, or a "
               "vendor's kernel that has them";
    if (types_forbid_tracing())
        return "this real-time kernel has a sleeping lock in BPF's ring buffer, which can hang the "
               "machine (CVE-2024-50138); install its updates";
    return NULL;
}

const char *diagnose(int error)
{
    const bool refused = error == -EPERM || error == -EACCES;
    const char *causes[] = {
        refused ? diagnose_capabilities() : NULL,
        refused ? diagnose_paranoid() : NULL,
        error == -ENOMEM ? "the kernel is short of memory; try a smaller --buffer-size" : NULL,
        error == -EMFILE ? "there are too many probe sites for `ulimit -n`; raise it" : NULL,
        diagnose_lockdown(),
        diagnose_btf(),
        diagnose_bpf(),
        refused && !has_capability(CAP_SYS_ADMIN)
            ? "this kernel wants CAP_SYS_ADMIN for that; run it with sudo"
            : NULL,
        error == -EPERM
            ? "a user namespace, seccomp or a security module forbids it; trace from the host"
            : NULL,
    };

    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (causes[i])
            return causes[i];
    }
    return "run `tracebpf doctor`, or add -v, to learn more";
}
