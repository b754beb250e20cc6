/* Keeps the CPUs of the inputs apart, and one's lost scheduler records from voiding another's. */
#include "lib/stream/merge_state.h"

/* Round, so that the real number can be read off: 500 for two inputs, 10 for a hundred. */
static uint32_t cpu_step(const struct merge *merge)
{
    uint32_t step = 1000 / (uint32_t)merge->count;

    return step - step % (step >= 100 ? 100 : 10);
}

/* One past its input's range takes the highest that is free. Returns MERGED_CPUS if none is. */
static uint32_t merged_cpu(struct input *input, uint32_t cpu)
{
    bool *taken = input->merge->cpu_taken;
    uint32_t step = cpu_step(input->merge);

    if (cpu >= MERGED_CPUS)
        return MERGED_CPUS;
    if (input->cpus[cpu])
        return input->cpus[cpu] - 1U;
    uint32_t merged = input->index * step + cpu;
    if (cpu >= step || taken[merged]) {
        const bool *vacant = memrchr(taken, false, MERGED_CPUS);

        merged = vacant ? (uint32_t)(vacant - taken) : MERGED_CPUS;
    }
    if (merged < MERGED_CPUS)
        taken[merged] = true;
    input->cpus[cpu] = (uint16_t)(merged + 1);
    return merged;
}

static bool has_cpu(const struct event *event)
{
    return event->kind == EVENT_OFF_CPU || event->kind == EVENT_ON_CPU ||
           event->kind == EVENT_WAKE || event->kind == EVENT_CARRIED_TURN ||
           (event->kind == EVENT_THREAD && event->hint == HINT_SCHEDULED);
}

void sched_translate(struct input *input, struct event *event)
{
    if (has_cpu(event))
        event->cpu = merged_cpu(input, event->cpu);
    if (event->kind != EVENT_SWITCH_GAP || event->thread)
        return;
    /* Only its count goes on. Each thread hears of it just before its next event. */
    if (event->until > input->switches_lost_at)
        input->switches_lost_at = event->until;
    event->until = 0;
}

void sched_tell_loss(const struct input *input, uint32_t thread, uint64_t *told)
{
    if (*told == input->switches_lost_at)
        return;
    *told = input->switches_lost_at;
    builder_add(
        input->merge->builder,
        &(struct event){.kind = EVENT_SWITCH_GAP, .thread = thread, .time = *told, .until = *told});
}
