/* A release precedes, in the ring, the wait that it ends, and any other that it was a part of. */
#include "loader/sources/stacks/parts.h"

#include "lib/base/units.h"
#include "loader/sources/records.h"

#include <stdlib.h>

#define KEPT_RELEASES 16 /* of one lock */
#define MAX_BYTES (4 * MIB)

struct release {
    uint64_t time, held_since;
    struct task_identity task;
    uint32_t own_tid;
    char *frames;
};

struct released_lock {
    struct table_node node;
    uint64_t lock;
    size_t count;
    struct release last[KEPT_RELEASES]; /* a ring */
};

static void clear_release(struct releases *releases, struct release *release)
{
    releases->bytes -= text_of(release->frames).size;
    free(release->frames);
}

static void drop_lock(struct releases *releases, struct released_lock *lock)
{
    for (size_t i = 0; i < KEPT_RELEASES; i++)
        clear_release(releases, &lock->last[i]);
    releases->bytes -= sizeof *lock;
    free(lock);
}

static void drop_oldest(struct releases *releases)
{
    struct released_lock *lock = table_oldest(&releases->by_lock);

    table_remove(&releases->by_lock, lock);
    drop_lock(releases, lock);
}

void releases_add(struct releases *releases, const struct stack_record *stack, struct text frames)
{
    while (releases->bytes > MAX_BYTES)
        drop_oldest(releases);

    struct released_lock *lock = table_find(&releases->by_lock, &stack->lock, sizeof stack->lock);
    if (lock)
        table_remove(&releases->by_lock, lock);
    else if ((lock = calloc(1, sizeof *lock)))
        releases->bytes += sizeof *lock;
    else
        return;

    struct release *release = &lock->last[lock->count++ % KEPT_RELEASES];
    clear_release(releases, release);
    *release = (struct release){stack->time, stack->held_since, stack->task, stack->own_tid,
                                strndup(frames.data, frames.size)};
    releases->bytes += text_of(release->frames).size;
    lock->lock = stack->lock;
    if (!table_add(&releases->by_lock, lock, &lock->lock, sizeof lock->lock))
        drop_lock(releases, lock);
}

void releases_free(struct releases *releases)
{
    while (table_count(&releases->by_lock))
        drop_oldest(releases);
}

/* Those during the wait, in order. Returns how many. */
static size_t list_releases(const struct releases *releases, const struct stack_record *wait,
                            const struct release *list[KEPT_RELEASES])
{
    const struct released_lock *lock =
        wait->lock ? table_find(&releases->by_lock, &wait->lock, sizeof wait->lock) : NULL;
    size_t count = 0;

    for (size_t i = 0; lock && i < KEPT_RELEASES; i++) {
        const struct release *release = &lock->last[(lock->count + i) % KEPT_RELEASES];

        if (release->time > wait->time && release->time <= wait->woken)
            list[count++] = release;
    }
    return count;
}

static void add_hold(struct batch *batch, const struct stack_record *wait,
                     const struct task_identity *holder, struct hold_event hold)
{
    hold.holder = decode_identity(holder);
    hold.waiter_pid = wait->task.pid;
    batch_add_copy(batch, &EVENT(EVENT_HOLD, wait->thread, wait->time, .hold = hold));
}

/* Returns until when the wait is accounted for. */
static uint64_t add_releasers(struct batch *batch, const struct stack_record *wait,
                              const struct blocker *blocker, const struct release *const *list,
                              size_t count)
{
    uint64_t reached = wait->time;

    for (size_t i = 0; i < count; i++) {
        const struct release *release = list[i];
        uint64_t from = later(reached, release->held_since);
        /* An earlier release was missed, as that of a waiter in another process can be. */
        bool is_doubtful =
            from == wait->time && blocker->owner && blocker->owner != release->own_tid;

        if (from < release->time && !is_doubtful)
            add_hold(batch, wait, &release->task,
                     (struct hold_event){.frames = text_of(release->frames),
                                         .from = from,
                                         .until = release->time,
                                         .is_lock = true,
                                         .is_last_reader = blocker->has_readers});
        reached = later(reached, release->time);
    }
    return reached;
}

void holders_add(struct batch *batch, const struct releases *releases,
                 const struct stack_record *wait, const struct blocker *blocker,
                 const struct task_identity *owner)
{
    const struct release *list[KEPT_RELEASES];
    size_t count = blocker->is_interrupted ? 0 : list_releases(releases, wait, list);
    struct hold_event hold = {
        .from = wait->time, .until = wait->woken, .is_lock = blocker->is_lock};

    if (blocker->is_lock) {
        hold.from = add_releasers(batch, wait, blocker, list, count);
        if (owner && hold.from < hold.until && (!count || wait->kind == STACK_OF_SCAN))
            add_hold(batch, wait, owner, hold);
    } else if (wait->has_waker) {
        if (count && list[count - 1]->time == wait->woken)
            hold.frames = text_of(list[count - 1]->frames);
        add_hold(batch, wait, &wait->waker, hold);
    }
}
