// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The BPF object that the loader embeds. */
#include "bpf/foreign.h"
#include "bpf/lifecycle.h"
#include "bpf/markers.h"
#include "bpf/sched.h"
#include "bpf/tick.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
