/*
 * The stretches in which a thread works for an async span, or goes on with a suspended one. They
 * nest, like its stack spans, but are not drawn. Their time is the visited span's, and so is taken
 * out of the self time of whatever encloses them.
 */
#include "lib/spans/parts.h"

#define MAX_VISITS 1024

static struct open_async *visited(const struct visit *visit)
{
    return visit->owner ? visit->owner->open : NULL;
}

static struct sched_counts counts_at(const struct thread *thread, uint64_t time)
{
    return thread->schedule ? schedule_read(thread, time) : (struct sched_counts){0};
}

struct visit *visits_enter(struct thread *thread, struct span_owner *owner,
                           const struct event *event)
{
    if (thread->visit_count == thread->visit_capacity &&
        (thread->visit_count == MAX_VISITS ||
         !budget_grow(thread->process, &thread->visits, &thread->visit_capacity,
                      sizeof *thread->visits)))
        return NULL;

    struct visit *visit = &thread->visits[thread->visit_count++];
    uint64_t time = later(thread->clock, event->time);
    *visit = (struct visit){.owner = owner_hold(owner),
                            .begin = time,
                            .drawn_begin = later(time, thread->now),
                            .overhead = thread->overhead,
                            .counts = counts_at(thread, time),
                            .address = event->place.frame,
                            .site = event->place.site,
                            .depth = thread->depth};
    if (visited(visit))
        visited(visit)->visitors++;
    return visit;
}

/* Whether the thread is in the same span further out too, which then counts this time. */
static bool is_reentry(const struct thread *thread, const struct visit *visit)
{
    for (const struct visit *outer = thread->visits; outer < visit; outer++) {
        if (outer->owner == visit->owner)
            return true;
    }
    return false;
}

static void credit(const struct thread *thread, const struct visit *visit, uint64_t time,
                   bool is_exact)
{
    struct open_async *async = visited(visit);
    struct sched_counts rise;

    if (!async || (async->visitors > 1 && is_reentry(thread, visit)))
        return;
    time = later(time, visit->begin);
    async->frame.overhead += thread->overhead - visit->overhead;
    if (!is_exact || !thread->schedule ||
        !schedule_since(thread, visit->counts, visit->begin, time, &rise)) {
        async->lacks_times = true;
        return;
    }
    async->visited += time - visit->begin;
    async->sums.cpu += rise.cpu;
    async->sums.blocked += rise.blocked;
    async->sums.switches += rise.switches;
    async->unknown += rise.unknown;
}

static void announce(const struct thread *thread, const struct visit *visit, uint64_t time,
                     uint64_t overhead)
{
    struct measurements measured = {0};
    struct sched_counts rise;
    struct span stretch = {.label = visit->owner->label,
                           .begin = visit->drawn_begin,
                           .end = later(time, thread->now),
                           .duration = time - visit->begin,
                           .overhead = overhead,
                           .pid = thread->process->pid,
                           .tid = thread->tid,
                           .depth = visit->depth,
                           .as_owner = visit->owner,
                           .measured = &measured};

    if (thread->schedule && schedule_since(thread, visit->counts, visit->begin, time, &rise))
        measurements_fit_times(&measured, stretch.duration,
                               (struct sched_sums){rise.cpu, rise.blocked, rise.switches},
                               rise.unknown);
    EMIT(thread->builder, visit, &stretch);
}

void visits_leave(struct thread *thread, uint64_t time, bool is_exact)
{
    struct visit *visit = &thread->visits[thread->visit_count - 1];
    struct visit *outer =
        thread->visit_count > 1 && visit[-1].depth == visit->depth ? visit - 1 : NULL;
    struct frame *around = visit->depth ? &thread->frames[visit->depth - 1] : &thread->unseen;
    uint64_t length = later(time, visit->begin) - visit->begin;
    uint64_t overhead = earlier(thread->overhead - visit->overhead, length);
    uint64_t taken = visit->children;

    credit(thread, visit, time, is_exact);
    if (is_exact && visit->owner) {
        if (thread->builder->wants_visits)
            announce(thread, visit, visit->begin + length, overhead);
        taken = later(length - overhead, visit->children);
        around->children += taken - visit->children;
        if (outer && outer->owner != visit->owner)
            owner_cover(outer->owner, visit->begin, time, overhead);
    }
    if (outer)
        outer->children += taken;
    if (visited(visit))
        visited(visit)->visitors--;
    owner_release(thread->process, visit->owner);
    thread->visit_count--;
}

void visits_collect(struct process *process, struct open_async *async, uint64_t time)
{
    uint32_t left = async->visitors;

    for (struct thread *thread = process->threads; thread && left; thread = thread->next) {
        for (uint32_t i = 0; i < thread->visit_count; i++) {
            if (visited(&thread->visits[i]) != async)
                continue;
            credit(thread, &thread->visits[i], time, !thread->visits[i].is_inferred);
            left--;
        }
    }
}

void visits_cut(struct thread *thread)
{
    while (thread->visit_count)
        visits_leave(thread, 0, false);
    thread->visit_overflow = 0;
}
