#include "loader/sources/sampler.h"

#include "loader/os/log.h"
#include "loader/os/system.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An event for each thread would have to be switched with it, which costs more than its samples. */
static int sample_cpu(struct sampler *sampler, int cpu)
{
    struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                         .size = sizeof attributes,
                                         .config = PERF_COUNT_SW_CPU_CLOCK,
                                         .sample_period = sampler->program->settings.sample_period,
                                         .exclude_idle = 1};
    int fd = (int)syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);

    if (fd < 0)
        return errno == ENODEV ? 0 : -errno; /* That CPU is offline. */

    int error = links_add(&sampler->events, fd);
    return error ?: ioctl(fd, PERF_EVENT_IOC_SET_BPF, sampler->program->on_sample) ? -errno : 0;
}

static int sample_cpus(struct sampler *sampler)
{
    int error = 0;

    sampler->cpu_changes = sampler->program->shared->cpu_changes;
    for (int cpu = 0; !error && cpu < libbpf_num_possible_cpus(); cpu++)
        error = sample_cpu(sampler, cpu);
    return error;
}

int sampler_start(struct sampler *sampler, const struct program *program)
{
    sampler->program = program;

    int error = sample_cpus(sampler);
    if (error)
        sampler_stop(sampler);
    return error;
}

void sampler_poll(struct sampler *sampler, struct batch *batch)
{
    if (!sampler->program)
        return;

    const volatile struct shared *shared = sampler->program->shared;
    uint64_t lost = shared->samples_lost - sampler->losses_reported;
    if (lost)
        batch_add(batch, &EVENT(EVENT_SAMPLE, 0, earlier(clock_now(), shared->until),
                                .sample.lost = lost));
    sampler->losses_reported += lost;
    if (shared->cpu_changes == sampler->cpu_changes)
        return;
    /* An event dies when its CPU goes offline. */
    links_close(&sampler->events);

    int error = sample_cpus(sampler);
    if (error)
        log_warn("some CPUs are no longer sampled: %s", sampler_diagnose(error));
}

void sampler_stop(struct sampler *sampler)
{
    links_close(&sampler->events);
    sampler->program = NULL;
}

const char *sampler_diagnose(int error)
{
    bool is_refused = error == -EPERM || error == -EACCES;

    if (error == -ENOSYS || error == -ENOENT)
        return "this kernel has no perf events; use one with CONFIG_PERF_EVENTS";
    if (is_refused && !diagnose_paranoid() && !diagnose_lockdown())
        return "perf events are not allowed; let perf_event_open through the seccomp filter or "
               "security module, as `docker run --cap-add PERFMON` does";
    return diagnose(error);
}
