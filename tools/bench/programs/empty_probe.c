/*
 * Usage: empty_probe PID [count]
 * Attaches an empty BPF program to a process's markers as the tracer would, until its input is
 * closed. With `count` the program counts instead, which shows that these sites do fire.
 */
#include "lib/base/units.h"
#include "loader/bpf/features.h"
#include "loader/bpf/link.h"
#include "loader/probes/probes.h"

#include <bpf/bpf.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETURN_LENGTH 2

static int check(int result, const char *step)
{
    if (result < 0)
        errx(1, "cannot %s: %s", step, strerror(-result));
    return result;
}

static int load_program(int map, bool multi, bool counting)
{
    const struct bpf_insn code[] = {
        {BPF_LD | BPF_DW | BPF_IMM, BPF_REG_1, BPF_PSEUDO_MAP_VALUE, 0, map},
        {0, 0, 0, 0, 0},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 1},
        {BPF_STX | BPF_ATOMIC | BPF_DW, BPF_REG_1, BPF_REG_0, 0, BPF_ADD},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    size_t length = counting ? COUNT_OF(code) : RETURN_LENGTH;
    LIBBPF_OPTS(bpf_prog_load_opts, options,
                .expected_attach_type = multi ? ATTACH_UPROBE_MULTI : 0);

    return bpf_prog_load(BPF_PROG_TYPE_KPROBE, "empty", "Dual MIT/GPL",
                         code + COUNT_OF(code) - length, length, &options);
}

static int attach(struct links *links, int program, pid_t pid, const struct features *features)
{
    uint64_t offsets[PROBE_COUNT], semaphores[PROBE_COUNT], cookies[PROBE_COUNT] = {0};
    struct probes probes = {0};
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        err(1, "%s", path);
    probes_read(&probes, file, &(struct rules){0}, 0);
    if (probes.count != PROBE_COUNT)
        errx(1, "%s does not have just the sites of tracebpf.h", path);
    for (size_t i = 0; i < PROBE_FAST; i++) {
        offsets[i] = probes.sites[i].offset + (probes.sites[i].long_nop && features->optimised);
        semaphores[i] = probes.sites[i].semaphore;
    }
    probes_free(&probes);
    return links_attach(links, &(struct link_request){program, file, pid, features->multi,
                                                      PROBE_FAST, offsets, semaphores, cookies});
}

int main(int argc, char **argv)
{
    const uint32_t key = 0;
    uint64_t count = 0;
    struct features features;
    struct links links = {0};
    pid_t pid = argc > 1 ? (pid_t)strtol(argv[1], NULL, 10) : 0;

    if (pid <= 0)
        errx(2, "usage: empty_probe PID [count]");
    check(features_detect(&features), "use BPF");
    int map = check(bpf_map_create(BPF_MAP_TYPE_ARRAY, "count", sizeof key, sizeof count, 1, NULL),
                    "create a map");
    int program = check(load_program(map, features.multi, argc > 2), "load the program");
    check(attach(&links, program, pid, &features), "attach");
    printf("attached %s%s\n", features.multi ? "multi-link" : "perf uprobes",
           features.optimised ? ", long nop" : "");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    links_close(&links);
    check(bpf_map_lookup_elem(map, &key, &count), "read the count");
    printf("counted %" PRIu64 "\n", count);
    return 0;
}
