#include "loader/bpf/features.h"

#include "lib/base/units.h"
#include "loader/bpf/link.h"
#include "loader/os/log.h"
#include "loader/os/proc.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROUNDS 4
#define CALLS 32
#define ASSUMED_COST 1000UL
#define UNOPTIMISED_BYTES "\x66\xcc" /* the nop itself, and a breakpoint */

#ifdef __x86_64__
#define STEPPED "xor %eax, %eax"
#else
#define STEPPED "mov x0, x1"
#endif
#define SITE_SPACING 16

/*
 * A function for each enum probe_cost, of which the first is like a probe of tracebpf.h. They have
 * no notes, so that no other tracer attaches to them.
 */
FROM_ASSEMBLY void self_test_site(void);
__asm__(".pushsection .text\n.balign 16\n.type self_test_site, %function\nself_test_site:\n"
#ifdef __x86_64__
        ".byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\n"
#else
        "nop\n"
#endif
        "ret\n"
        ".balign 16\nnop\nret\n"
        ".balign 16\n" STEPPED "\nret\n.popsection\n");

struct trial {
    bool multi;
    unsigned skip; /* 1 to attach to the long nop */
    size_t count;  /* of the functions to probe */
    uint64_t costs[COST_COUNT];
    bool optimised;
};

static void find_own_offset(void *offset, const struct mapping *mapping)
{
    uintptr_t address = (uintptr_t)self_test_site;

    if (address >= mapping->start && address < mapping->end)
        *(uint64_t *)offset = address - mapping->start + mapping->offset;
}

/* The program stores 1 in the map, unless that is negative. */
static int load_program(int map, bool multi, uint32_t flags)
{
    const struct bpf_insn code[] = {
        {BPF_LD | BPF_DW | BPF_IMM, BPF_REG_1, BPF_PSEUDO_MAP_VALUE, 0, map},
        {0, 0, 0, 0, 0},
        {BPF_ST | BPF_MEM | BPF_W, BPF_REG_1, 0, 0, 1},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    size_t first = map < 0 ? COUNT_OF(code) - 2 : 0;
    LIBBPF_OPTS(bpf_prog_load_opts, options,
                .expected_attach_type = multi ? ATTACH_UPROBE_MULTI : 0, .prog_flags = flags);

    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, "self_test", "Dual MIT/GPL", code + first,
                         COUNT_OF(code) - first, &options);
}

/* Runs in a second thread, which the PID filter of the first multi-links (6.6 to 6.9) missed. */
static void *fire(void *argument)
{
    struct trial *trial = argument;

    for (size_t i = 0; i < trial->count; i++) {
        void (*site)(void) = (void (*)(void))((uintptr_t)self_test_site + i * SITE_SPACING);

        trial->costs[i] = UINT64_MAX;
        for (int round = 0; round < ROUNDS; round++) {
            uint64_t begin = clock_now();

            for (int call = 0; call < CALLS; call++)
                site();
            trial->costs[i] = earlier(trial->costs[i], (clock_now() - begin) / CALLS);
        }
    }
    char first = ((const volatile char *)self_test_site)[trial->skip];
    trial->optimised = trial->skip && !strchr(UNOPTIMISED_BYTES, first);
    return NULL;
}

static int attach_and_fire(struct trial *trial, int program)
{
    uint64_t offset = 0;
    const uint64_t zeros[COST_COUNT] = {0};
    struct links links = {0};
    pthread_t thread;
    int file = open("/proc/self/exe", O_PATH | O_CLOEXEC);

    proc_each_mapping(getpid(), find_own_offset, &offset);
    if (file < 0 || offset == 0) {
        close_fd(&file);
        return -ENOENT;
    }

    const uint64_t offsets[COST_COUNT] = {offset + trial->skip, offset + SITE_SPACING,
                                          offset + 2UL * SITE_SPACING};
    int error = links_attach(&links, &(struct link_request){program, file, getpid(), trial->multi,
                                                            trial->count, offsets, zeros, zeros});
    error = error ?: thread_start(&thread, fire, trial);
    if (!error)
        pthread_join(thread, NULL);
    links_close_later(&links);
    close(file);
    return error;
}

/* Returns a negative errno if nothing could be loaded, and else sets whether the probe worked. */
static int try_probe(struct trial *trial, int *attach_error)
{
    const uint32_t key = 0;
    uint32_t fired = 0;
    int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, "self_test", sizeof key, sizeof fired, 1, NULL);
    int program = map < 0 ? map : load_program(map, trial->multi, 0);
    int error = program < 0 ? program : 0;

    *attach_error = error ?: attach_and_fire(trial, program);
    if (!*attach_error && (bpf_map_lookup_elem(map, &key, &fired) || !fired))
        *attach_error = -ENODATA;
    close_fd(&program);
    close_fd(&map);
    return error;
}

bool features_allow(const char *feature)
{
    const char *refused = getenv("TRACEBPF_NO_FEATURES");

    return !refused || !strstr(refused, feature);
}

/* Recording adds about a fifth of a trap to the bare probe. */
static void set_costs(struct features *features, const struct trial *trial)
{
    for (size_t i = 0; i < COST_COUNT; i++)
        features->costs[i] =
            (uint32_t)earlier(trial->costs[i] + trial->costs[COST_TRAP] / 5, SECOND);
}

void features_time_perf(struct features *features)
{
    struct trial trial = {.multi = false, .count = COST_COUNT};
    int attach_error;

    try_probe(&trial, &attach_error);
    if (!attach_error)
        set_costs(features, &trial);
}

int features_detect(struct features *features)
{
    struct trial trial = {.multi = true, .count = COST_COUNT};
    int attach_error = -EOPNOTSUPP;
    int error = 0;

#ifdef __x86_64__
    trial.skip = features_allow("nop");
    if (trial.skip)
        error = try_probe(&trial, &attach_error);
#endif
    if (!error && (attach_error || !trial.optimised)) {
        trial = (struct trial){.multi = true, .count = COST_COUNT};
        error = try_probe(&trial, &attach_error);
    }
    features->multi = !attach_error && features_allow("multi");
    features->optimised = features->multi && trial.optimised;
    set_costs(features, attach_error ? &(struct trial){.costs = {ASSUMED_COST, ASSUMED_COST,
                                                                 2 * ASSUMED_COST}}
                                     : &trial);
    log_debug("probes: %s%s, about %s a marker", features->multi ? "multi-links" : "perf uprobes",
              features->optimised ? " on optimised nops" : "",
              format_time(features->costs[COST_MARKER]).text);
    return error;
}

/* Sleepable programs are the newest thing that we need. False if no program loads at all. */
static bool lacks_sleepable(void)
{
    int plain = load_program(-1, false, 0), sleepable = load_program(-1, false, BPF_F_SLEEPABLE);
    bool lacks = plain >= 0 && sleepable < 0;

    close_fd(&plain);
    close_fd(&sleepable);
    return lacks;
}

int features_try_perf(void)
{
    struct trial trial = {.multi = false, .count = 1};
    int attach_error;

    try_probe(&trial, &attach_error);
    return attach_error;
}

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
    if (lacks_sleepable())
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
