/*
 * --stacks: joins each long wait with its call stack. The wait comes in order with its thread's
 * markers. The stack comes once its symbols have been found, which may be after the thread has
 * gone.
 */
#include "lib/spans/parts.h"

#define MAX_UNJOINED 16384
#define MAX_BYTES (16 * MIB) /* of distinct stacks, of which the statistics keep at most half */

struct wait_key {
    uint64_t thread, time;
};

/* A wait, its stack, or a stack that is pending. */
struct unjoined {
    struct table_node node;
    struct wait_key key;
    struct wait wait; /* its label is NULL if no span wants it */
    bool has_wait, is_drawn, has_stack;
    bool is_for_dump; /* the stack was taken for one dump, while its thread was still blocked */
};

static struct call_stack *hold_stack(struct builder *builder, struct text frames)
{
    struct call_stack *stack = table_find(&builder->call_stacks, frames.data, frames.size);

    if (!stack) {
        stack = table_add_new(&builder->call_stacks, sizeof *stack, frames.data, frames.size);
        if (!stack)
            return NULL;
        stack->id = ++builder->last_stack_id;
        stack->frames = (struct text){(const char *)(stack + 1), frames.size};
        builder->stack_bytes += frames.size;
    }
    stack->references++;
    return stack;
}

static void release_stack(struct builder *builder, struct call_stack *stack)
{
    if (!stack || --stack->references)
        return;
    builder->stack_bytes -= stack->frames.size;
    table_delete(&builder->call_stacks, stack);
}

static void retire(struct builder *builder, struct unjoined *entry)
{
    if (entry->wait.label)
        EMIT(builder, measure_wait, &entry->wait);
    if (entry->is_drawn)
        EMIT(builder, wait, &entry->wait);
    label_release(entry->wait.label);
    release_stack(builder, entry->wait.stack);
    table_delete(&builder->waits, entry);
}

static struct unjoined *get_entry(struct builder *builder, const struct event *event)
{
    struct wait_key key = {event->thread, event->time};
    struct unjoined *entry = table_find(&builder->waits, &key, sizeof key);

    if (entry)
        return entry;
    while (table_count(&builder->waits) >= MAX_UNJOINED ||
           (table_count(&builder->waits) && builder->stack_bytes > MAX_BYTES))
        retire(builder, table_oldest(&builder->waits));
    entry = table_add_new(&builder->waits, sizeof *entry, &key, sizeof key);
    if (entry)
        entry->key = key;
    return entry;
}

/* The label of the innermost open span that is in the statistics. */
static struct label *find_owner(const struct thread *thread)
{
    for (uint32_t depth = thread->depth; depth && thread->depth - depth < MAX_DRAWN_DEPTH;
         depth--) {
        if (frame_counts(&thread->frames[depth - 1]))
            return thread->frames[depth - 1].label;
    }
    return NULL;
}

void waits_place(struct thread *thread, const struct event *event)
{
    struct builder *builder = thread->builder;
    struct unjoined *entry = get_entry(builder, event);
    struct label *owner = find_owner(thread);
    struct frame *top = thread_top(thread);

    if (!entry || entry->has_wait)
        return;

    struct wait *wait = &entry->wait;
    entry->has_wait = true;
    /* Even for a wait that is left out, or a filter would move the spans around it. */
    wait->begin = thread_tick(thread, event->time);
    wait->end = thread_tick(thread, event->wait.until);
    wait->pid = thread->process->pid;
    wait->tid = thread->tid;
    if (owner && in_range(builder, wait->begin, wait->end)) {
        wait->label = label_hold(owner);
        entry->is_drawn = thread->depth <= MAX_DRAWN_DEPTH &&
                          wait->end - wait->begin >= builder->filter->min_duration;
    }
    if (entry->is_drawn)
        top->first_child = earlier(top->first_child, wait->begin);
    if (entry->has_stack)
        retire(builder, entry);
}

void waits_add_stack(struct builder *builder, const struct event *event)
{
    struct unjoined *entry = get_entry(builder, event);

    if (entry && event->kind == EVENT_STACK_PENDING) {
        release_stack(builder, entry->wait.stack);
        entry->wait.stack = NULL;
        entry->has_stack = false;
        entry->is_for_dump = true;
    } else if (entry && !entry->has_stack) {
        entry->wait.stack =
            event->stack.frames.size ? hold_stack(builder, event->stack.frames) : NULL;
        entry->has_stack = true;
        if (entry->has_wait)
            retire(builder, entry);
    }
}

/* The thread of a stack whose wait has yet to come, or NULL. */
static const struct thread *find_waiter(const struct builder *builder, const struct unjoined *entry)
{
    return entry->has_wait ? NULL : thread_find(builder, (uint32_t)entry->key.thread);
}

void waits_checkpoint(const struct builder *builder, const struct checkpoint_writer *writer)
{
    TABLE_EACH (&builder->waits, const struct unjoined, entry) {
        const struct thread *thread = find_waiter(builder, entry);

        /* If the thread has moved on, the wait was lost. */
        if (thread && entry->wait.stack && !entry->is_for_dump &&
            thread->clock <= entry->key.time && !writer->is_full(writer->context))
            writer->write(writer->context, &EVENT(EVENT_STACK, thread->serial, entry->key.time,
                                                  .stack.frames = entry->wait.stack->frames));
    }
}

static uint64_t blocked_since(const struct thread *thread)
{
    return thread && thread->schedule ? schedule_blocked_since(thread) : 0;
}

bool builder_awaits_stack(const struct builder *builder, uint64_t since)
{
    TABLE_EACH (&builder->waits, const struct unjoined, entry) {
        if ((entry->wait.label && entry->wait.end >= since) ||
            (!entry->has_stack && blocked_since(find_waiter(builder, entry)) == entry->key.time))
            return true;
    }
    return false;
}

void builder_list_blocked(const struct builder *builder, uint64_t end, struct batch *batch)
{
    TABLE_EACH (&builder->threads, const struct thread, thread) {
        struct wait_key key = {thread->serial, blocked_since(thread)};
        const struct unjoined *entry = table_find(&builder->waits, &key, sizeof key);

        if (entry && !entry->has_wait && key.time < end)
            batch_add(batch, &EVENT(EVENT_WAIT, thread->serial, key.time, .wait.until = end));
    }
}

void waits_settle(struct builder *builder)
{
    TABLE_EACH (&builder->waits, struct unjoined, entry)
        retire(builder, entry);
}
