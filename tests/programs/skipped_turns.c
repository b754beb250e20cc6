/*
 * Usage: skipped_turns NAME
 * Tells when the kernel skips sched_switch, with no help from the tracer. If a task of that name
 * leaves a CPU that it was not seen to get, its turn lay between that switch and the one before.
 * For each line of input, prints a line with the new pairs of such times.
 * Only the first seven bytes of a name count.
 */
#include <err.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_TURNS 4096

#define INSN(code, to, from, offset, value) ((struct bpf_insn){code, to, from, offset, value})
#define MOVE(to, from) INSN(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0)
#define SET(to, value) INSN(BPF_ALU64 | BPF_MOV, to, 0, 0, value)
#define ADD(to, value) INSN(BPF_ALU64 | BPF_ADD, to, 0, 0, value)
#define STACK(to, offset) MOVE(to, 10), ADD(to, offset)
#define LOAD(to, from, offset) INSN(BPF_LDX | BPF_MEM | BPF_DW, to, from, offset, 0)
#define STORE(to, offset, from) INSN(BPF_STX | BPF_MEM | BPF_DW, to, from, offset, 0)
#define SET_WIDE(to, kind, value) \
    INSN(BPF_DW | BPF_LD, to, kind, 0, (int32_t)(value)), INSN(0, 0, 0, 0, (uint64_t)(value) >> 32)
#define CALL(helper) INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define EXIT INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)
#define EXIT_UNLESS(test, left, right) \
    INSN(BPF_JMP | (test) | BPF_X, left, right, 2, 0), SET(0, 0), EXIT

static int bpf(enum bpf_cmd command, union bpf_attr *request)
{
    long result = syscall(SYS_bpf, command, request, sizeof *request);

    if (result < 0)
        err(1, "bpf command %d", command);
    return (int)result;
}

/* Each value is two words. */
static int make_map(enum bpf_map_type type, uint32_t key_size, uint32_t entries)
{
    static union bpf_attr request = {.value_size = 2 * sizeof(uint64_t)};

    request.map_type = type;
    request.key_size = key_size;
    request.max_entries = entries;
    return bpf(BPF_MAP_CREATE, &request);
}

/* The tracepoint's arguments 1 and 2 are the tasks that leave and arrive. */
static int load_program(uint64_t name, int turns)
{
    int last = make_map(BPF_MAP_TYPE_PERCPU_ARRAY, sizeof(uint32_t), 1);
    // clang-format off
    const struct bpf_insn code[] = {
        /* r6 = leaving; r7 = arriving; r9 = now */
        LOAD(6, 1, 8), LOAD(7, 1, 16), CALL(ktime_get_ns), MOVE(9, 0),
        /* r0 = &last[this CPU] */
        SET(0, 0), STORE(10, -8, 0), SET_WIDE(1, BPF_PSEUDO_MAP_FD, last), STACK(2, -8),
        CALL(map_lookup_elem), INSN(BPF_JMP | BPF_JNE, 0, 0, 1, 0), EXIT,
        /* r8 = r0->task; turn = {r0->time, now}; *r0 = {arriving, now} */
        LOAD(8, 0, 0), LOAD(1, 0, 8), STORE(10, -24, 1), STORE(10, -16, 9),
        STORE(0, 0, 7), STORE(0, 8, 9),
        /* if (r8 == NULL || r8 == leaving) return */
        SET(1, 0), EXIT_UNLESS(BPF_JNE, 8, 1), EXIT_UNLESS(BPF_JNE, 8, 6),
        /* if (the name of the leaving task != name) return */
        STACK(1, -8), SET(2, 8), CALL(get_current_comm),
        LOAD(1, 10, -8), SET_WIDE(2, 0, name), EXIT_UNLESS(BPF_JEQ, 1, 2),
        /* push(turns, &turn) */
        SET_WIDE(1, BPF_PSEUDO_MAP_FD, turns), STACK(2, -24), SET(3, 0), CALL(map_push_elem), EXIT,
    };
    // clang-format on
    static union bpf_attr request = {.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT};

    request.insns = (uintptr_t)code;
    request.insn_cnt = sizeof code / sizeof *code;
    request.license = (uintptr_t) "Dual MIT/GPL";
    return bpf(BPF_PROG_LOAD, &request);
}

int main(int argc, char **argv)
{
    static union bpf_attr attach;
    static union bpf_attr pop;
    static unsigned long long turn[2];
    uint64_t name = 0;

    if (argc != 2)
        errx(2, "usage: skipped_turns NAME");
    memcpy(&name, argv[1], strnlen(argv[1], sizeof name - 1));
    pop.map_fd = make_map(BPF_MAP_TYPE_QUEUE, 0, MAX_TURNS);
    pop.value = (uintptr_t)turn;
    attach.raw_tracepoint.name = (uintptr_t) "sched_switch";
    attach.raw_tracepoint.prog_fd = load_program(name, (int)pop.map_fd);
    bpf(BPF_RAW_TRACEPOINT_OPEN, &attach);
    while (getchar() != EOF) {
        while (syscall(SYS_bpf, BPF_MAP_LOOKUP_AND_DELETE_ELEM, &pop, sizeof pop) == 0)
            printf("%llu-%llu ", turn[0], turn[1]);
        puts("");
        fflush(stdout);
    }
    return 0;
}
