/* How timelines draw what a thread waited for, and who it was that held it up. */
#include "lib/base/units.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/common/writer.h"

#include <inttypes.h>

#define ARROW_TIME 3 /* the nanoseconds that an arrow takes, inside the wait */

/* Links the arguments, in this order. Returns the first, or NULL. */
static struct argument *chain(struct argument *list, size_t count, struct argument *rest)
{
    while (count--) {
        list[count].next = rest;
        rest = &list[count];
    }
    return rest;
}

/* An instant on the holder's thread, with its stack, and an arrow from there to the wait. */
static void draw_release(struct writer *writer, const struct wait *wait, const struct hold *hold)
{
    const struct sink_ops *ops = &writer->format->ops;
    const struct other_thread *holder = &hold->holder;
    struct argument arguments[4] = {integer_argument(TEXT("waiter_tid"), wait->tid),
                                    integer_argument(TEXT("waited_ns"), hold->end - hold->begin)};
    size_t count = 2;
    uint64_t time = earlier(hold->end, wait->end - ARROW_TIME);

    if (!hold->frames.size || !holder->tid || time <= wait->begin)
        return;
    if (wait->on.size)
        arguments[count++] = string_argument(TEXT("lock"), wait->on);
    arguments[count++] = string_argument(TEXT("stack"), hold->frames);
    if (!hold->is_traced)
        ops->names(writer, &(struct thread_names){holder->pid, holder->tid, holder->process_name,
                                                  .thread = holder->name});
    ops->instant(writer, &(struct point){RELEASE_NAME, OWN_GROUP,
                                         .arguments = chain(arguments, count, NULL), .time = time,
                                         .pid = holder->pid, .tid = holder->tid});
    ops->flow(
        writer, &(struct flow_point){0, time, time, UINT64_MAX, holder->pid, holder->tid, true},
        &(struct flow_point){0, time + 1, wait->begin, UINT64_MAX, wait->pid, wait->tid, true});
}

/* "flusher 31 ms, worker 2 1.2 ms" */
static struct string list_holders(const struct wait *wait)
{
    struct string list = {""};

    for (const struct hold *hold = wait->holds; hold; hold = hold->next)
        string_append(list.text, "%s%.*s (tid %" PRIu32 ") %s", hold == wait->holds ? "" : ", ",
                      (int)hold->holder.name.size,
                      hold->holder.name.size ? hold->holder.name.data : "", hold->holder.tid,
                      format_time(hold->end - hold->begin).text);
    return list;
}

void timeline_on_wait(void *writer, const struct wait *wait)
{
    const struct hold *main = wait_main_hold(wait);
    struct argument arguments[7];
    struct string holders;
    size_t count = 0;

    if (wait->on.size)
        arguments[count++] = string_argument(TEXT("on"), wait->on);
    if (wait->call.size)
        arguments[count++] = string_argument(TEXT("call"), wait->call);
    if (main && main->holder.name.data)
        arguments[count++] = string_argument(main->is_last_reader ? TEXT("last_reader")
                                             : main->is_lock      ? TEXT("held_by")
                                                                  : TEXT("woken_by"),
                                             main->holder.name);
    if (main && main->holder.tid) {
        arguments[count++] = integer_argument(
            main->is_lock ? TEXT("holder_pid") : TEXT("waker_pid"), main->holder.pid);
        arguments[count++] = integer_argument(
            main->is_lock ? TEXT("holder_tid") : TEXT("waker_tid"), main->holder.tid);
    }
    if (main && wait->holds->next) {
        holders = list_holders(wait);
        arguments[count++] = string_argument(TEXT("holders"), text_of(holders.text));
    }
    arguments[count++] =
        string_argument(TEXT("stack"), wait->stack ? wait->stack->frames : TEXT("(lost)"));

    struct span span = {
        BLOCKED_NAME,         OWN_GROUP,        .arguments = chain(arguments, count, NULL),
        .begin = wait->begin, .end = wait->end, .pid = wait->pid,
        .tid = wait->tid,     .depth = 1};
    ((struct writer *)writer)->format->ops.span(writer, &span);
    for (const struct hold *hold = wait->holds; hold; hold = hold->next)
        draw_release(writer, wait, hold);
}

void timeline_on_deadlock(void *writer, const struct deadlocked *thread)
{
    const struct deadlock_event *event = &thread->last;
    struct argument arguments[] = {
        string_argument(TEXT("on"), event->lock.data ? event->lock : TEXT("")),
        integer_argument(TEXT("holder_tid"), event->holder_tid),
        string_argument(TEXT("stack"), event->frames.data ? event->frames : TEXT("(lost)"))};

    ((struct writer *)writer)
        ->format->ops.instant(
            writer,
            &(struct point){DEADLOCK_NAME, OWN_GROUP,
                            .arguments = chain(arguments, COUNT_OF(arguments), NULL),
                            .time = thread->first_seen, .pid = event->pid, .tid = event->tid});
}

struct argument *timeline_stall(const struct stall *stall, struct argument *rest,
                                struct argument storage[STALL_ARGUMENTS])
{
    struct text title = stall_title(stall->kind, stall->rival.name);

    storage[0] =
        string_argument(stall->kind == STALL_THROTTLED ? TEXT("throttled_by") : TEXT("behind"),
                        title.data ? title : TEXT(""));
    storage[1] = integer_argument(TEXT("behind_pid"), stall->rival.pid);
    storage[2] = integer_argument(TEXT("behind_tid"), stall->rival.tid);
    return chain(storage, stall->rival.tid ? STALL_ARGUMENTS : 1, rest);
}
