/* A span's measurements: from the readings at its begin and end, or from an imported file. */
#include "lib/spans/parts.h"

void measurements_fit_times(struct measurements *measured, uint64_t duration,
                            struct sched_sums sums, uint64_t unknown)
{
    /* In order of how far each is to be trusted. */
    uint64_t cpu = earlier(sums.cpu, duration);
    uint64_t blocked = earlier(sums.blocked, duration - cpu);

    unknown = earlier(unknown, duration - cpu - blocked);
    measurements_set(measured, MEASUREMENT_CPU, cpu);
    measurements_set(measured, MEASUREMENT_RUNNABLE, duration - cpu - blocked - unknown);
    measurements_set(measured, MEASUREMENT_BLOCKED, blocked);
    measurements_set(measured, MEASUREMENT_SWITCHES, sums.switches);
    measurements_set(measured, MEASUREMENT_UNKNOWN, unknown);
}

/* The measurements in both readings; none if one fell, as it can while a thread exits. */
static uint32_t find_deltas(const struct measurements *begin, const struct measurements *end)
{
    uint32_t both = measurements_known(begin) & end->known;

    EACH_MEASUREMENT (both, which) {
        if (!measurement_types[which].is_gauge && end->values[which] < begin->values[which])
            return 0;
    }
    return both;
}

/* An argument of the program's own keeps its key. */
static void prepend(struct span *span, struct argument *argument, struct text key, uint64_t value)
{
    for (const struct argument *own = span->arguments; own; own = own->next) {
        if (text_equal(own->key, key))
            return;
    }
    *argument = integer_argument(key, value);
    argument->next = (struct argument *)span->arguments;
    span->arguments = argument;
}

void measurements_subtract(struct span *span, struct measurements *measured,
                           struct argument storage[MEASUREMENT_COUNT])
{
    const struct measurements *begin = span->read_at_begin, *end = span->read_at_end;
    uint32_t deltas = find_deltas(begin, end);

    for (enum measurement which = MEASUREMENT_COUNT; which--;) {
        const struct measurement_type *type = &measurement_types[which];

        if (!((type->is_gauge ? end->known : deltas) >> which & 1))
            continue;

        uint64_t value = end->values[which] - (type->is_gauge ? 0 : begin->values[which]);
        if (type->is_of_process)
            prepend(span, &storage[which], text_of(type->key), value);
        else
            measurements_set(measured, which, value);
    }
}

void measurements_plot(struct process *process, const struct event *event)
{
    const struct measurements *readings = event->edge.readings;

    EACH_MEASUREMENT (readings->known, which) {
        /* They only rise, so a lower reading is an older one from another thread. */
        if (!measurement_types[which].is_of_process ||
            readings->values[which] <= process->plotted[which])
            continue;

        struct argument value = integer_argument(TEXT("value"), readings->values[which]);
        struct point point = {.name = text_of(measurement_types[which].key),
                              .group = OWN_GROUP,
                              .arguments = &value,
                              .time = event->time,
                              .pid = process->pid,
                              .tid = process->pid};
        process->plotted[which] = readings->values[which];
        EMIT(process->builder, counter, &point);
    }
}

static struct argument **find_argument(struct frame *frame, enum measurement which)
{
    return arguments_find_link(&frame->arguments, text_of(measurement_types[which].key));
}

/* They count only if all the scheduler's are there, and fit the span's length but for nudges. */
static void import_measured(struct process *process, struct frame *frame, uint64_t duration,
                            struct measurements *measured)
{
    struct measurements found = {.known = 1U << MEASUREMENT_UNKNOWN};
    const uint64_t *values = found.values;
    uint32_t present = 0;

    if (!*find_argument(frame, MEASUREMENT_CPU))
        return;
    EACH_MEASUREMENT (~0U, which) {
        const struct argument *argument = *find_argument(frame, which);

        if (measurement_types[which].is_of_process || !argument ||
            argument->value.type != VALUE_INT || argument->value.integer < 0)
            continue;
        measurements_set(&found, which, earlier((uint64_t)argument->value.integer, INT64_MAX / 2));
        present |= 1U << which;
    }

    uint64_t sum = values[MEASUREMENT_CPU] + values[MEASUREMENT_RUNNABLE] +
                   values[MEASUREMENT_BLOCKED] + values[MEASUREMENT_UNKNOWN];
    /* An async span has only the times in which threads worked for it. */
    duration = frame->is_async ? sum : duration;
    if (~found.known & SCHED_MEASUREMENTS ||
        later(sum, duration) - earlier(sum, duration) > LEAD_IN)
        return;
    *measured = found;
    measurements_fit_times(measured, duration,
                           (struct sched_sums){values[MEASUREMENT_CPU], values[MEASUREMENT_BLOCKED],
                                               values[MEASUREMENT_SWITCHES]},
                           values[MEASUREMENT_UNKNOWN]);
    EACH_MEASUREMENT (present, which)
        argument_remove(process, find_argument(frame, which));
    process->builder->totals->measured |= SCHED_MEASUREMENTS;
}

void measurements_import(struct process *process, struct frame *frame, struct span *span,
                         struct measurements *measured)
{
    struct argument **link = arguments_find_link(&frame->arguments, LOCATION_KEY);

    if (*link && (*link)->value.type == VALUE_STRING && (*link)->value.string.size &&
        (*link)->value.string.size <= NAME_MAX_BYTES &&
        (frame->site = site_at(process->builder, (*link)->value.string)))
        argument_remove(process, link);
    link = arguments_find_link(&frame->arguments, OVERHEAD_KEY);
    if (*link && (*link)->value.type == VALUE_INT && (*link)->value.integer > 0) {
        span->overhead = earlier((uint64_t)(*link)->value.integer, span->duration);
        argument_remove(process, link);
    }
    if (span->incomplete != NO_BEGIN)
        import_measured(process, frame, span->duration, measured);
}
