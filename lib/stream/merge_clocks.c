/* Places each input by the wall clock that it noted as it began. */
#include "lib/stream/merge_state.h"

#include <inttypes.h>
#include <stdio.h>

/* Within one boot, anchors differ only by the time between reading two clocks. */
#define SAME_BOOT MILLISECOND

struct figure clocks_offset(wide_time offset)
{
    wide_time magnitude = offset < 0 ? -offset : offset;
    uint64_t size = magnitude > INT64_MAX ? INT64_MAX : (uint64_t)magnitude;
    bool in_seconds = size >= SECOND;
    uint64_t unit = in_seconds ? SECOND : MILLISECOND;
    struct figure figure;
    char *end = figure.text + snprintf(figure.text, sizeof figure.text, "%c%" PRIu64 ".%0*" PRIu64,
                                       offset < 0 ? '-' : '+', size / unit, in_seconds ? 9 : 6,
                                       size % unit);

    while (end[-1] == '0')
        end--;
    stpcpy(end - (end[-1] == '.'), in_seconds ? "s" : "ms");
    return figure;
}

/* It comes first, or just after a gap if the first chunk is damaged. */
static void find_anchor(struct input *input)
{
    for (size_t i = 0; i < input->feed.count && !input->has_anchor; i++) {
        const struct event *event = &input->feed.events[i];

        if (event->kind != EVENT_HOST)
            continue;
        input->has_anchor = true;
        input->shares_flows = event->hint != HINT_PAIRED;
        input->anchor = (wide_time)event->number - event->time;
        snprintf(input->given->host, sizeof input->given->host, "%.*s", (int)event->name.size,
                 event->name.size ? event->name.data : "");
    }
}

static void find_boot(struct input *input)
{
    input->boot = input;
    for (const struct input *other = input->merge->inputs; other < input; other++) {
        wide_time apart = input->anchor - other->anchor;

        if (input->has_anchor && other->has_anchor && apart < SAME_BOOT && -apart < SAME_BOOT &&
            strcmp(input->given->host, other->given->host) == 0) {
            input->boot = other->boot;
            input->anchor = other->anchor;
            return;
        }
    }
}

static wide_time shifted_start(const struct input *input)
{
    return input->feed.start + input->shift;
}

/* The anchored input that starts first, or else the first one given. */
static const struct input *choose_guide(const struct merge *merge)
{
    const struct input *guide = merge->inputs;

    for (const struct input *input = guide; input < merge->inputs + merge->count; input++) {
        if (input->has_anchor && (!guide->has_anchor || input->feed.start + input->anchor <
                                                            guide->feed.start + guide->anchor))
            guide = input;
    }
    return guide;
}

static void place_by_guide(struct input *input, const struct input *guide)
{
    wide_time lead = (wide_time)input->feed.start - guide->feed.start;

    input->anchor = guide->anchor - lead;
    if (input != guide && !input->given->offset)
        merge_say(input->merge, input, MESSAGE_WARNING,
                  "it has no wall-clock time, so it is drawn as if it began with %s; merge .tbpf "
                  "captures instead, or move it: if the two share a clock, add --offset %s=%s",
                  guide->given->name, input->given->name, clocks_offset(lead).text);
}

const struct input *clocks_align(struct merge *merge)
{
    struct input *const end = merge->inputs + merge->count;
    const struct input *first = merge->inputs;

    for (struct input *input = merge->inputs; input < end; input++) {
        find_anchor(input);
        find_boot(input);
    }
    const struct input *guide = choose_guide(merge);
    for (struct input *input = merge->inputs; input < end; input++) {
        if (!input->has_anchor)
            place_by_guide(input, guide);
        input->shift = input->anchor + input->given->offset;
        first = shifted_start(input) < shifted_start(first) ? input : first;
    }
    wide_time to_wall = first->shift;
    for (struct input *input = merge->inputs; input < end; input++) {
        input->shift -= to_wall;
        input->now = merged_time(input, input->feed.start);
        input->given->start = input->now - first->feed.start;
    }
    return first;
}

bool clocks_anchor(const struct merge *merge, struct event *host)
{
    const struct input *guide = choose_guide(merge);
    bool shares_flows = false;

    for (size_t i = 0; i < merge->count; i++)
        shares_flows |= merge->inputs[i].shares_flows;
    *host = (struct event){.kind = EVENT_HOST,
                           .name = text_of(guide->given->host),
                           .time = merged_time(guide, guide->feed.start),
                           .number =
                               (uint64_t)(guide->feed.start + guide->anchor + guide->given->offset),
                           .hint = shares_flows ? HINT_NONE : HINT_PAIRED};
    return guide->has_anchor;
}
