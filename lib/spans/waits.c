/*
 * --stacks: joins each long wait with its stack. The wait comes in order with its thread's markers.
 * The stack comes once its symbols have been found, which may be after the thread has gone.
 */
#include "lib/spans/state.h"

#define MAX_UNJOINED 16384
#define MAX_SITES 16384
#define MAX_BYTES (16 * MIB) /* of stacks, unjoined or in sites */

struct unjoined {
    struct table_node node;
    struct {
        uint64_t thread, time;
    } key;
    struct wait wait;
    const struct row *row; /* NULL if no span wants it */
    char *stack;
    bool placed, drawn, has_stack;
    bool announced; /* for one dump, while its thread was still blocked */
};

/* Followed by its key: the row's address, then the stack. */
struct site {
    struct table_node node;
    struct wait_site sums;
};

static struct site *get_site(struct builder *builder, const struct row *row, struct text stack)
{
    char key[sizeof(uintptr_t) + MAX_STACK_BYTES];
    char *end = mempcpy(key, &(uintptr_t){(uintptr_t)row}, sizeof(uintptr_t));

    text_copy(&end, stack);
    size_t size = (size_t)(end - key);
    struct site *site = table_find(&builder->wait_sites, key, size);
    if (site || table_count(&builder->wait_sites) >= MAX_SITES ||
        builder->wait_bytes > MAX_BYTES / 2)
        return site;
    site = malloc(sizeof *site + size);
    if (!site)
        return NULL;
    const char *copy = memcpy(site + 1, key, size);
    site->sums = (struct wait_site){.row = row, .stack = {copy + sizeof(uintptr_t), stack.size}};
    if (!table_add(&builder->wait_sites, site, copy, size)) {
        free(site);
        return NULL;
    }
    builder->wait_bytes += size;
    return site;
}

static void count(struct builder *builder, const struct row *row, const struct wait *wait)
{
    struct site *site = wait->stack.size ? get_site(builder, row, wait->stack) : NULL;

    builder->totals.waits++;
    builder->totals.stacks_lost += !wait->stack.size;
    if (!site)
        return;
    site->sums.count++;
    site->sums.total += wait->end - wait->begin;
    site->sums.max = later(site->sums.max, wait->end - wait->begin);
}

static void retire(struct builder *builder, struct unjoined *entry)
{
    builder->wait_bytes -= entry->wait.stack.size;
    if (!entry->has_stack)
        entry->wait.stack = TEXT("");
    if (entry->row)
        count(builder, entry->row, &entry->wait);
    if (entry->drawn)
        EMIT(builder, wait, &entry->wait);
    table_remove(&builder->waits, entry);
    free(entry->stack);
    free(entry);
}

static struct unjoined *get_entry(struct builder *builder, const struct event *event)
{
    struct unjoined wanted = {.key = {event->thread, event->time}};
    struct unjoined *entry = table_find(&builder->waits, &wanted.key, sizeof wanted.key);

    if (entry)
        return entry;
    while (table_count(&builder->waits) >= MAX_UNJOINED ||
           (table_count(&builder->waits) && builder->wait_bytes > MAX_BYTES))
        retire(builder, table_oldest(&builder->waits));
    entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    *entry = wanted;
    if (table_add(&builder->waits, entry, &entry->key, sizeof entry->key))
        return entry;
    free(entry);
    return NULL;
}

/* The row of the innermost open span that is in the statistics. */
static const struct row *owner_of_wait(const struct thread *thread)
{
    for (uint32_t depth = thread->depth; depth && thread->depth - depth < MAX_DRAWN_DEPTH;
         depth--) {
        if (frame_counts(&thread->frames[depth - 1]))
            return thread->frames[depth - 1].label->row;
    }
    return NULL;
}

void waits_place(struct builder *builder, struct thread *thread, const struct event *event)
{
    struct unjoined *entry = get_entry(builder, event);
    const struct row *owner = owner_of_wait(thread);
    struct frame *top = thread_top(thread);

    if (!entry || entry->placed)
        return;
    struct wait *wait = &entry->wait;
    entry->placed = true;
    /* Even for a wait that is left out, or a filter would move the spans around it. */
    wait->begin = thread_tick(thread, event->time);
    wait->end = thread_tick(thread, event->until);
    wait->pid = thread->process->pid;
    wait->tid = thread->tid;
    if (owner && in_range(builder, wait->begin, wait->end)) {
        entry->row = owner;
        entry->drawn = thread->depth <= MAX_DRAWN_DEPTH &&
                       wait->end - wait->begin >= builder->filter->min_duration;
    }
    if (entry->drawn)
        top->first_child = earlier(top->first_child, wait->begin);
    if (entry->has_stack)
        retire(builder, entry);
}

void waits_add_stack(struct builder *builder, const struct event *event)
{
    struct unjoined *entry = get_entry(builder, event);

    if (entry && event->number && !event->text.size) {
        builder->wait_bytes -= entry->wait.stack.size;
        entry->wait.stack.size = 0;
        entry->has_stack = false;
        entry->announced = true;
    }
    if (!entry || entry->has_stack)
        return;
    size_t before = entry->wait.stack.size;
    size_t size = before + event->text.size;
    char *stack = size <= MAX_STACK_BYTES ? realloc(entry->stack, size + 1) : NULL;
    if (stack) {
        text_copy(&(char *){stack + before}, event->text);
        entry->stack = stack;
        entry->wait.stack = (struct text){stack, size};
        builder->wait_bytes += event->text.size;
    }
    entry->has_stack = event->number == 0;
    if (entry->has_stack && entry->placed)
        retire(builder, entry);
}

static void restate_stack(const struct restater *restater, const struct unjoined *entry)
{
    for (struct text rest = entry->wait.stack;
         rest.size && !restater->is_full(restater->context);) {
        struct text part = {rest.data, earlier(rest.size, TEXT_MAX_BYTES)};

        rest = (struct text){rest.data + part.size, rest.size - part.size};
        restater->take(restater->context,
                       &(struct event){.kind = EVENT_STACK,
                                       .thread = (uint32_t)entry->key.thread,
                                       .time = entry->key.time,
                                       .number = (rest.size + TEXT_MAX_BYTES - 1) / TEXT_MAX_BYTES +
                                                 !entry->has_stack,
                                       .text = part});
    }
}

static const struct thread *thread_of(const struct builder *builder, const struct unjoined *entry)
{
    uint32_t serial = (uint32_t)entry->key.thread;

    return table_find(&builder->threads, &serial, sizeof serial);
}

void waits_restate(const struct builder *builder, const struct restater *restater)
{
    TABLE_EACH (&builder->waits, const struct unjoined, entry) {
        const struct thread *thread = entry->placed ? NULL : thread_of(builder, entry);

        /* If the thread has moved on, the wait was lost. */
        if (thread && !entry->announced && thread->clock <= entry->key.time)
            restate_stack(restater, entry);
    }
}

static bool is_still_waiting(const struct builder *builder, const struct unjoined *entry)
{
    const struct thread *thread = entry->placed ? NULL : thread_of(builder, entry);

    return thread && thread->schedule && schedule_blocked_since(thread) == entry->key.time;
}

bool builder_awaits_stack(const struct builder *builder, uint64_t since)
{
    TABLE_EACH (&builder->waits, const struct unjoined, entry) {
        if ((entry->row && entry->wait.end >= since) ||
            (!entry->has_stack && is_still_waiting(builder, entry)))
            return true;
    }
    return false;
}

void builder_cut_waits(struct builder *builder, uint64_t end)
{
    TABLE_EACH (&builder->threads, const struct thread, thread) {
        struct unjoined wanted = {
            .key = {thread->serial, thread->schedule ? schedule_blocked_since(thread) : 0}};
        const struct unjoined *entry = table_find(&builder->waits, &wanted.key, sizeof wanted.key);

        if (entry && !entry->placed && entry->key.time < end)
            builder_add(builder, &(struct event){.kind = EVENT_WAIT,
                                                 .thread = thread->serial,
                                                 .time = entry->key.time,
                                                 .until = end});
    }
}

void waits_settle(struct builder *builder)
{
    TABLE_EACH (&builder->waits, struct unjoined, entry)
        retire(builder, entry);
}

void waits_each_row(const struct builder *builder, void (*visit)(const struct row *row))
{
    TABLE_EACH (&builder->waits, const struct unjoined, entry)
        visit(entry->row);
    TABLE_EACH (&builder->wait_sites, const struct site, site)
        visit(site->sums.row);
}

size_t waits_rank(const struct builder *builder, const struct wait_site *top[MAX_SLOWEST])
{
    size_t ranked = 0;

    TABLE_EACH (&builder->wait_sites, const struct site, site) {
        size_t at = ranked;

        if (at == MAX_SLOWEST && site->sums.total <= top[--at]->total)
            continue;
        ranked = at + 1;
        for (; at > 0 && top[at - 1]->total < site->sums.total; at--)
            top[at] = top[at - 1];
        top[at] = &site->sums;
    }
    return ranked;
}
