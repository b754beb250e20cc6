/*
 * Usage: ring_lock MILLISECONDS THREADS. One or two threads, each on a CPU of its own, do nothing
 * but take space in a BPF ring and give it up. The lock is held only inside the first of those, so
 * the time for each record is an upper bound on that, with two threads also on handing it over.
 */
#include "workload.h"

#include <bpf/bpf.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#define RING_SIZE (32 << 20)
#define RECORD_SIZE 56
#define RECORDS_A_RUN 1000

static int program;
static uint64_t deadline;
static _Atomic uint64_t *consumer, *producer;

static int load(int ring)
{
    /* clang-format off */
    const struct bpf_insn code[] = {
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_6, 0, 0, RECORDS_A_RUN},
        {BPF_LD | BPF_DW | BPF_IMM, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, ring}, {0},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, RECORD_SIZE},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_3, 0, 0, 0},
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_ringbuf_reserve},
        {BPF_JMP | BPF_JEQ | BPF_K, BPF_REG_0, 0, 5, 0},
        {BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_1, BPF_REG_0, 0, 0},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, BPF_RB_NO_WAKEUP},
        {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_ringbuf_discard},
        {BPF_ALU64 | BPF_SUB | BPF_K, BPF_REG_6, 0, 0, 1},
        {BPF_JMP | BPF_JNE | BPF_K, BPF_REG_6, 0, -11, 0},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}};
    /* clang-format on */

    return bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, "ring_lock", "Dual MIT/GPL", code,
                         sizeof code / sizeof *code, NULL);
}

static void pin_to_nth_cpu(uintptr_t place)
{
    cpu_set_t allowed, chosen;

    sched_getaffinity(getppid(), sizeof allowed, &allowed);
    CPU_ZERO(&chosen);
    for (int cpu = 0; cpu < CPU_SETSIZE && !CPU_COUNT(&chosen); cpu++) {
        if (CPU_ISSET(cpu, &allowed) && place-- == 0)
            CPU_SET(cpu, &chosen);
    }
    if (sched_setaffinity(0, sizeof chosen, &chosen))
        err(1, "cannot have a CPU for each thread");
}

static void *reserve(void *place)
{
    pin_to_nth_cpu((uintptr_t)place);
    while (now() < deadline) {
        LIBBPF_OPTS(bpf_test_run_opts, options);

        if (bpf_prog_test_run_opts(program, &options))
            err(1, "cannot run the program");
        *consumer = *producer;
    }
    return NULL;
}

int main(int argc, char **argv)
{
    uint64_t length = number_argument(argc, argv, 1) * (SECOND / 1000);
    int has_two = number_argument(argc, argv, 2) > 1;
    int ring = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "ring", 0, 0, RING_SIZE, NULL);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    pthread_t other = 0;

    program = load(ring);
    consumer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
    producer = mmap(NULL, page, PROT_READ, MAP_SHARED, ring, (off_t)page);
    if (program < 0 || consumer == MAP_FAILED || producer == MAP_FAILED)
        err(1, "cannot make the ring");
    await_go();

    uint64_t begin = now();
    deadline = begin + length;
    if (has_two && pthread_create(&other, NULL, reserve, (void *)1))
        errx(1, "cannot start a thread");
    reserve(NULL);
    if (has_two)
        pthread_join(other, NULL);
    return report_done(*producer / (BPF_RINGBUF_HDR_SZ + RECORD_SIZE), now() - begin);
}
