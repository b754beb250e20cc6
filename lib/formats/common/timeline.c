#include "lib/formats/common/timeline.h"

#include "lib/base/units.h"

const char *timeline_flag(enum incomplete flag)
{
    return flag == NO_BEGIN ? "no begin" : flag == NO_END ? "no end" : "gap";
}

static void reserve(struct reserved_keys *reserved, struct text key)
{
    reserved->keys[reserved->count++] = key;
}

static void reserve_own_keys(struct reserved_keys *reserved, const struct span *span)
{
    reserve(reserved, TEXT("incomplete"));
    if (span->key)
        reserve(reserved, span->key->key);
    if (span->text.size)
        reserve(reserved, TEXT("text"));
    EACH_MEASUREMENT (measurements_known(span->measured), which)
        reserve(reserved, text_of(measurement_types[which].key));
}

void timeline_arguments(const struct span *span, const struct reserved_keys *writers_keys,
                        void (*visit)(void *, const struct argument *), void *context)
{
    struct argument shown;

    if (span->key)
        visit(context, span->key);
    if (span->arguments) {
        struct reserved_keys reserved;

        reserved.count = 0;
        for (size_t i = 0; writers_keys && i < writers_keys->count; i++)
            reserve(&reserved, writers_keys->keys[i]);
        reserve_own_keys(&reserved, span);
        keys_visit(span->arguments, &reserved, visit, context);
    }
    EACH_MEASUREMENT (measurements_known(span->measured), which) {
        shown =
            integer_argument(text_of(measurement_types[which].key), span->measured->values[which]);
        if (shown.value.integer || !measurement_types[which].is_usually_zero)
            visit(context, &shown);
    }
    if (span->text.size) {
        shown = string_argument(TEXT("text"), span->text);
        visit(context, &shown);
    }
    if (span->incomplete) {
        shown = string_argument(TEXT("incomplete"), text_of(timeline_flag(span->incomplete)));
        visit(context, &shown);
    }
}

struct span timeline_band(const struct band *band, struct argument *storage)
{
    static const char *const names[] = {[BAND_GAP] = "(gap)",
                                        [BAND_PAUSE] = "(paused)",
                                        [BAND_BLIND] = "(blind)",
                                        [BAND_BEFORE_WINDOW] = "(before the window)"};

    if (band->kind == BAND_GAP)
        *storage = (struct argument){.key = TEXT("lost"), .value.integer = (int64_t)band->lost};
    else
        *storage = string_argument(TEXT("file"), band->file);
    return (struct span){.name = text_of(names[band->kind]),
                         .group = TEXT("tracebpf"),
                         .text = band->reason,
                         .arguments =
                             band->kind == BAND_GAP || band->kind == BAND_BLIND ? storage : NULL,
                         .begin = band->begin,
                         .end = band->end,
                         .pid = band->pid,
                         .tid = band->tid,
                         .depth = band->kind == BAND_GAP};
}

struct span timeline_wait(const struct wait *wait, struct argument *storage)
{
    *storage = string_argument(TEXT("stack"), wait->stack ? wait->stack->frames : TEXT("(lost)"));
    return (struct span){.name = TEXT("(blocked)"),
                         .group = TEXT("tracebpf"),
                         .arguments = storage,
                         .begin = wait->begin,
                         .end = wait->end,
                         .pid = wait->pid,
                         .tid = wait->tid,
                         .depth = 1};
}

struct span timeline_thread_state(const struct thread_state *stretch)
{
    static const char *const names[] = {[ACTIVITY_UNKNOWN] = "(state unknown)",
                                        [ACTIVITY_RUNNING] = "Running",
                                        [ACTIVITY_RUNNABLE] = "Runnable",
                                        [ACTIVITY_SLEEPING] = "Sleeping",
                                        [ACTIVITY_UNINTERRUPTIBLE] = "Uninterruptible sleep"};

    return (struct span){.name = text_of(names[stretch->activity]),
                         .group = TEXT("tracebpf"),
                         .begin = stretch->begin,
                         .end = stretch->end,
                         .pid = stretch->pid,
                         .tid = stretch->tid};
}

/* The earliest time at which a flow event is sure to bind to the point's own span. */
static uint64_t binding_time(const struct flow_point *point)
{
    bool has_room = point->span_begin < point->time && point->span_begin + 1 < point->first_child;

    return point->span_begin + has_room;
}

/*
 * Perfetto binds a flow event to the slice that began last, even one that has ended, and needs the
 * start to come first. If no time suits both rules, the arrow ends at an instant inside the span.
 */
struct arrow timeline_arrow(const struct flow_point *from, const struct flow_point *to)
{
    struct arrow arrow = {.start = binding_time(from),
                          .finish = to->time < to->first_child ? to->time : binding_time(to),
                          .anchor = {.name = TEXT("(flow)"),
                                     .group = TEXT("tracebpf"),
                                     .time = to->time,
                                     .pid = to->pid,
                                     .tid = to->tid}};

    if (arrow.finish <= arrow.start)
        arrow.finish = arrow.start + 1;
    arrow.needs_anchor = arrow.finish >= to->first_child;
    if (arrow.needs_anchor)
        arrow.finish = to->time;
    /* Between hosts with skewed clocks. No viewer draws an arrow that goes back in time. */
    if (to->time <= arrow.start) {
        arrow.needs_anchor = true;
        arrow.anchor.name = TEXT("(flow arrived earlier)");
        arrow.anchor.time = arrow.finish = arrow.start + 1;
    }
    return arrow;
}
