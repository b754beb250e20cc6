// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The BPF object that the loader embeds: one file for each job, each of which may use those above
 * it. They are compiled as one unit, so that the build needs no BPF linker, and clang can inline
 * across them.
 */
/* NOLINTBEGIN(bugprone-suspicious-include) */
/* clang-format off */
#include "bpf/fast.bpf.c"
#include "bpf/selection.bpf.c"
#include "bpf/lifecycle.bpf.c"
#include "bpf/markers.bpf.c"
#include "bpf/usdt.bpf.c"
#include "bpf/sched.bpf.c"
#include "bpf/tick.bpf.c"
#include "bpf/profile.bpf.c"
#include "bpf/scan.bpf.c"
/* clang-format on */
/* NOLINTEND(bugprone-suspicious-include) */

char LICENSE[] SEC("license") = "Dual MIT/GPL";
