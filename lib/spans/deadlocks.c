/* --stacks: the threads that have been seen in a cycle of lock waits. */
#include "lib/spans/parts.h"

#include <stdlib.h>

/* Its strings are in one allocation, which starts with the name. */
static bool keep(struct deadlocked *thread, const struct deadlock_event *event)
{
    char *cursor = malloc(event->name.size + event->lock.size + event->frames.size + 1);

    if (!cursor)
        return false;
    thread->last = *event;
    thread->last.name = text_copy(&cursor, event->name.data ? event->name : TEXT(""));
    thread->last.lock = text_copy(&cursor, event->lock);
    thread->last.frames = text_copy(&cursor, event->frames);
    return true;
}

void deadlocks_add(struct builder *builder, const struct event *event)
{
    struct deadlocks *deadlocks = &builder->deadlocks;
    const struct deadlock_event *seen = &event->deadlock;
    struct deadlocked *thread = deadlocks->threads, *end = thread + deadlocks->count;

    if (!in_range(builder, seen->since, event->time))
        return;
    for (; thread < end; thread++) {
        if (thread->last.tid == seen->tid && thread->last.holder_tid == seen->holder_tid &&
            text_equal(thread->last.lock, seen->lock)) {
            thread->last_seen = later(thread->last_seen, event->time);
            return;
        }
    }
    if (deadlocks->count == MAX_DEADLOCKED || !keep(thread, seen))
        return;
    deadlocks->count++;
    thread->first_seen = thread->last_seen = event->time;
    EMIT(builder, deadlock, thread);
}

const struct deadlocks *builder_deadlocks(const struct builder *builder)
{
    return &builder->deadlocks;
}

void deadlocks_clear(struct deadlocks *deadlocks)
{
    while (deadlocks->count)
        free((char *)deadlocks->threads[--deadlocks->count].last.name.data);
}

void deadlocks_copy(struct deadlocks *copy, const struct deadlocks *deadlocks)
{
    deadlocks_clear(copy);
    for (size_t i = 0; i < deadlocks->count; i++) {
        copy->threads[copy->count] = deadlocks->threads[i];
        copy->count += keep(&copy->threads[copy->count], &deadlocks->threads[i].last);
    }
}
