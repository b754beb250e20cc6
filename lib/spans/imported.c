/* Takes back the times that --sched gave a span, from the arguments of an imported one. */
#include "lib/spans/state.h"

static struct argument **find(struct frame *frame, const char *key)
{
    struct argument **slot = &frame->arguments;

    while (*slot && !text_equal((*slot)->key, text_of(key)))
        slot = &(*slot)->next;
    return *slot && (*slot)->type == VALUE_INT && (*slot)->integer >= 0 ? slot : NULL;
}

/* For the top span. They count only if all are there, and fit its length but for nudges. */
bool imported_times(struct builder *builder, struct thread *thread, struct sched_times *times)
{
    static const char *const keys[] = SCHED_KEYS;
    struct frame *frame = thread_top(thread);
    uint64_t duration = thread->clock - frame->fired;
    uint64_t values[COUNT_OF(keys)];

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct argument **slot = find(frame, keys[i]);

        if (!slot)
            return false;
        values[i] = earlier((uint64_t)(*slot)->integer, INT64_MAX / 2);
    }
    struct argument **unknown = find(frame, UNKNOWN_KEY);
    struct sched_times found = {values[0], values[1], values[2], values[3],
                                unknown ? earlier((uint64_t)(*unknown)->integer, INT64_MAX / 2)
                                        : 0};
    uint64_t sum = found.cpu + found.runnable + found.blocked + found.unknown;
    if (later(sum, duration) - earlier(sum, duration) > LEAD_IN)
        return false;
    *times = times_within(duration, found);
    if (unknown)
        frame_remove_argument(builder, thread->process, unknown);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        frame_remove_argument(builder, thread->process, find(frame, keys[i]));
    builder->totals.has_sched = true;
    return true;
}
