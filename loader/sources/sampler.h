/* --profile: a clock event on each CPU, which runs the BPF program that takes a sample. */
#pragma once

#include "lib/stream/source.h"
#include "loader/bpf/program.h"

#define DEFAULT_SAMPLE_RATE 307 /* a prime, so that it keeps step with no periodic work */

/* Starts zeroed. */
struct sampler {
    const struct program *program; /* NULL unless it runs */
    struct links events;
    uint64_t cpu_changes, losses_reported;
};

/* Returns 0 or a negative errno. */
int sampler_start(struct sampler *sampler, const struct program *program);
/* Follows CPUs that come online, and adds an event for any samples that were lost. */
void sampler_poll(struct sampler *sampler, struct batch *batch);
void sampler_stop(struct sampler *sampler);
/* The cause of an error of sampler_start(), and its remedy. */
const char *sampler_diagnose(int error);
