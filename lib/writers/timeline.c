#include "lib/writers/timeline.h"

const char *timeline_flag(enum incomplete flag)
{
    return flag == NO_BEGIN ? "no begin" : flag == NO_END ? "no end" : "gap";
}

static struct argument string_argument(struct text key, struct text value)
{
    return (struct argument){.type = VALUE_STRING, .key = key, .string = value};
}

/* A program's own keys must neither hide ours nor pass for them. */
static struct text free_key(const struct span *span, struct text key)
{
    if (text_equal(key, TEXT("incomplete")))
        return TEXT("user_incomplete");
    return span->text.size && text_equal(key, TEXT("text")) ? TEXT("user_text") : key;
}

void timeline_arguments(const struct span *span, void (*visit)(void *, const struct argument *),
                        void *context)
{
    struct argument shown;

    if (span->key)
        visit(context, span->key);
    for (const struct argument *argument = span->arguments; argument; argument = argument->next) {
        shown = *argument;
        shown.key = free_key(span, argument->key);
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
    static const char *const names[] = {
        [BAND_GAP] = "(gap)", [BAND_PAUSE] = "(paused)", [BAND_BLIND] = "(blind)"};

    if (band->kind == BAND_GAP)
        *storage = (struct argument){.key = TEXT("lost"), .integer = (int64_t)band->lost};
    else
        *storage = string_argument(TEXT("file"), band->file);
    return (struct span){.name = text_of(names[band->kind]),
                         .group = TEXT("tracebpf"),
                         .text = band->reason,
                         .arguments = band->kind == BAND_PAUSE ? NULL : storage,
                         .begin = band->begin,
                         .end = band->end,
                         .pid = band->pid,
                         .tid = band->tid,
                         .depth = band->kind == BAND_GAP};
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
    return arrow;
}
