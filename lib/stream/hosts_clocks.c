/* Places each input by the wall clock that it noted as it began. */
#include "lib/stream/hosts_state.h"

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
static void find_anchor(struct host_input *input)
{
    for (size_t i = 0; i < input->batch.count && !input->has_anchor; i++) {
        const struct event *event = &input->batch.events[i];

        if (event->kind != EVENT_HOST)
            continue;
        input->has_anchor = true;
        input->shares_flows = !event->host.has_private_flows;
        input->anchor = (wide_time)event->host.wall - event->time;
        snprintf(input->trace->host, sizeof input->trace->host, "%.*s", (int)event->host.name.size,
                 event->host.name.size ? event->host.name.data : "");
    }
}

static void find_boot(struct host_input *input)
{
    input->boot = input;
    for (const struct host_input *other = input->hosts->inputs; other < input; other++) {
        wide_time apart = input->anchor - other->anchor;

        if (input->has_anchor && other->has_anchor && apart < SAME_BOOT && -apart < SAME_BOOT &&
            strcmp(input->trace->host, other->trace->host) == 0) {
            input->boot = other->boot;
            input->anchor = other->anchor;
            return;
        }
    }
}

static wide_time shifted_start(const struct host_input *input)
{
    return input->start + input->shift;
}

/* Inputs with no wall clock start with this one: the earliest that has one, or else the first. */
static const struct host_input *choose_reference(const struct hosts *hosts)
{
    const struct host_input *reference = hosts->inputs;

    for (const struct host_input *input = reference; input < hosts->inputs + hosts->count;
         input++) {
        if (input->has_anchor &&
            (!reference->has_anchor ||
             input->start + input->anchor < reference->start + reference->anchor))
            reference = input;
    }
    return reference;
}

static void place_without_anchor(struct host_input *input, const struct host_input *reference)
{
    wide_time lead = (wide_time)input->start - reference->start;

    input->anchor = reference->anchor - lead;
    if (input != reference && !input->trace->offset)
        WARN_OF(input,
                "it has no wall-clock time, so it is drawn as if it began with %s; merge .tbpf "
                "captures instead, or move it: if the two share a clock, add --offset %s=%s",
                reference->trace->name, input->trace->name, clocks_offset(lead).text);
}

const struct host_input *clocks_align(struct hosts *hosts)
{
    struct host_input *const end = hosts->inputs + hosts->count;
    const struct host_input *first = hosts->inputs;

    for (struct host_input *input = hosts->inputs; input < end; input++) {
        find_anchor(input);
        find_boot(input);
    }
    const struct host_input *reference = choose_reference(hosts);
    for (struct host_input *input = hosts->inputs; input < end; input++) {
        if (!input->has_anchor)
            place_without_anchor(input, reference);
        input->shift = input->anchor + input->trace->offset;
        first = shifted_start(input) < shifted_start(first) ? input : first;
    }
    wide_time to_wall = first->shift;
    for (struct host_input *input = hosts->inputs; input < end; input++) {
        input->shift -= to_wall;
        input->now = merged_time(input, input->start);
        input->trace->start = input->now - first->start;
    }
    return first;
}

void clocks_add_anchor(const struct hosts *hosts, struct batch *batch)
{
    const struct host_input *reference = choose_reference(hosts);
    bool shares_flows = false;

    for (size_t i = 0; i < hosts->count; i++)
        shares_flows |= hosts->inputs[i].shares_flows;
    struct host_event host = {
        .name = text_of(reference->trace->host),
        .wall = (uint64_t)(reference->start + reference->anchor + reference->trace->offset),
        .has_private_flows = !shares_flows};
    if (reference->has_anchor)
        batch_add(batch,
                  &EVENT(EVENT_HOST, 0, merged_time(reference, reference->start), .host = host));
}
