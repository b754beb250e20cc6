/* Why tracing cannot work on this machine. Each check gives a cause and its remedy, or NULL. */
#ifndef LOADER_BPF_DIAGNOSIS_H
#define LOADER_BPF_DIAGNOSIS_H

const char *diagnose_capabilities(void);
const char *diagnose_btf(void);
const char *diagnose_lockdown(void);
const char *diagnose_paranoid(void);
const char *diagnose_bpf(void);

/* The likeliest explanation for a negative errno from BPF or perf; never NULL. */
const char *diagnose(int error);

#endif
