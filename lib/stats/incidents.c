/*
 * Groups the slowest spans into incidents. One stall makes a span slow, and all those around it,
 * and the async span that it works for; people should be shown it once.
 */
#include "lib/stats/state.h"

#include <stdlib.h>

#define MIN_LINK_SHARE 10 /* a link has at least a tenth of the time of the one before */

struct candidates {
    struct slow_span **spans; /* slowest first */
    size_t count;
    const struct totals *totals;
};

static uint64_t overlap_of(const struct slow_span *a, const struct slow_span *b)
{
    uint64_t end = earlier(a->begin + a->duration, b->begin + b->duration);

    return end - earlier(later(a->begin, b->begin), end);
}

static bool sent(const struct slow_span *span, const struct flow_point *flow)
{
    if (!flow->time || flow->tid != span->tid || flow->pid != span->pid)
        return false;
    return span->is_on_stack ? flow->time - span->begin <= span->duration
                             : flow->span_begin <= span->begin && span->begin <= flow->time;
}

/* Whether they took about the same time, on one thread, as a transaction and its statement do. */
static bool coincide(const struct slow_span *a, const struct slow_span *b)
{
    return a->is_on_stack != b->is_on_stack && a->tid == b->tid && a->pid == b->pid &&
           overlap_of(a, b) >= later(a->duration, b->duration) / 2;
}

static bool is_part_of(const struct slow_span *part, const struct slow_span *whole)
{
    return slow_encloses(whole, part) || (part->root == whole->serial && part != whole) ||
           coincide(whole, part) ||
           (sent(whole, &part->sender) && overlap_of(whole, part) >= part->duration / 2);
}

/* Such as one around main(), or around a thread's loop: what is inside it is not one incident. */
static bool is_whole_run(const struct candidates *all, const struct slow_span *span)
{
    const struct row *row = span->label->row;

    return span->duration > (all->totals->end - all->totals->start) / 2 &&
           (!row || row->durations.count <= all->totals->threads);
}

static void hide_parts(const struct candidates *all, const struct slow_span *span)
{
    for (; span; span = span->inner) {
        for (size_t i = 0; i < all->count && !is_whole_run(all, span); i++) {
            if (all->spans[i]->is_shown || !is_part_of(all->spans[i], span))
                continue;
            all->spans[i]->is_shown = true;
            hide_parts(all, all->spans[i]);
        }
    }
}

static struct slow_span *find_link(const struct candidates *all, const struct slow_span *last)
{
    for (size_t i = 0; i < all->count && !is_whole_run(all, last); i++) {
        struct slow_span *span = all->spans[i];

        if (slow_busy_time(span) < slow_busy_time(last) / MIN_LINK_SHARE)
            break;
        if (!span->is_shown && (span->is_on_stack || !last->is_on_stack) && is_part_of(span, last))
            return span;
    }
    return NULL;
}

static struct incident take_incident(const struct candidates *all, struct slow_span *head)
{
    struct incident incident = {0};

    for (struct slow_span *link = head; link && incident.count < COUNT_OF(incident.links);
         link = link->inner ? link->inner : find_link(all, link)) {
        link->is_shown = true;
        incident.links[incident.count++] = link;
    }
    for (size_t i = 0; i < incident.count; i++)
        hide_parts(all, incident.links[i]);
    return incident;
}

static bool is_bare_async(const struct incident *incident)
{
    return !incident->links[0]->is_on_stack && incident->count == 1;
}

static bool repeats_whole_run(const struct candidates *all, const struct incident *list,
                              size_t count, const struct slow_span *span)
{
    for (size_t i = 0; i < count && is_whole_run(all, span); i++) {
        if (list[i].links[0]->label == span->label)
            return true;
    }
    return false;
}

/* Async spans with nothing inside get half of the places, and any that the others leave. */
static size_t choose(struct incident *list, size_t count, size_t wanted)
{
    size_t others = 0, kept = 0;

    for (size_t i = 0; i < count; i++)
        others += !is_bare_async(&list[i]);

    size_t async_left = later((wanted + 1) / 2, wanted - earlier(others, wanted));
    for (size_t i = 0; i < count && kept < wanted; i++) {
        if (is_bare_async(&list[i]) && !async_left)
            continue;
        async_left -= is_bare_async(&list[i]);
        list[kept++] = list[i];
    }
    return kept;
}

static void merge_rankings(struct candidates *all, const struct ranking *stack,
                           const struct ranking *async)
{
    for (size_t s = 0, a = 0; s + a < all->count;) {
        bool is_async =
            s == stack->count ||
            (a < async->count && slow_busy_time(async->spans[a]) > slow_busy_time(stack->spans[s]));
        size_t at = s + a;

        all->spans[at] = is_async ? async->spans[a++] : stack->spans[s++];
    }
}

bool incidents_list(struct stats *stats, struct report *report)
{
    size_t count = stats->slowest[0]->count + stats->slowest[1]->count;
    struct candidates all = {calloc(count + 1, sizeof(void *)), count, stats->totals};
    struct incident *list = stats->incidents = calloc(count + 1, sizeof *list);
    bool has_memory = all.spans && list;
    size_t found = 0;

    if (has_memory)
        merge_rankings(&all, stats->slowest[0], stats->slowest[1]);
    for (size_t i = 0; has_memory && i < count; i++) {
        if (all.spans[i]->is_shown || repeats_whole_run(&all, list, found, all.spans[i]))
            continue;
        list[found++] = take_incident(&all, all.spans[i]);
    }
    free(all.spans);
    report->incidents = list;
    report->incident_count = choose(list, found, incidents_wanted(stats->filter));
    return has_memory;
}
