/*
 * The open spans that are on no thread's stack. Async ones are paired within a process by name and
 * by a number or a string. Suspended ones are kept here too, and found through their residents.
 */
#include "lib/spans/parts.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_OPEN 131072
#define MIN_OPEN 4096 /* fewer than these are not what has used up the memory */
#define KEY_MAX (2 + NAME_MAX_BYTES + TEXT_MAX_BYTES)

static struct text make_key(struct text name, const struct value *value, char *buffer)
{
    struct text number = {(const char *)&value->integer, sizeof value->integer};
    char *end = buffer;

    *end++ = (char)value->type;
    text_copy(&end, name);
    *end++ = 0;
    text_copy(&end, value->type == VALUE_STRING ? value->string : number);
    return (struct text){buffer, (size_t)(end - buffer)};
}

void async_forget_latest(struct thread *thread)
{
    if (thread->latest_async)
        thread->latest_async->latest_of = NULL;
    thread->latest_async = NULL;
}

bool async_take_argument(struct thread *thread, const struct event *event)
{
    struct open_async *latest = thread->latest_async;

    /* An argument that was held back for pairing can come after a later async begin. */
    if (!latest || event->is_replayed || event->time < latest->frame.begin)
        return false;
    arguments_set(thread->process, &latest->frame.arguments, event);
    return true;
}

static void credit_owner(const struct open_async *async, uint64_t end)
{
    const struct frame *frame = &async->frame;
    struct open_async *parent = frame->owner ? frame->owner->open : NULL;

    if (!parent)
        return;
    owner_cover(frame->owner, frame->fired, end, 0);
    /* It also covers the gaps between the children that began and ended in the meantime. */
    parent->frame.children =
        later(parent->frame.children, async->parent_covered + (end - frame->fired));
    if (frame_counts(frame))
        frame_note_child(&parent->frame, frame->label, end - frame->fired);
}

static void measure(struct process *process, struct open_async *async, struct span *span,
                    struct measurements *measured)
{
    struct totals *totals = process->builder->totals;
    struct thread *thread = async->frame.arguments.first || process->builder->has_keys
                                ? thread_find(process->builder, async->thread)
                                : NULL;

    span->thread_name = thread ? &thread->name : NULL;
    visits_collect(process, async, async->frame.fired + span->duration);
    span->overhead = earlier(async->frame.overhead, span->duration);
    if (thread && thread->is_imported)
        measurements_import(process, &async->frame, span, measured);
    else if (async->was_entered && !async->lacks_times && !async->lacks_begin)
        measurements_fit_times(measured, async->visited, async->sums, async->unknown);
    else if (async->was_entered && totals_have_sched(totals))
        totals->unscheduled += !span->incomplete && frame_counts(&async->frame);
}

void async_close(struct process *process, struct open_async *async, uint64_t time,
                 enum incomplete flag)
{
    struct frame *frame = &async->frame;
    struct argument key = frame->is_async ? async_key(async) : (struct argument){0};
    struct measurements measured = {0};
    uint64_t end = later(time, frame->fired);
    struct span span = {.begin = frame->begin,
                        .end = later(time, frame->begin + 1),
                        .duration = end - frame->fired,
                        .tid = async->tid,
                        .end_tid = async->end_tid,
                        .incomplete = async->lacks_begin ? NO_BEGIN : flag,
                        .key = frame->is_async ? &key : NULL};

    frame->is_paused |= !in_range(process->builder, frame->fired, end);
    measure(process, async, &span, &measured);
    if (!span.incomplete)
        credit_owner(async, end);
    if (frame->as_owner)
        frame->as_owner->open = NULL;
    frame_close(process, frame, &span, &measured, false);
    label_release(frame->biggest_child.label);
    if (async->latest_of)
        async_forget_latest(async->latest_of);
    process->builder->backlog -= async->key_size;
    table_remove(&process->async, async);
    budget_free(process, async);
}

/* Spans whose ends were skipped must not keep later ones out. */
static void make_space(struct process *process, uint64_t time)
{
    while (table_count(&process->async) >= (budget_is_short(process) ? MIN_OPEN : MAX_OPEN)) {
        struct open_async *oldest = table_oldest(&process->async);

        count_capped(process->builder->totals, CAP_OPEN_SPANS, oldest->frame.arguments.events);
        oldest->frame.arguments.events = 0;
        async_close(process, oldest, time, NO_END);
    }
}

/* Its id must not depend on its end, since its children name it before that. */
static struct span_owner *get_owner(struct process *process, struct open_async *async)
{
    if (!async->frame.as_owner) {
        uint64_t hash = XXH3_64bits_withSeed(async->key, async->key_size, async->frame.begin);
        struct lineage lineage = frame_lineage(
            &async->frame, NULL, 0,
            (struct span_id){hash | UINT64_C(1) << 63, async->tid, async->frame.serial});
        struct argument key = async_key(async);

        if (owner_make(process, &async->frame, &lineage, &key))
            async->frame.as_owner->open = async;
    }
    return async->frame.as_owner;
}

static void set_owner(struct open_async *async, struct span_owner *owner)
{
    async->frame.owner = owner_hold(owner);
    async->parent_covered = owner && owner->open ? owner->open->frame.children : 0;
}

struct open_async *async_adopt(struct thread *thread, const struct frame *frame)
{
    struct process *process = thread->process;
    /* No async span's key starts with this byte. */
    const uint64_t key[] = {UINT64_MAX, ++process->last_serial};

    make_space(process, thread->now);

    struct open_async *async = budget_alloc(process, sizeof *async + sizeof key);
    if (!async)
        return NULL;
    *async = (struct open_async){.frame = *frame,
                                 .thread = thread->serial,
                                 .tid = thread->tid,
                                 .key_size = sizeof key,
                                 .covered_until = thread->clock,
                                 .was_entered = true,
                                 .lacks_times = true};
    memcpy(async->key, key, sizeof key);
    if (!table_add(&process->async, async, async->key, sizeof key)) {
        budget_free(process, async);
        return NULL;
    }
    async->frame.overhead = thread->overhead - frame->overhead;
    async->frame.as_owner->open = async;
    thread->builder->backlog += sizeof key;
    return async;
}

static struct open_async *open_async(struct thread *thread, const struct event *event,
                                     const struct async_event *marker, struct text key,
                                     uint64_t begin)
{
    struct process *process = thread->process;
    struct open_async *async = budget_alloc(process, sizeof *async + key.size);

    if (async) {
        *async = (struct open_async){.frame = {.begin = begin,
                                               .fired = begin,
                                               .is_paused = event->is_paused,
                                               .is_async = true},
                                     .thread = thread->serial,
                                     .tid = thread->tid,
                                     .losses = marker->losses,
                                     .covered_until = begin,
                                     .name_size = (uint16_t)marker->name.size,
                                     .key_size = (uint16_t)key.size};
        memcpy(async->key, key.data, key.size);
        if (frame_open(process, &async->frame,
                       &(struct span_edge){.name = marker->name, .group = marker->group}) &&
            table_add(&process->async, async, async->key, key.size)) {
            thread->builder->backlog += key.size;
            return async;
        }
        frame_discard(process, &async->frame);
        budget_free(process, async);
    }
    count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
    return NULL;
}

static struct open_async *find(const struct process *process, struct text key)
{
    return table_find(&process->async, key.data, key.size);
}

/* Chrome JSON names a span's async parent in an argument, as "NAME ID". */
void async_import_owner(struct process *process, struct frame *frame)
{
    struct argument **link = arguments_find_link(&frame->arguments, OWNER_KEY);
    struct text title = *link ? (*link)->value.string : text_of(NULL);
    const char *space = title.size && !frame->owner ? memrchr(title.data, ' ', title.size) : NULL;
    struct text name = {title.data, space ? (size_t)(space - title.data) : 0};
    char buffer[KEY_MAX];

    if (space && name.size <= NAME_MAX_BYTES) {
        struct string id = string_format("%.*s", (int)(title.size - name.size), space);
        struct value key = {VALUE_INT, .integer = strtoll(id.text, NULL, 10)};
        struct open_async *open = find(process, make_key(name, &key, buffer));

        frame->owner = open && &open->frame != frame ? owner_hold(get_owner(process, open)) : NULL;
    }
    if (!frame->owner)
        return;
    argument_remove(process, link);
    selection_inherit(frame);
}

void async_begin(struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;
    char buffer[KEY_MAX];
    struct text key = make_key(event->async.name, &event->async.key, buffer);
    struct open_async *open = find(process, key);
    const struct visit *visit =
        thread->visit_count ? &thread->visits[thread->visit_count - 1] : NULL;

    /* The file has the ends of both, so neither may be cut short. */
    if (open && thread->is_imported) {
        arguments_move(process, NULL, &thread->pending);
        return;
    }
    if (open)
        async_close(process, open, event->time,
                    open->losses == event->async.losses ? NO_END : ACROSS_GAP);
    make_space(process, event->time);
    open = open_async(thread, event, &event->async, key, event->time);
    arguments_move(process, open ? &open->frame.arguments : NULL, &thread->pending);
    if (open) {
        open->frame.site = site_of(thread->builder, event);
        open->frame.children = event->async.children;
        open->was_entered = open->lacks_times = event->async.was_entered;
        set_owner(open, visit && !visit->is_inferred ? visit_open_owner(visit) : NULL);
        selection_open(thread, &open->frame, NULL, event);
        if (thread->is_imported)
            async_import_owner(process, &open->frame);
        if (open->frame.owner || open->was_entered)
            get_owner(process, open);
    }
    if (event->async.is_superseded)
        return;
    async_forget_latest(thread);
    thread->latest_async = open;
    if (open)
        open->latest_of = thread;
}

static struct open_async *open_unseen(struct thread *thread, const struct event *event,
                                      struct text key)
{
    struct open_async *open = open_async(thread, event, &event->async, key, thread->process->born);

    if (!open)
        return NULL;
    open->lacks_begin = true;
    selection_open(thread, &open->frame, NULL, event);
    return open;
}

void async_end(struct thread *thread, const struct event *event)
{
    char buffer[KEY_MAX];
    struct text key = make_key(event->async.name, &event->async.key, buffer);
    struct open_async *open = find(thread->process, key);

    if (open)
        open->frame.arguments.events++;
    else
        open = open_unseen(thread, event, key);
    arguments_move(thread->process, open ? &open->frame.arguments : NULL, &thread->pending);
    if (!open)
        return;
    open->end_tid = thread->tid;
    async_close(thread->process, open, event->time,
                open->losses == event->async.losses ? COMPLETE : ACROSS_GAP);
}

static void leave_inferred(struct thread *thread)
{
    while (thread->visit_count && thread->visits[thread->visit_count - 1].is_inferred)
        visits_leave(thread, 0, false);
}

void async_enter(struct thread *thread, const struct event *event)
{
    struct process *process = thread->process;
    char buffer[KEY_MAX];
    struct text key = make_key(event->async.name, &event->async.key, buffer);
    struct open_async *open = find(process, key);
    const struct visit *last = thread_visit(thread);

    /* The same marker again, at the same place on the stack: the last call skipped its leave. */
    if (last && !last->is_inferred && last->site && last->site == event->place.site &&
        last->address == event->place.frame)
        visits_leave(thread, 0, false);
    if (!open && process->has_past && !event->is_replayed) {
        make_space(process, event->time);
        open = open_unseen(thread, event, key);
    }
    if (thread->visit_overflow ||
        !visits_enter(thread, open ? get_owner(process, open) : NULL, event)) {
        thread->visit_overflow++;
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
    }
    if (open) {
        open->was_entered = true;
        open->lacks_times |= thread->visit_overflow || event->is_replayed;
    }
}

void async_leave(struct thread *thread, const struct event *event)
{
    if (thread->visit_overflow) {
        thread->visit_overflow--;
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1);
        return;
    }
    leave_inferred(thread);
    if (thread->visit_count)
        visits_leave(thread, later(thread->clock, event->time),
                     !event->is_replayed && !event->leave.is_inexact);
}

void async_add_span(struct thread *thread, const struct event *event)
{
    const struct async_span_event *span = &event->async_span;
    char buffer[KEY_MAX];
    struct text key = make_key(span->name, &span->key, buffer);
    struct open_async *open = find(thread->process, key);
    bool has_begun = open && thread->is_imported && open->frame.begin == span->begin;

    if (!has_begun)
        open = open_async(thread, event,
                          &(struct async_event){.name = span->name, .group = span->group}, key,
                          span->begin);
    arguments_move(thread->process, open ? &open->frame.arguments : NULL, &thread->pending);
    if (!open) {
        count_capped(thread->builder->totals, CAP_OPEN_SPANS, 1); /* for its end */
        return;
    }
    open->frame.arguments.events++;
    open->end_tid = span->end_tid;
    if (!has_begun)
        selection_open(thread, &open->frame, NULL, event);
    if (open->frame.owner)
        argument_remove(thread->process, arguments_find_link(&open->frame.arguments, OWNER_KEY));
    async_close(thread->process, open, event->time, span->incomplete);
}

void async_cut(struct process *process, uint64_t time)
{
    TABLE_EACH (&process->async, struct open_async, async)
        async_close(process, async, time, NO_END);
}
