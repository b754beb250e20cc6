/* Preloaded into the tracer: for 0.3 s, BPF seems to find the tracer's mappings locked. */
#include "bpf/record.h"

#include <bpf/bpf.h>
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int bpf_prog_test_run_opts(int prog_fd, struct bpf_test_run_opts *opts)
{
    static double until;
    int (*real)(int, struct bpf_test_run_opts *) = dlsym(RTLD_NEXT, "bpf_prog_test_run_opts");

    if (!opts->ctx_in || *(const __u64 *)opts->ctx_in != CONTROL_INODES)
        return real(prog_fd, opts);
    if (until == 0) {
        until = now() + 0.3;
        fputs("contended\n", stderr);
    }
    if (now() > until)
        return real(prog_fd, opts);
    opts->retval = 1;
    return 0;
}
