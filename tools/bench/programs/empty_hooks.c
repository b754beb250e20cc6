/* Runs an empty BPF program at each context switch and wake-up, until its input is closed. */
#include <bpf/bpf.h>
#include <err.h>
#include <stdio.h>

int main(void)
{
    const struct bpf_insn code[] = {{BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
                                    {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}};
    int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, "empty", "Dual MIT/GPL", code,
                                sizeof code / sizeof *code, NULL);

    if (program < 0 || bpf_raw_tracepoint_open("sched_switch", program) < 0 ||
        bpf_raw_tracepoint_open("sched_waking", program) < 0)
        err(1, "cannot attach");
    puts("attached both");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}
