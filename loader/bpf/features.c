#include "loader/bpf/features.h"

#include "lib/base/units.h"
#include "loader/bpf/link.h"
#include "loader/os/log.h"
#include "loader/os/proc.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROUNDS 4
#define CALLS 32
#define ASSUMED_COST 1200
#define UNOPTIMISED_BYTES "\x66\xcc" /* the nop itself, and a breakpoint */

/* A site like those of tracebpf.h, but with no note, so that no other tracer attaches to it. */
FROM_ASSEMBLY void self_test_site(void);
__asm__(".pushsection .text\n.balign 16\n.type self_test_site, %function\nself_test_site:\n"
#ifdef __x86_64__
        ".byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\n"
#else
        "nop\n"
#endif
        "ret\n.popsection\n");

struct trial {
    bool multi;
    unsigned skip; /* 1 to attach to the long nop */
    uint64_t cost;
    bool optimised;
};

static void find_own_offset(void *offset, const struct mapping *mapping)
{
    uintptr_t address = (uintptr_t)self_test_site;

    if (address >= mapping->start && address < mapping->end)
        *(uint64_t *)offset = address - mapping->start + mapping->offset;
}

/* The program stores 1 in the map. */
static int load_program(int map, bool multi)
{
    const struct bpf_insn code[] = {
        {BPF_LD | BPF_DW | BPF_IMM, BPF_REG_1, BPF_PSEUDO_MAP_VALUE, 0, map},
        {0, 0, 0, 0, 0},
        {BPF_ST | BPF_MEM | BPF_W, BPF_REG_1, 0, 0, 1},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    LIBBPF_OPTS(bpf_prog_load_opts, options,
                .expected_attach_type = multi ? ATTACH_UPROBE_MULTI : 0);

    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, "self_test", "Dual MIT/GPL", code, COUNT_OF(code),
                         &options);
}

/* Runs in a second thread, which the PID filter of the first multi-links (6.6 to 6.9) missed. */
static void *fire(void *argument)
{
    struct trial *trial = argument;

    trial->cost = UINT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t begin = clock_now();

        for (int call = 0; call < CALLS; call++)
            self_test_site();
        uint64_t cost = (clock_now() - begin) / CALLS;
        trial->cost = cost < trial->cost ? cost : trial->cost;
    }
    char first = ((const volatile char *)self_test_site)[trial->skip];
    trial->optimised = trial->skip && !strchr(UNOPTIMISED_BYTES, first);
    return NULL;
}

static int attach_and_fire(struct trial *trial, int program)
{
    uint64_t offset = 0;
    const uint64_t zero = 0;
    struct links links = {0};
    pthread_t thread;
    int file = open("/proc/self/exe", O_PATH | O_CLOEXEC);

    proc_each_mapping(getpid(), find_own_offset, &offset);
    if (file < 0 || offset == 0) {
        close_fd(&file);
        return -ENOENT;
    }
    offset += trial->skip;
    int error = links_attach(&links, &(struct link_request){program, file, getpid(), trial->multi,
                                                            1, &offset, &zero, &zero});
    if (!error)
        error = thread_start(&thread, fire, trial);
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
    int program = map < 0 ? map : load_program(map, trial->multi);
    int error = program < 0 ? program : 0;

    *attach_error = error ? error : attach_and_fire(trial, program);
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

int features_detect(struct features *features)
{
    struct trial trial = {.multi = true};
    int attach_error = -EOPNOTSUPP;
    int error = 0;

#ifdef __x86_64__
    trial.skip = features_allow("nop");
    if (trial.skip)
        error = try_probe(&trial, &attach_error);
#endif
    if (!error && (attach_error || !trial.optimised)) {
        trial = (struct trial){.multi = true};
        error = try_probe(&trial, &attach_error);
    }
    features->multi = !attach_error && features_allow("multi");
    features->optimised = features->multi && trial.optimised;
    /* Recording adds about a fifth to the bare probe. */
    features->marker_cost = attach_error ? ASSUMED_COST : trial.cost * 6 / 5;
    log_debug("probes: %s%s, about %s a marker", features->multi ? "multi-links" : "perf uprobes",
              features->optimised ? " on optimised nops" : "",
              format_time(features->marker_cost).text);
    return error;
}

static bool loads_with(uint32_t flags)
{
    const struct bpf_insn code[] = {
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = flags);
    int program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, "self_test", "Dual MIT/GPL", code,
                                COUNT_OF(code), &options);
    bool loaded = program >= 0;

    close_fd(&program);
    return loaded;
}

/* They are the newest thing that the BPF object needs. */
bool features_lack_sleepable(void)
{
    return loads_with(0) && !loads_with(BPF_F_SLEEPABLE);
}

int features_try_perf(void)
{
    struct trial trial = {.multi = false};
    int attach_error;

    try_probe(&trial, &attach_error);
    return attach_error;
}
