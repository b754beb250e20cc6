/*
 * --stacks and --profile: joins each wait or sample with its call stack. The first comes in order
 * with its thread's markers. The stack comes once its symbols have been found, with who held the
 * thread up, which may be after the thread has gone.
 *
 * Two kinds of wait are kept back even so:
 *
 * - One outside any span is drawn only if its thread proves to have held a lock meanwhile.
 * - One in a span with BLOCKED_ON_KEY was for a lock only if it is the last in a complete span.
 *   Those that follow each other there are joined into one.
 */
#include "lib/spans/parts.h"

#include <stdlib.h>

#define MAX_UNJOINED 32768
#define MAX_BYTES (16 * MIB) /* of distinct stacks, of which the statistics keep at most half */
#define MAX_HOLDS 16         /* of one wait */
#define MAX_SEARCHED 256     /* threads of a process, for a holder */

struct wait_key {
    uint64_t thread, time;
};

/* The part of a joined wait that another thread ended by releasing the lock. */
struct released_part {
    struct call_stack *stack;
    struct hold *holds;
    size_t hold_bytes;
};

/* A wait or a sample, its stack, or a stack that is pending. */
struct unjoined {
    struct table_node node;
    struct wait_key key;
    struct wait wait; /* a sample has only its stack here */
    struct sample sample;
    /* The table of stacks keeps the one copy of these texts too. */
    struct call_stack *on, *call, *named_lock;
    size_t hold_bytes;
    uint64_t joined_to;            /* the time of the later wait that stands for this one too */
    struct released_part released; /* from an earlier wait that was joined to this one */
    bool is_placed, has_stack;
    bool is_wanted, is_drawn; /* by the filters */
    bool is_kept;             /* by its thread */
    bool got_lock;
    bool is_for_dump; /* the stack was taken for one dump, while its thread was still blocked */
};

/* NULL for an empty text. */
static struct call_stack *hold_stack(struct builder *builder, struct text frames)
{
    if (!frames.size)
        return NULL;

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

static void release_stack(struct builder *builder, struct call_stack **held)
{
    struct call_stack *stack = *held;

    *held = NULL;
    if (!stack || --stack->references)
        return;
    builder->stack_bytes -= stack->frames.size;
    table_delete(&builder->call_stacks, stack);
}

static struct text text_of_stack(const struct call_stack *stack)
{
    return stack ? stack->frames : text_of(NULL);
}

static void drop_stack(struct builder *builder, struct unjoined *entry)
{
    for (struct hold *hold; (hold = entry->wait.holds); free(hold))
        entry->wait.holds = hold->next;
    builder->stack_bytes -= entry->hold_bytes;
    builder->backlog -= entry->hold_bytes;
    entry->hold_bytes = 0;
    release_stack(builder, &entry->wait.stack);
    release_stack(builder, &entry->on);
    release_stack(builder, &entry->call);
    entry->has_stack = false;
}

static struct unjoined *find_entry(const struct builder *builder, uint32_t thread, uint64_t time)
{
    return table_find(&builder->waits, &(struct wait_key){thread, time}, sizeof(struct wait_key));
}

static const struct thread *find_holder(const struct builder *builder, const struct unjoined *entry,
                                        const struct hold *hold)
{
    const struct thread *waiter = thread_find(builder, (uint32_t)entry->key.thread);
    const struct thread *thread = waiter && waiter->process->pid == hold->holder.pid
                                      ? waiter->process->threads
                                      : table_oldest(&builder->threads);

    for (int i = 0; thread && i < MAX_SEARCHED; i++) {
        if (thread->tid == hold->holder.tid && thread->process->pid == hold->holder.pid)
            return thread;
        thread =
            waiter && waiter->process->pid == hold->holder.pid ? thread->next : table_next(thread);
    }
    return NULL;
}

static void draw_if_during(struct unjoined *entry, const struct hold *hold)
{
    if (entry && entry->is_kept && entry->wait.begin < hold->end && entry->wait.end > hold->begin)
        entry->is_drawn = true;
}

static void draw_waits_of_holder(const struct builder *builder, const struct unjoined *entry,
                                 struct hold *hold)
{
    const struct thread *holder = find_holder(builder, entry, hold);

    hold->is_traced = holder != NULL;
    for (size_t i = 0; holder && hold->is_lock && holder->schedule && i < KEPT_WAITS; i++)
        draw_if_during(find_entry(builder, holder->serial, holder->schedule->undrawn[i]), hold);
    for (size_t i = 0; !holder && hold->is_lock && i < KEPT_LAST_WAITS; i++) {
        const struct last_wait *last = &builder->last_waits[i];

        if (last->tid == hold->holder.tid && last->pid == hold->holder.pid)
            draw_if_during(find_entry(builder, last->thread, last->time), hold);
    }
}

static void emit_wait(struct builder *builder, struct unjoined *entry)
{
    struct wait *wait = &entry->wait;

    wait->on = text_of_stack(entry->named_lock ?: entry->on);
    wait->call = text_of_stack(entry->named_lock ? NULL : entry->call);
    for (struct hold *hold = wait->holds; hold; hold = hold->next) {
        hold->is_lock = entry->named_lock ? entry->got_lock : hold->is_lock;
        hold->begin = entry->named_lock ? wait->begin : later(hold->begin, wait->begin);
        hold->end = later(earlier(hold->end, wait->end), hold->begin);
        if (entry->is_drawn && (hold->is_lock || hold->frames.size))
            draw_waits_of_holder(builder, entry, hold);
    }
    EMIT(builder, measure_wait, wait);
    if (entry->is_drawn)
        EMIT(builder, wait, wait);
}

static void swap_with_part(struct unjoined *entry, struct released_part *part)
{
    struct released_part own = {entry->wait.stack, entry->wait.holds, entry->hold_bytes};

    entry->wait.stack = part->stack;
    entry->wait.holds = part->holds;
    entry->hold_bytes = part->hold_bytes;
    *part = own;
}

/*
 * A thread that has been given its lock may still sleep before the span ends, as PostgreSQL does
 * on a busy spinlock. The joined wait then has the stack and the holder of the earlier part.
 */
static void keep_released_part(struct builder *builder, struct unjoined *entry)
{
    struct unjoined *next = entry->joined_to
                                ? find_entry(builder, (uint32_t)entry->key.thread, entry->joined_to)
                                : NULL;

    if (!entry->wait.holds && entry->released.holds)
        swap_with_part(entry, &entry->released);
    if (next && entry->wait.holds && entry->wait.holds->frames.size)
        swap_with_part(entry, &next->released);
}

static void retire(struct builder *builder, struct unjoined *entry)
{
    keep_released_part(builder, entry);
    entry->sample.frames = text_of_stack(entry->wait.stack);
    if (entry->is_wanted && entry->sample.id)
        EMIT(builder, sample, &entry->sample);
    if (entry->is_wanted && !entry->sample.id)
        emit_wait(builder, entry);
    label_release(entry->wait.label);
    drop_stack(builder, entry);
    swap_with_part(entry, &entry->released);
    drop_stack(builder, entry);
    release_stack(builder, &entry->named_lock);
    table_delete(&builder->waits, entry);
}

/* Takes NULL too. */
static void retire_if_whole(struct builder *builder, struct unjoined *entry)
{
    if (entry && entry->is_placed && entry->has_stack && !entry->is_kept)
        retire(builder, entry);
}

static void let_go(struct builder *builder, uint32_t thread, uint64_t *time)
{
    struct unjoined *entry = *time ? find_entry(builder, thread, *time) : NULL;

    *time = 0;
    if (entry)
        entry->is_kept = false;
    retire_if_whole(builder, entry);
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

/* Or else of the async span that the thread works for. */
static struct label *find_label(struct thread *thread)
{
    const struct span_owner *owner = visit_open_owner(thread_visit(thread));

    return find_owner(thread) ?: owner && owner->counts ? owner->label : NULL;
}

static void end_lock_wait(struct thread *thread, bool got_lock)
{
    struct lock_wait *last = &thread->schedule->lock_wait;
    struct unjoined *entry = find_entry(thread->builder, thread->serial, last->time);

    if (entry)
        entry->got_lock = got_lock;
    let_go(thread->builder, thread->serial, &last->time);
}

void waits_end_span(struct thread *thread, uint64_t serial, bool is_complete)
{
    struct schedule *schedule = thread->schedule;

    while (schedule->lock_wait.time && schedule->lock_wait.depth >= thread->depth) {
        end_lock_wait(thread, schedule->lock_wait.span == serial && is_complete);
        schedule->lock_wait = schedule->outer_lock_wait;
        schedule->outer_lock_wait.time = 0;
    }
}

/* A timer or a signal may have woken the thread, only for it to wait again. */
static void keep_lock_wait(struct thread *thread, struct unjoined *entry, struct text lock)
{
    struct schedule *schedule = thread->schedule;
    struct lock_wait *last = &schedule->lock_wait;
    struct unjoined *before = find_entry(thread->builder, thread->serial, last->time);

    if (before && before->is_kept && last->span == thread_top(thread)->serial &&
        last->clock == thread->clock) {
        entry->wait.begin = before->wait.begin;
        before->is_wanted = false;
        before->joined_to = entry->key.time;
    }
    if (last->time && last->depth < thread->depth && !schedule->outer_lock_wait.time)
        schedule->outer_lock_wait = *last;
    else
        end_lock_wait(thread, false);
    entry->named_lock =
        hold_stack(thread->builder, text_cut(lock, NAME_MAX_BYTES, (char[NAME_MAX_BYTES]){0}));
    entry->is_kept = true;
    *last = (struct lock_wait){entry->key.time, thread_top(thread)->serial, thread->clock,
                               thread->depth};
}

static void keep_undrawn(struct thread *thread, struct unjoined *entry)
{
    uint64_t *place = &thread->schedule->undrawn[thread->schedule->undrawn_count++ % KEPT_WAITS];

    let_go(thread->builder, thread->serial, place);
    *place = entry->key.time;
    entry->is_kept = true;
}

void waits_end_thread(struct thread *thread)
{
    struct builder *builder = thread->builder;

    end_lock_wait(thread, false);
    let_go(builder, thread->serial, &thread->schedule->outer_lock_wait.time);
    /* The stack that names it as a holder may be yet to come. */
    for (size_t i = 0; i < earlier(KEPT_WAITS, thread->schedule->undrawn_count); i++) {
        struct last_wait *last = &builder->last_waits[builder->last_wait_count++ % KEPT_LAST_WAITS];

        let_go(builder, last->thread, &last->time);
        *last = (struct last_wait){thread->serial, thread->process->pid, thread->tid,
                                   thread->schedule->undrawn[i]};
    }
}

void waits_place(struct thread *thread, const struct event *event)
{
    struct builder *builder = thread->builder;
    struct unjoined *entry = get_entry(builder, event);
    struct frame *top = thread_top(thread);
    bool is_long = !event->wait.weight;

    if (!entry || entry->is_placed)
        return;

    struct wait *wait = &entry->wait;
    entry->is_placed = builder->totals->has_stacks = true;
    /* Even for a wait that is left out, or a filter would move the spans around it. */
    wait->begin = is_long ? thread_tick(thread, event->time) : event->time;
    wait->end =
        is_long ? thread_tick(thread, event->wait.until) : later(event->wait.until, event->time);
    wait->weight = event->wait.weight;
    wait->pid = thread->process->pid;
    wait->tid = thread->tid;
    if (in_range(builder, wait->begin, wait->end)) {
        wait->label = label_hold(find_label(thread));
        entry->is_wanted = wait->label || !thread->process->paused_since;
    }

    bool may_draw = entry->is_wanted && is_long && thread->depth <= MAX_DRAWN_DEPTH &&
                    wait->end - wait->begin >= builder->filter->min_duration;
    const struct argument *lock = *arguments_find_link(&top->arguments, BLOCKED_ON_KEY);
    entry->is_drawn = may_draw && wait->label;
    if (entry->is_drawn)
        top->first_child = earlier(top->first_child, wait->begin);
    if (thread->depth && lock && lock->value.type == VALUE_STRING)
        keep_lock_wait(thread, entry, lock->value.string);
    else if (may_draw && !wait->label && !thread->depth)
        keep_undrawn(thread, entry);
    retire_if_whole(builder, entry);
}

void waits_place_sample(struct thread *thread, const struct event *event)
{
    struct builder *builder = thread->builder;
    struct unjoined *entry = get_entry(builder, event);

    if (!entry || entry->is_placed)
        return;

    struct sample *sample = &entry->sample;
    entry->is_placed = builder->totals->has_stacks = true;
    *sample = (struct sample){.id = ++builder->last_sample_id,
                              .time = later(event->time, thread_top(thread)->begin + 1),
                              .period = earlier(event->sample.period, SECOND),
                              .pid = thread->process->pid,
                              .tid = thread->tid,
                              .cpu = event->sample.cpu,
                              .thread = thread->serial,
                              .depth = thread->depth,
                              .is_in_span = find_label(thread) && thread->depth < MAX_DRAWN_DEPTH,
                              .owner = visit_open_owner(thread_visit(thread))};
    entry->wait.end = event->time;
    entry->is_wanted = in_range(builder, event->time, event->time) &&
                       (sample->is_in_span || !thread->process->paused_since);
    if (entry->is_wanted && sample->is_in_span)
        EMIT(builder, sample_place, sample);
    sample->owner = NULL;
    retire_if_whole(builder, entry);
}

void waits_add_stack(struct builder *builder, const struct event *event)
{
    struct unjoined *entry = get_entry(builder, event);

    if (entry && event->kind == EVENT_STACK_PENDING) {
        drop_stack(builder, entry);
        entry->is_for_dump = true;
    } else if (entry && !entry->has_stack) {
        entry->wait.stack = hold_stack(builder, event->stack.frames);
        entry->on = hold_stack(builder, event->stack.on);
        entry->call = hold_stack(builder, event->stack.call);
        entry->has_stack = true;
        retire_if_whole(builder, entry);
    }
}

void waits_add_hold(struct builder *builder, const struct event *event)
{
    const struct hold_event *added = &event->hold;
    struct unjoined *entry = get_entry(builder, event);
    struct other_thread holder = given_names_apply(builder, added->holder);
    size_t size = holder.name.size + holder.process_name.size + added->frames.size;
    struct hold *hold, *last = NULL;
    size_t count = 0;

    if (!entry)
        return;
    /* What was known of it for a dump is outdated once the wait has ended. */
    if (entry->has_stack && entry->is_for_dump && !entry->is_placed)
        drop_stack(builder, entry);
    for (hold = entry->wait.holds; hold; hold = hold->next, count++)
        last = hold;
    if (entry->has_stack || count == MAX_HOLDS || (last && last->end > added->from) ||
        !(hold = malloc(sizeof *hold + size)))
        return;

    char *cursor = (char *)(hold + 1);
    *hold = (struct hold){NULL,
                          added->from,
                          added->until,
                          holder,
                          .is_lock = added->is_lock,
                          .is_last_reader = added->is_last_reader};
    hold->holder.name = text_copy(&cursor, holder.name);
    hold->holder.process_name = text_copy(&cursor, holder.process_name);
    hold->frames = text_copy(&cursor, added->frames);
    *(last ? &last->next : &entry->wait.holds) = hold;
    size += 3 * (size_t)SPAN_OVERHEAD; /* an instant, and both ends of an arrow */
    entry->hold_bytes += size;
    builder->stack_bytes += size;
    builder->backlog += size;
}

/* The thread of a stack whose wait has yet to come, or NULL. */
static const struct thread *find_waiter(const struct builder *builder, const struct unjoined *entry)
{
    return entry->is_placed ? NULL : thread_find(builder, (uint32_t)entry->key.thread);
}

static void write_stack(const struct checkpoint_writer *writer, const struct unjoined *entry)
{
    uint32_t thread = (uint32_t)entry->key.thread;

    for (const struct hold *hold = entry->wait.holds; hold && !writer->is_full(writer->context);
         hold = hold->next)
        writer->write(writer->context, &EVENT(EVENT_HOLD, thread, entry->key.time,
                                              .hold = {hold->holder, hold->frames, hold->begin,
                                                       hold->end, .is_lock = hold->is_lock,
                                                       .is_last_reader = hold->is_last_reader}));
    if (!writer->is_full(writer->context))
        writer->write(writer->context,
                      &EVENT(EVENT_STACK, thread, entry->key.time,
                             .stack = {entry->wait.stack->frames, text_of_stack(entry->on),
                                       text_of_stack(entry->call), 0}));
}

void waits_checkpoint(const struct builder *builder, const struct checkpoint_writer *writer)
{
    TABLE_EACH (&builder->waits, const struct unjoined, entry) {
        const struct thread *thread = find_waiter(builder, entry);

        /* If the thread has moved on, the wait was lost. */
        if (thread && entry->wait.stack && !entry->is_for_dump && thread->clock <= entry->key.time)
            write_stack(writer, entry);
    }
}

static uint64_t blocked_since(const struct thread *thread)
{
    return thread && thread->schedule ? schedule_blocked_since(thread) : 0;
}

bool builder_awaits_stack(const struct builder *builder, uint64_t since, uint64_t until)
{
    TABLE_EACH (&builder->waits, const struct unjoined, entry) {
        if (!entry->has_stack &&
            (entry->is_wanted ? entry->wait.end >= since && entry->wait.end <= until
                              : blocked_since(find_waiter(builder, entry)) == entry->key.time))
            return true;
    }
    return false;
}

void builder_list_blocked(const struct builder *builder, uint64_t end, struct batch *batch)
{
    TABLE_EACH (&builder->threads, const struct thread, thread) {
        const struct unjoined *entry = find_entry(builder, thread->serial, blocked_since(thread));

        if (entry && !entry->is_placed && entry->key.time < end)
            batch_add(batch,
                      &EVENT(EVENT_WAIT, thread->serial, entry->key.time, .wait.until = end));
    }
}

void waits_settle(struct builder *builder)
{
    /* These first, as they decide whether their holders' waits are drawn. */
    TABLE_EACH (&builder->waits, struct unjoined, entry) {
        if (entry->is_drawn)
            retire(builder, entry);
    }
    TABLE_EACH (&builder->waits, struct unjoined, entry)
        retire(builder, entry);
}
