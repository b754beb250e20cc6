/*
 * A scan looks at one thread after another, so a cycle in it may never have existed. It is a
 * deadlock only if a second scan finds that none of its threads has run in between.
 */
#include "loader/sources/stacks/parts.h"

#include "lib/base/units.h"
#include "lib/model/sink.h"
#include "loader/sources/records.h"

#include <stdlib.h>

#define SHORTEST_DEADLOCK (100 * MILLISECOND) /* a program may have a timeout for shorter ones */
#define BEFORE_TRACE 1                        /* as the time at which a thread blocked */

/* A thread in a cycle. */
struct cycle_member {
    struct table_node node;
    uint64_t switches;
    uint32_t thread, tid, holder_tid, first_tid;
    char *lock, *frames; /* set once it is confirmed */
    bool is_reported, is_current;
};

struct confirmation {
    struct known_deadlocks *known;
    struct thread_scan *scan;
    struct describer *describer;
};

static struct cycle_member *find_member(const struct known_deadlocks *known, uint32_t tid)
{
    return table_find(&known->by_thread, &tid, sizeof tid);
}

static void drop_member(struct known_deadlocks *known, struct cycle_member *member)
{
    if (!member)
        return;
    free(member->lock);
    free(member->frames);
    table_delete(&known->by_thread, member);
}

static struct scanned_thread *follow(const struct thread_scan *scan,
                                     const struct scanned_thread *thread)
{
    return thread->since && thread->since + SHORTEST_DEADLOCK <= scan->taken_at
               ? scan_find_holder(scan, thread)
               : NULL;
}

static void note_member(struct known_deadlocks *known, const struct scanned_thread *thread,
                        uint32_t holder_tid, uint32_t first_tid)
{
    struct cycle_member *member = find_member(known, thread->task.tid);

    if (member && (member->switches != thread->switches || member->holder_tid != holder_tid)) {
        drop_member(known, member);
        member = NULL;
    }
    if (!member)
        member = table_get(&known->by_thread, MAX_DEADLOCKED, sizeof *member, &thread->task.tid,
                           sizeof thread->task.tid);
    if (!member)
        return;
    member->switches = thread->switches;
    member->thread = thread->thread;
    member->tid = thread->task.tid;
    member->holder_tid = holder_tid;
    member->first_tid = first_tid;
    member->is_current = true;
}

static void note_cycle(struct known_deadlocks *known, const struct thread_scan *scan,
                       const struct scanned_thread *start)
{
    const struct scanned_thread *first = start, *thread = start;

    while ((thread = follow(scan, thread)) != start)
        first = thread->task.tid < first->task.tid ? thread : first;
    thread = first;
    do {
        const struct scanned_thread *holder = follow(scan, thread);

        note_member(known, thread, holder->task.tid, first->task.tid);
        thread = holder;
    } while (thread != first);
}

static void note_cycles(struct known_deadlocks *known, const struct thread_scan *scan)
{
    TABLE_EACH (&scan->by_tid, struct scanned_thread, start) {
        struct scanned_thread *thread = start;

        for (; thread && !thread->walked_from; thread = follow(scan, thread))
            thread->walked_from = start;
        if (thread && thread->walked_from == start)
            note_cycle(known, scan, thread);
    }
}

static void confirm(void *context, struct stack_record *stack)
{
    const struct confirmation *job = context;
    struct cycle_member *member = find_member(job->known, stack->task.tid);
    const struct scanned_thread *before = scan_find(job->scan, stack->task.tid);
    struct blocker blocker;

    if (!member || member->frames || !stack->time || stack->switches != member->switches)
        return;
    stack->time = job->scan->taken_at;

    struct text frames = describe_stack(job->describer, stack);
    blocker_describe(&blocker, job->describer, stack, frames);
    if (blocker.is_interrupted || blocker.owner != before->owner ||
        stack->file_locker != before->file_locker)
        return;
    member->lock = strndup(blocker.is_lock ? blocker.on.text : "join", NAME_MAX_BYTES);
    member->frames = strndup(frames.data, frames.size);
}

static bool is_confirmed(const struct known_deadlocks *known, const struct cycle_member *start)
{
    const struct cycle_member *member = start;

    for (int i = 0; i < MAX_DEADLOCKED && member && member->frames; i++) {
        member = find_member(known, member->holder_tid);
        if (member == start)
            return true;
    }
    return false;
}

static void report(struct cycle_member *member, const struct scanned_thread *thread, uint64_t now,
                   struct batch *batch)
{
    batch_add_copy(batch, &EVENT(EVENT_DEADLOCK, member->thread, now,
                                 .deadlock = {decode_identity(&thread->task).name,
                                              text_of(member->lock), text_of(member->frames),
                                              thread->since == BEFORE_TRACE ? 0 : thread->since,
                                              thread->task.pid, member->tid, member->holder_tid,
                                              member->first_tid, !member->is_reported}));
    member->is_reported = true;
}

void deadlocks_find(struct known_deadlocks *known, struct thread_scan *scan,
                    struct describer *describer, uint64_t now, struct batch *batch)
{
    bool has_unconfirmed = false;

    note_cycles(known, scan);
    TABLE_EACH (&known->by_thread, struct cycle_member, member) {
        has_unconfirmed |= member->is_current && !member->frames;
        if (member->is_current)
            member->is_current = false;
        else
            drop_member(known, member);
    }
    if (has_unconfirmed)
        scan_stacks(scan, confirm, &(struct confirmation){known, scan, describer});
    TABLE_EACH (&known->by_thread, struct cycle_member, member) {
        if (is_confirmed(known, member))
            report(member, scan_find(scan, member->tid), now, batch);
    }
}

void deadlocks_forget(struct known_deadlocks *known)
{
    TABLE_EACH (&known->by_thread, struct cycle_member, member)
        drop_member(known, member);
}
