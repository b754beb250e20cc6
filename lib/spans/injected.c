/* Three markers that only libtracebpf-inject.so fires. They are other kinds, marked as scoped. */
#include "lib/spans/state.h"

/* The name lasts until exec, whatever the kernel calls the thread. */
static void name_thread(struct builder *builder, struct thread *thread, const struct event *event)
{
    thread->named = false;
    tasks_describe(builder, &(struct event){.kind = EVENT_THREAD,
                                            .scoped = true,
                                            .thread = thread->serial,
                                            .tid = thread->tid,
                                            .name = event->name});
}

static uint32_t innermost_of(const struct thread *thread, uint16_t module)
{
    for (uint32_t depth = thread->depth; depth && depth + MAX_DRAWN_DEPTH > thread->depth;
         depth--) {
        if (thread->frames[depth - 1].scoped && thread->frames[depth - 1].module == module)
            return depth;
    }
    return 0;
}

/*
 * The library's innermost span is about to outlive its parent, so it goes on as an async span.
 * To the stack it is as if it had been filtered out.
 */
static void lift(struct builder *builder, struct thread *thread, const struct event *event)
{
    uint32_t depth = innermost_of(thread, event->module);
    struct event begin = *event;

    if (thread->overflow) {
        thread->overflow--;
        count_capped(builder, CAP_OPEN_SPANS, 1);
        return;
    }
    if (!depth)
        return; /* Its end will say that it has no begin. */
    struct frame *frame = &thread->frames[depth - 1];
    frame_drop_held(builder, thread);
    thread->next = budget_alloc(builder, thread->process, sizeof *thread->next);
    if (thread->next) {
        *thread->next = (struct frame){.arguments = frame->arguments, .events = frame->events};
        frame->arguments = NULL;
        frame->events = 0;
    }
    begin.time = frame->fired;
    begin.paused = frame->paused;
    frame->paused = true;
    stack_unwind(builder, thread, depth - 1, event->time, NO_END);
    async_begin(builder, thread, &begin);
}

bool injected_add(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (event->kind == EVENT_INSTANT) {
        name_thread(builder, thread, event);
        return true;
    }
    if (event->kind != EVENT_ARGUMENT && event->kind != EVENT_ASYNC_BEGIN)
        return false;
    /* Neither may overtake the events that are held back. */
    lookahead_settle(builder, thread, false);
    if (event->kind == EVENT_ARGUMENT)
        frame_hold_argument(builder, thread, event);
    else
        lift(builder, thread, event);
    return true;
}
